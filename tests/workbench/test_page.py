"""The page, mainly in Chromium. The tests share a browser, a server and the image files."""

import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from threading import Event, Thread
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import uvicorn
from helpers import write_image_tree
from other_browsers import open_other_browser
from playwright.sync_api import expect

import shiftgraph as sg
from shiftgraph.utils import http_server
from shiftgraph.workbench import background_jobs, evaluation
from workbench.client import (
    ACCESS_TOKEN,
    TIMEOUT_SECONDS,
    build_feature_table,
    open_client,
    wait_until,
    write_unlabelled_images,
)

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
MARKUP = '<img src=x onerror="alert(1)">'
DOUBLE_CLICK_INTERVAL_MS = 500

# An event's timeStamp is the time of its creation, so the second one is part of a double press
# however long a busy machine takes to save the first and to show the next images.
DOUBLE_PRESS_SCRIPT = """async (target) => {
  const { left, top } = target.getBoundingClientRect();
  const events = [1, 2].map((detail) =>
    target.matches("button")
      ? new MouseEvent("click", { bubbles: true, detail, clientX: left + 5, clientY: top + 5 })
      : new KeyboardEvent("keydown", { bubbles: true, key: "Enter" }));
  const isReady = () => document.getElementById("save-status").textContent === "Saved" &&
    document.querySelector(".tile") && !document.querySelector(".tile:not(.seen), .tile.saving");
  target.dispatchEvent(events[0]);
  do await new Promise((resolve) => setTimeout(resolve, 50)); while (!isReady());
  target.dispatchEvent(events[1]);
}"""


@pytest.fixture(scope="module")
def shared_table(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    return build_feature_table(write_unlabelled_images(root, images_per_cell=18, domains="abc"))


@pytest.fixture
def labelled_table(shared_table):
    """162 images of three colours in three domains."""
    return shared_table.copy()


@pytest.fixture
def unlabelled_table(shared_table):
    return shared_table.drop(columns="label")


@pytest.fixture
def partial_table(labelled_table):
    """Every third image has a label: 54 in all."""
    labelled_table.loc[labelled_table.index % 3 > 0, "label"] = None
    return labelled_table


class SwitchableServer:
    """Serves whichever application the current test has set."""

    app = url = None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@pytest.fixture(scope="module")
def shared_server():
    switchable = SwitchableServer()
    with http_server.bind_socket() as listener:
        server = uvicorn.Server(uvicorn.Config(switchable, log_config=None, lifespan="off"))
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        wait_until(lambda: server.started)
        switchable.url = f"{http_server.get_url(listener)}/{ACCESS_TOKEN}/"
        yield switchable
        server.should_exit = True
        thread.join()


@pytest.fixture
def open_page(browser):
    """Opens a URL. An uncaught error, a console message or a foreign request fails the test."""
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    violations, pages = [], []

    def open_url(url, device=DESKTOP):
        page, base_url = browser.new_page(**device), url.partition("#")[0]
        pages.append(page)
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page.on("pageerror", lambda error: violations.append(error))
        page.on(
            "console", lambda line: "Failed to load" in line.text or violations.append(line.text)
        )
        page.on(
            "request", lambda sent: sent.url.startswith(base_url) or violations.append(sent.url)
        )
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.close()
    assert not violations


@pytest.fixture
def sessions():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_session(shared_server, sessions, output_directory, monkeypatch):
    def start(table, evaluate=False, **options):
        if not evaluate:  # Cross-validation would take most of each test's time.
            monkeypatch.setattr(background_jobs.BackgroundJobs, "_evaluate_model", lambda _: None)
        client = sessions.enter_context(open_client(table, output_directory, **options))
        shared_server.app = client.app
        return client

    return start


@pytest.fixture
def open_workbench(start_session, shared_server, open_page):
    """Opens a new session on a table, in a view or on a kind of task. Returns (client, page)."""

    def open_table(table, view="label", task=None, device=DESKTOP, **options):
        client = start_session(table, **options)
        client.wait_until_idle()
        page = open_page(f"{shared_server.url}#{view}", device)
        if task is not None:
            select_task(page, task)
        return client, page

    return open_table


@pytest.fixture
def start_command(tiny_encoder_directory, output_directory):
    """Starts `shiftgraph label` in a subprocess. Returns the process and its URL."""
    processes = []

    def start(data):
        command = [sys.executable, "-m", "shiftgraph", "label", data, "-o", output_directory]
        command += ["--encoder", tiny_encoder_directory, "--image-size", "32", "--no-browser"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        return process, re.search(r"http://127\.0\.0\.1:\d+/.{32}/", process.stdout.readline())[0]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


TASK_TITLES = {
    "Clusters": "What are these|Are these",
    "Uncertain": "is uncertain|Name these",
    "Wrong labels": "likely to be wrong",
    "Blind test": "Blind test",
}


def select_task(page, caption):
    page.locator(".tile").first.or_(page.get_by_text("Nothing to label")).wait_for()
    page.get_by_role("button", name=caption, exact=True).click()
    expect(get_title(page)).to_contain_text(re.compile(TASK_TITLES[caption]))
    wait_until_seen(page)


def wait_until_seen(page):
    """Wait until every image that is on screen counts as seen."""
    page.wait_for_function(
        """() => {
          const area = document.querySelector("main").getBoundingClientRect();
          const tiles = [...document.querySelectorAll(".tile")].filter((tile) => {
            const { top, height } = tile.querySelector(".frame").getBoundingClientRect();
            return area.top < top + height / 2 && top + height / 2 < area.bottom;
          });
          return tiles.length && tiles.every((tile) => tile.matches(".seen"));
        }"""
    )


def get_title(page):
    return page.get_by_role("heading", level=1)


def get_class_button(page, name):
    return page.locator("#classes .assign").filter(has_text=name)


def get_tile_names(page):
    page.locator(".tile").first.wait_for()
    return page.locator(".tile").evaluate_all("tiles => tiles.map((tile) => tile.title)")


def get_tile_colours(page):
    return [re.search(r"(\w+)-\d+\.png", name)[1] for name in get_tile_names(page)]


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def press_enter(page):
    """Press Enter after another key, so that it is not the second half of a double press."""
    press_keys(page, "Shift", "Enter")


def submit_text(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def expect_labelled_count(page, count):
    expect(page.locator("#summary")).to_contain_text(re.compile(rf"(?<!\d){count} of \d+ labelled"))


def assert_event_count(client, page, count):
    """Wait for any request that the page has queued, and check how many changes were saved."""
    expect(page.locator("#save-status")).not_to_have_text("Saving…")
    assert client.get("status")["revision"] == count


@pytest.fixture
def disable_rejection(monkeypatch):
    """Make error counts exact: by design, the model predicts unknown for a few known images."""
    predict = evaluation.predict_with_fold_models

    def predict_closest(samples, fold_models):
        closest = predict(samples, fold_models).closest
        return SimpleNamespace(label=closest, closest=closest)

    monkeypatch.setattr(evaluation, "predict_with_fold_models", predict_closest)


def flip_labels(table, indices):
    next_colour = {"red": "green", "green": "blue", "blue": "red"}
    table.loc[indices, "label"] = table.loc[indices, "label"].map(next_colour)
    return {"/".join(re.split(r"[/\\]", path)[-3:]) for path in table.loc[indices, "path"]}


def test_keyboard_workflow_survives_reloads_and_a_kill(
    start_command, open_page, output_directory, tmp_path
):
    image_directory = write_unlabelled_images(tmp_path / "photos", images_per_cell=8)
    process, url = start_command(image_directory)
    page, class_names, labelled_count = open_page(url), set(), 0
    while len(class_names) < 3:
        colours = get_tile_colours(page)
        name = max(colours, key=colours.count)
        press_keys(page, "Home")
        for colour in colours:
            press_keys(page, *["Space"] * (colour != name), "ArrowRight")
        if set(colours) != {name}:
            press_keys(page, "PageDown")
        page.keyboard.type(name[:2])
        page.reload()  # It keeps the page without the skipped images, and the typed text.
        remaining_colours = [name] * colours.count(name)
        assert get_tile_colours(page) == remaining_colours
        wait_until_seen(page)
        submit_text(page, name[2:])
        class_names.add(name)
        labelled_count += len(remaining_colours)
        expect_labelled_count(page, labelled_count)
        expect(page.locator(".tile.labelled")).to_have_count(0)

    press_keys(page, "Control+z")
    expect_labelled_count(page, labelled_count - len(remaining_colours))
    wait_until(lambda: get_tile_colours(page) == remaining_colours)
    press_keys(page, "Control+Shift+z")
    expect_labelled_count(page, labelled_count)
    process.kill()
    expect(page.get_by_role("alert").first).to_contain_text("has stopped")

    process.wait()
    process, url = start_command(image_directory.rename(tmp_path / "moved"))
    page = open_page(url)
    expect_labelled_count(page, labelled_count)
    press_keys(page, "[")
    page.get_by_role("button", name="Start a blind test").press("Enter")
    expect(get_title(page)).to_contain_text("Blind test")
    wait_until_seen(page)
    assert not page.locator(".suggestion, .tile.labelled").count()
    for colour in get_tile_colours(page):
        submit_text(page, colour)
    expect(page.locator("#toast")).to_contain_text("Labelled 1 image")
    press_keys(page, "[")
    expect(page.locator("#model-view")).to_contain_text("12 images from blind tests")

    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    cells, rng = {"a": ["red", "blue"]}, np.random.default_rng(1)
    new_directory = write_image_tree(tmp_path / "new", cells, rng, samples_per_cell=2)
    predictions = sg.load(output_directory / "model").predict(new_directory)
    assert predictions["closest"].tolist() == ["blue", "blue", "red", "red"]


@pytest.mark.parametrize("failure", ["no response", "truncated body"])
def test_server_stopping_during_any_request_raises_no_page_error(
    open_workbench, partial_table, failure
):
    client, page = open_workbench(partial_table, "find")
    client.rename_class("red", "crimson")
    expect(page.locator("#undo")).to_be_enabled()

    def fail_request(route):
        if route.request.url.endswith("undo"):
            route.continue_()
        elif failure == "no response":
            route.abort()
        else:
            route.fulfill(body='{"revision": ', content_type="application/json")

    page.route("**/api/**", fail_request)
    for key, endpoint in [
        ("Control+z", "images"),
        ("]", "evaluation"),
        ("]", "next"),
        ("]", "find"),
    ]:
        with page.expect_request(re.compile(f"api/{endpoint}")):
            press_keys(page, key)
    page.reload()
    expect(page.get_by_role("alert").first).to_contain_text("has stopped")
    page.unroute("**/api/**")
    expect(page.locator(".tile")).to_have_count(60)
    expect(page.locator("#error")).to_be_hidden()


def test_find_corrects_labels_and_other_tabs_follow(
    open_workbench, open_page, shared_server, partial_table
):
    client, page = open_workbench(partial_table, "find")
    other_tab = open_page(f"{shared_server.url}#find?site=a&label=blue")
    expect(other_tab.locator(".tile")).to_have_count(6)
    page.locator(".tile").first.wait_for()
    press_keys(page, "/")
    submit_text(page, "blue-1 a/")
    expect(page.locator(".tile")).to_have_count(9)
    wait_until_seen(page)
    press_keys(page, "Control+a", "2")
    expect(page.get_by_role("dialog")).to_contain_text("3 images already have a label")
    press_keys(page, "Enter")
    expect_labelled_count(page, 60)
    assert client.get_class_counts() == {"blue": 18, "green": 24, "red": 18}

    press_keys(page, "Home", "ArrowRight", "ArrowRight", ".")
    expect(page.locator("#viewer-label")).to_have_text("blue")
    expect(page.locator("#similar-images button")).to_have_count(8)
    submit_text(page, MARKUP)
    expect(other_tab.locator(".tile .class-name").nth(1)).to_have_text(MARKUP)
    press_keys(page, "Escape", "ArrowLeft", "F2")
    submit_text(page, "RED")
    expect(page.get_by_role("dialog")).to_contain_text("Merge two classes")
    press_keys(page, "Enter")
    expect(page.locator(".tile .class-name").nth(2)).to_have_text("red")
    assert client.get_class_counts() == {"blue": 17, "green": 24, "red": 19}


def test_review_queue_counts_down_and_results_download(open_workbench, labelled_table, tmp_path):
    model = sg.fit(labelled_table[labelled_table["label"] != "red"][::2])
    table = labelled_table[:42].drop(columns="label").assign(group=np.arange(42) // 3, camera=7)
    table = table.drop(index=range(0, 36, 2))  # Those were in training. The last six are red.
    client, page = open_workbench(table, model=model)
    review_count = client.wait_until_idle()["review_count"]
    while remaining_count := (status := client.wait_until_idle())["review_count"]:
        expect(get_title(page)).to_have_text(
            re.compile(f"^{remaining_count} images? left to review")
        )
        expect(page.locator(".tile.labelled")).to_have_count(0)
        wait_until_seen(page)
        submit_text(page, get_tile_colours(page)[0])
        wait_until(lambda old=status: client.get("status")["revision"] > old["revision"])
        assert client.wait_until_idle()["review_count"] < remaining_count
    expect(get_title(page)).to_have_text("Nothing is left to review")
    for caption, read_table in (("CSV", pd.read_csv), ("Excel", pd.read_excel)):
        with page.expect_download() as download:
            page.get_by_role("link", name=caption).click()
        download.value.save_as(path := tmp_path / download.value.suggested_filename)
        results = read_table(path)
        assert results["verified"].sum() >= review_count >= 6 and set(results["camera"]) == {7}
        assert results["label"].tolist() == labelled_table["label"][table.index].tolist()
    page.get_by_role("link", name="Model", exact=True).click()
    expect(page.locator("td a[href*='=green'], td a[href*='=blue']").first).to_contain_text(
        "new label"
    )


def test_large_view_shows_a_heatmap_except_in_a_blind_test(open_workbench, model, image_directory):
    client, page = open_workbench(image_directory, "find", model=model)
    client.assign_label(client.find_images(text="red-1"), "red")
    client.wait_until_idle()
    page.get_by_role("combobox", name="Prediction").select_option("red")
    page.get_by_role("combobox", name="State").select_option("unlabelled")
    expect(page.locator(".tile.labelled")).to_have_count(0)
    expect(page.locator("#result-count")).to_have_text(re.compile(r"^\d+ images$"))
    page.locator(".zoom").first.click()
    expect(page.locator("#similar-images button")).to_have_count(2)
    expect(page.locator("#heatmap-caption")).to_contain_text("evidence for “red”")
    client.rename_class("red", "crimson")
    expect(page.locator("#heatmap-caption")).to_contain_text("evidence for “crimson”")

    photo, overlay = page.locator("#viewer figure img").all()
    expect(overlay).to_be_hidden()
    page.locator("#toggle-heatmap").click()
    expect(overlay).to_be_visible()
    assert overlay.bounding_box() == photo.bounding_box()
    size_script = "image => [image.naturalWidth, image.naturalHeight]"
    assert overlay.evaluate(size_script) == photo.evaluate(size_script) != [0, 0]

    heatmap_requests = []
    page.on("request", lambda sent: "api/heatmap" in sent.url and heatmap_requests.append(sent))
    page.get_by_role("link", name="Label", exact=True).click()
    page.get_by_role("button", name="Blind test").click()
    expect(get_title(page)).to_contain_text("Blind test")
    press_keys(page, ".")
    expect(page.locator("#similar-note")).to_contain_text("Hidden in a blind test")
    page.wait_for_event("response", lambda response: "api/status" in response.url)
    page.wait_for_event("response", lambda response: "api/status" in response.url)
    assert not heatmap_requests and page.locator("#heatmap").is_hidden()


def test_undo_and_rejected_name_return_the_cursor_to_the_image(open_workbench, partial_table):
    client, page = open_workbench(partial_table, task="Blind test")
    first_tile = page.locator(".tile").first
    submit_text(page, "pink")
    expect(first_tile).to_contain_text("pink")
    press_keys(page, "Control+z")
    expect(first_tile).to_be_focused()
    submit_text(page, "#N/A")
    expect(page.locator("#error")).to_contain_text("cannot be a class")
    expect(page.locator("#class-input")).to_be_focused()
    submit_text(page, "teal")
    expect(first_tile).to_contain_text("teal")
    assert client.get_class_counts()["teal"] == 1 == page.locator(".tile.labelled").count()


def test_double_enter_accepts_one_page(open_workbench, partial_table):
    client, page = open_workbench(partial_table, task="Clusters")
    page.locator("#grid").evaluate(DOUBLE_PRESS_SCRIPT)
    assert_event_count(client, page, 1)


def test_key_pressed_before_a_page_appears_does_not_label_it(open_workbench, partial_table):
    client, page = open_workbench(partial_table, task="Clusters")
    page.evaluate("window.earlyKey = new KeyboardEvent('keydown', { bubbles: true, key: '1' })")
    press_keys(page, "PageDown")
    wait_until_seen(page)
    page.evaluate("document.body.dispatchEvent(earlyKey)")
    expect(page.locator("#toast")).to_contain_text("Nothing was changed")
    assert_event_count(client, page, 0)


@pytest.mark.parametrize("task", ["Blind test", "Clusters"])
def test_double_click_on_a_class_is_one_action(open_workbench, partial_table, task):
    client, page = open_workbench(partial_table, task=task)
    get_class_button(page, "red").evaluate(DOUBLE_PRESS_SCRIPT)
    assert_event_count(client, page, 1)


def test_mislabelled_cluster_is_listed_under_wrong_labels(open_workbench, partial_table):
    client, page = open_workbench(partial_table, task="Clusters")
    cluster_names = get_tile_names(page)
    submit_text(page, "red" if get_tile_colours(page)[0] != "red" else "blue")
    expect_labelled_count(page, 54 + len(cluster_names))
    assert client.get_next_task("label_issue")["error_probabilities"][0] > 0.5
    select_task(page, "Wrong labels")
    assert set(get_tile_names(page)[: len(cluster_names)]) == set(cluster_names)


def test_digit_in_class_input_is_a_shortcut_or_starts_a_name(open_workbench, partial_table):
    _, page = open_workbench(partial_table, task="Blind test")
    for index, keys, expected_label in [(0, ["1"], "blue"), (1, ["3", "ArrowDown"], "3")]:
        page.locator("#class-input").click()
        press_keys(page, *keys, "Enter")
        expect(page.locator(".tile .class-name").nth(index)).to_have_text(expected_label)
    press_keys(page, "Control+z")
    expect(get_class_button(page, re.compile("^3"))).to_have_text(re.compile("red"))
    page.locator("#class-input").click()
    submit_text(page, "30 km")
    expect(page.locator(".tile .class-name").nth(1)).to_have_text("30 km")
    submit_text(page, "20 km")  # Digits are no longer shortcuts, so this needs no click.
    expect(page.locator(".tile .class-name").nth(2)).to_have_text("20 km")


def test_site_directories_are_not_taken_for_classes(
    start_session, sessions, open_workbench, tiny_encoder, tmp_path
):
    root = write_unlabelled_images(tmp_path / "nested", domains=["oslo", "lima"])
    (tmp_path / "flat").mkdir()
    for name in ("oslo", "lima"):
        (root / name / "unlabelled").rename(tmp_path / "flat" / name)
    with pytest.raises(sg.ShiftgraphError, match="can be read in several ways"):
        start_session(tmp_path / "flat", encoder=tiny_encoder)
    start_session(tmp_path / "flat", encoder=tiny_encoder, folders="classes").wait_until_idle()
    sessions.close()

    _, page = open_workbench(tmp_path / "flat", "find", encoder=tiny_encoder, folders="domains")
    expect(page.locator("#summary")).to_contain_text("No model yet")
    expect(page.locator("select[name=site] option")).to_have_text(["All sites", "lima", "oslo"])
    expect(page.locator("#classes li")).to_have_count(0)


@pytest.mark.parametrize("engine", ["firefox", "webkit"])
def test_main_path_in_other_browsers(start_session, shared_server, partial_table, engine):
    client = start_session(partial_table, evaluate=True)
    client.wait_until_idle()

    def wait_for_text(selector, text):
        script = "([selector, text]) => document.querySelector(selector)?.innerText.includes(text)"
        page.wait_for_function(script, arg=[selector, text])

    with open_other_browser(engine) as page:
        page.goto(shared_server.url)
        page.wait_for_function("() => document.querySelector('.tile')")
        page.click("#task-kinds button:nth-child(2)")
        wait_for_text("#task-title", "Are these")
        wait_until_seen(page)
        cluster_size = page.evaluate("() => document.querySelectorAll('.tile.seen').length")
        submit_text(page, "pink")
        wait_for_text("#summary", f"{54 + cluster_size} of 162 labelled")
        assert client.get_class_counts()["pink"] == cluster_size
        press_keys(page, "Control+z")
        wait_for_text("#summary", "54 of 162 labelled")

        page.click("nav [href='#find']")
        wait_for_text("#result-count", "1 to 60 of 162 images")
        wait_until_seen(page)
        press_keys(page, "Home", ".")
        wait_for_text("#similar-images", "blue")
        press_keys(page, "Escape", "Control+a", "Backspace")
        wait_for_text("#dialog", "Remove 20 labels?")
        page.click("#dialog button[value=change]")
        wait_for_text("#summary", "34 of 162 labelled")

        page.click("nav [href='#model']")
        wait_for_text("#model-view", "of 34 predictions were correct")
        assert page.evaluate("() => document.getElementById('error').hidden")


def test_rename_updates_the_page_and_keys_still_work(open_workbench, partial_table):
    client, page = open_workbench(partial_table, task="Clusters")
    colours = get_tile_colours(page)
    page.get_by_role("button", name=f"Rename “{colours[0]}”").click()
    submit_text(page, "violet")
    expect(get_title(page)).to_have_text("Are these “violet”?")
    expect(page.locator(".suggestion").first).to_have_text("violet?")
    press_enter(page)
    expect_labelled_count(page, 54 + len(colours))
    assert client.get_class_counts()["violet"] == 18 + len(colours)


def test_first_tasks_offer_no_unsupported_suggestion(open_workbench, unlabelled_table):
    client, page = open_workbench(unlabelled_table)
    wait_until_seen(page)
    submit_text(page, get_tile_colours(page)[0])
    expect(page.locator("#save-status")).to_have_text("Saved")
    client.wait_until_idle()
    for task in ("Uncertain", "Clusters"):
        select_task(page, task)
        expect(page.locator("#primary-action")).to_contain_text("Name th")
        assert not page.locator(".suggestion").count()


@pytest.mark.parametrize("task", ["Clusters", "Uncertain"])
def test_click_selects_and_enter_accepts_the_selection_or_else_the_page(
    open_workbench, partial_table, task
):
    _, page = open_workbench(partial_table, task=task)
    tiles, suggestion_count = page.locator(".tile"), page.locator(".suggestion").count()
    clicked_name = tiles.filter(has=page.locator(".suggestion")).last.get_attribute("title")
    clicked_tile = page.get_by_title(clicked_name, exact=True)
    clicked_tile.click()
    expect(page.locator(".tile[aria-selected=true]")).to_have_count(1)
    press_enter(page)
    expect_labelled_count(page, 55)
    expect(clicked_tile).to_contain_class("labelled")
    press_enter(page)
    expect_labelled_count(page, 54 + suggestion_count)


def test_merge_is_a_visible_action(open_workbench, partial_table):
    client, page = open_workbench(partial_table)
    page.get_by_role("button", name="Merge classes").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox").first.select_option("red")
    dialog.get_by_role("combobox").last.select_option("green")
    dialog.get_by_role("button", name="Merge").click()
    expect(get_class_button(page, "red")).to_have_count(0)
    assert client.get_class_counts() == {"blue": 18, "green": 36}


def test_twelve_correct_blind_tests_show_an_interval(open_workbench, labelled_table, monkeypatch):
    def predict_correctly(samples, _fold_models):
        labels = pd.Series(samples.path).map(labelled_table.set_index("path")["label"]).to_numpy()
        return SimpleNamespace(label=labels, closest=labels)

    monkeypatch.setattr(evaluation, "predict_with_fold_models", predict_correctly)
    client, page = open_workbench(labelled_table.drop(columns="label"), "model", evaluate=True)
    images = client.find_images()
    for colour in ("red", "green", "blue"):
        client.assign_label([i for i in images[::4] if colour in i["name"]], colour)
    for image in client.get_next_task("blind_test")["images"]:
        client.assign_label([image], labelled_table["label"][image["id"]], "blind_test")
    expect(page.locator("#model-view")).to_contain_text("12 of 12 predictions were correct")
    expect(page.locator(".metric")).to_contain_text("75\N{EN DASH}100%")
    expect(page.locator("#summary")).to_contain_text("75\N{EN DASH}100%")
    assert not re.search(r"(?<!\N{EN DASH})100%", page.locator("body").inner_text())


def test_wrong_labels_lists_flipped_labels_by_rank(open_workbench, labelled_table):
    # With this much noise, some flipped labels have an error probability below one half.
    noise = np.random.default_rng(0).normal(0, 1.6, (len(labelled_table), 24))
    labelled_table["embedding"] = list(np.stack(labelled_table["embedding"]) + noise)
    flipped_names = flip_labels(labelled_table, range(0, 160, 20))
    _, page = open_workbench(labelled_table, task="Wrong labels")
    first_page_names = set(get_tile_names(page))
    assert len(first_page_names) == 18 and len(flipped_names & first_page_names) >= 7
    expect(page.locator("#primary-action")).to_contain_text("Keep 18 labels")
    press_enter(page)
    expect(page.locator("#toast")).to_have_text("Kept 18 labels")
    wait_until(lambda: not first_page_names & set(get_tile_names(page)))
    expect(get_title(page)).to_contain_text("likely to be wrong")


@pytest.mark.usefixtures("disable_rejection")
def test_undo_restores_a_suggestion_and_accuracy_ignores_the_replaced_label(
    open_workbench, labelled_table
):
    flip_labels(labelled_table, [0])
    client, page = open_workbench(labelled_table, task="Wrong labels", evaluate=True)
    first_tile = page.locator(".tile").first
    press_keys(page, "=")
    expect(first_tile.locator(".class-name")).to_have_text("blue")
    press_keys(page, "Control+z")
    expect(first_tile.locator(".suggestion")).to_have_text("blue?")

    press_keys(page, "=", "[")
    expect(page.locator("#model-view")).to_contain_text("161 of 161 predictions were correct")
    assert 0 not in client.get("find", state="misclassified")["ids"]
    expect(page.locator("#model-view")).to_contain_text("leaves out 1 image")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#toast.visible")).to_have_text("Undone: Labelled 1 image “blue”")
    expect(page.locator("#toast")).to_be_in_viewport()
    expect(page.locator("#model-view")).to_contain_text("161 of 162 predictions were correct")
    assert 0 in client.get("find", state="misclassified")["ids"]


def test_find_changes_nothing_unselected_and_confirms_bulk_removal(open_workbench, labelled_table):
    client, page = open_workbench(labelled_table, "find")
    wait_until_seen(page)
    get_class_button(page, "red").click()
    expect(page.locator("#toast")).to_have_text("Select some images first.")
    press_keys(page, "Home")  # The cursor is now a target, but only while it is on screen.
    page.locator(".tile").last.scroll_into_view_if_needed()
    press_keys(page, "3")
    expect(page.locator("#toast")).to_contain_text("Nothing was changed")

    press_keys(page, "Control+a", "Backspace")
    expect(page.get_by_role("dialog")).to_contain_text("Remove 60 labels?")
    press_keys(page, "Enter")  # The default button is Cancel.
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert_event_count(client, page, 0)
    press_keys(page, "Backspace")
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect_labelled_count(page, 102)


@pytest.mark.parametrize("filter_name", ["label", "prediction"])
def test_find_shows_loading_until_results_exist(
    start_session, shared_server, open_page, labelled_table, monkeypatch, filter_name
):
    may_load, restore_labels = Event(), background_jobs.restore_labels
    monkeypatch.setattr(
        background_jobs,
        "restore_labels",
        lambda *arguments: may_load.wait(TIMEOUT_SECONDS) and restore_labels(*arguments),
    )
    start_session(labelled_table)
    page = open_page(f"{shared_server.url}#find?site=a&{filter_name}=red")
    page.wait_for_event("response", lambda response: "api/find" in response.url)
    expect(page.locator("#result-count")).to_have_text("Loading…")
    may_load.set()
    expect(page.locator("#result-count")).to_have_text("18 images")
    assert set(get_tile_colours(page)) == {"red"}


def test_find_filter_follows_a_renamed_class(open_workbench, partial_table):
    client, page = open_workbench(partial_table, "find?label=red")
    client.rename_class("red", "crimson")
    page.reload()
    expect(page.locator("#result-count")).to_have_text("18 images")
    expect(page.get_by_role("combobox", name="Label")).to_have_value("crimson")


@pytest.mark.usefixtures("disable_rejection")
def test_recall_cell_opens_its_counted_errors(open_workbench, labelled_table):
    flipped_names = flip_labels(labelled_table, [0, 1, 2])  # Blue images at a, labelled red.
    _, page = open_workbench(labelled_table, "model", evaluate=True)
    page.get_by_role("link", name="3 errors in 21").click()
    assert set(get_tile_names(page)) == flipped_names
    expect(page.locator(".suggestion")).to_have_text(3 * ["blue?"])


def test_phone_labels_a_cluster_only_after_all_of_it_was_shown(open_workbench, partial_table):
    client, page = open_workbench(partial_table, task="Clusters", device=PHONE)
    colours, primary_button = get_tile_colours(page), page.locator("#primary-action")
    expect(primary_button).to_contain_text("See the rest")
    get_class_button(page, colours[0]).tap()
    expect(page.locator("#toast")).to_contain_text("See the rest")
    assert_event_count(client, page, 0)
    while wait_until_seen(page) or page.locator(".tile:not(.seen)").count():
        page.wait_for_timeout(DOUBLE_CLICK_INTERVAL_MS)
        primary_button.tap()
    page.wait_for_timeout(DOUBLE_CLICK_INTERVAL_MS)
    get_class_button(page, colours[0]).tap()
    expect_labelled_count(page, 54 + len(colours))


def test_phone_hides_and_clips_nothing(open_workbench, partial_table):
    extra_classes = ["cardboard", "drink carton", "organic", "textile", "wood"]
    partial_table.loc[[1, 2, 4, 5, 7], "label"] = extra_classes
    client, page = open_workbench(partial_table, task="Uncertain", device=PHONE)

    def assert_no_horizontal_overflow():
        for selector in ("html", "header", "main"):
            assert page.locator(selector).evaluate("element => element.scrollWidth") <= 360

    expect(page.locator("#task-instruction")).to_be_in_viewport(ratio=1)
    class_buttons = page.locator("#classes .assign").all()
    assert len({button.bounding_box()["y"] for button in class_buttons}) >= 3
    for button in class_buttons:
        expect(button).to_be_in_viewport(ratio=1)
    client.rename_class("green", "Universitätsklinikum" * 5)
    expect(get_class_button(page, "Universitätsklinikum")).to_be_visible()
    assert_no_horizontal_overflow()

    page.get_by_role("link", name="Find").tap()
    expect(page.locator(".tile")).to_have_count(60)
    assert_no_horizontal_overflow()
    page.locator(".zoom").first.tap()
    expect(page.locator("#viewer-label")).to_have_text("blue")
    expect(page.locator("#viewer-label")).to_be_in_viewport(ratio=1)

    page.get_by_role("link", name="Model").tap()
    third_site_cell = page.locator("td a[href*='site=c']").first
    third_site_cell.wait_for()
    cell_right_edge = third_site_cell.evaluate("cell => cell.getBoundingClientRect().right")
    assert cell_right_edge <= 360 and third_site_cell.inner_text().startswith("c")
    assert_no_horizontal_overflow()
