"""The report in real browsers."""

import re

import numpy as np
import pandas as pd
import pytest
from other_browsers import open_other_browser

import shiftgraph as sg
from report.names import LONG_NAME, MARKUP

PHONE_WIDTH, DESKTOP_WIDTH = 360, 1200
# The text of the visible elements whose content is clipped, or that extend past the page.
FIND_CLIPPED_TEXT = """(selector) => [...document.querySelectorAll(selector)]
    .filter((element) => element.offsetWidth && (
        element.scrollWidth > element.clientWidth + 1
        || element.scrollHeight > element.clientHeight + 1
        || element.getBoundingClientRect().right
            > document.documentElement.getBoundingClientRect().right + 1))
    .map((element) => element.textContent)"""


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens a report. Any script error, dialog or request fails the test."""
    page, violations = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda detail: violations.append(detail))
    page.on(
        "request",
        lambda request: request.url.startswith(("file:", "data:")) or violations.append(request),
    )

    def open_page(model, data, width=PHONE_WIDTH, **options):
        sg.write_report(model, data, tmp_path / "report.html", name=MARKUP, **options)
        page.set_viewport_size({"width": width, "height": 700})
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_page
    page.close()
    assert not violations


@pytest.fixture
def long_name_case(draw_table):
    """A model of eight classes with 40-character names, and test data on which it errs."""
    names = {name: f"{LONG_NAME[:39]}{name}" for name in "ABCDEFGH"}
    train, test = (draw_table(12, a="ABCDEFGH", b="ABCDEFG") for _ in range(2))
    test.loc[0, "label"] = "B"
    model = sg.fit(train.replace({"label": names}))
    return model, test.replace({"label": names})


def darken(table):
    return table.assign(embedding=0.3 * table["embedding"] - 2)


def get_headline(page):
    return page.inner_text("#verdict h2")


def get_tile(page, row_name, column_name):
    """Return the CSS classes and the text of one tile of the recall grid."""
    row = page.locator(f"#grid tr:has(th[scope=row]:text-is('{row_name}'))")
    tile = row.locator(f"td:has(.name:text-is('{column_name}'))")
    return tile.get_attribute("class").split(), " ".join(tile.locator("b, small").all_inner_texts())


def get_drift_statuses(page):
    domains = page.locator("#drift th").all_inner_texts()
    return dict(zip(domains, page.locator("#drift .status").all_inner_texts(), strict=True))


def test_page_fits_a_phone_and_escapes_names(open_report, image_table):
    page = open_report(sg.fit(image_table.drop(index=range(84))), image_table)
    assert page.locator("#grid th[scope=row]").first.inner_text() == MARKUP
    assert page.locator("td.missing").count() == 1
    assert page.locator("svg.plot").count() == 2
    assert page.locator("input, button, script").count() == 0
    assert "shiftgraph label" in page.inner_text("#unknown")
    assert "contains small copies of your images" in page.inner_text("footer")
    image_widths = page.evaluate("[...document.images].map((image) => image.naturalWidth)")
    assert image_widths and all(image_widths)


def test_explanations_show_heatmaps_and_similar_training_images(
    open_report, model, train_directory, holdout_directory
):
    page = open_report(model, holdout_directory, examples=train_directory)
    explanation = page.locator(".explanation").first
    original, overlay, *neighbours = explanation.locator("li").all()
    assert page.locator(".explanation").count() == 8
    assert original.locator("img").get_attribute("src") != overlay.locator("img").get_attribute(
        "src"
    )
    (expected,) = model.explain(
        original.get_attribute("title"), original.inner_text().split()[-1], train_directory
    )
    assert [card.get_attribute("title") for card in neighbours] == list(
        expected.neighbours.path[:4]
    )
    assert all(card.locator("img").count() for card in neighbours)

    page = open_report(model, holdout_directory)
    assert page.locator(".explanation").first.locator("img").count() == 2
    assert "--examples" in page.inner_text("#explanations")
    assert not open_report(model, holdout_directory, thumbnails=False).locator("img").count()


@pytest.mark.parametrize("labelled_images_drifted", [False, True])
def test_headline_names_drift_at_a_partly_labelled_site(
    open_report, feature_model, draw_table, labelled_images_drifted
):
    labelled, unlabelled = draw_table(30, a="ABC"), darken(draw_table(10, labelled=False, a="ABC"))
    labelled = darken(labelled) if labelled_images_drifted else labelled
    page = open_report(feature_model, [labelled, unlabelled])
    assert get_headline(page).startswith("The images have drifted at a.")
    assert get_drift_statuses(page)["a"] == "drifted"
    assert ("Do not rely" in get_headline(page)) == (not labelled_images_drifted)


def test_small_failed_test_is_shown_in_place_of_the_estimate(
    open_report, feature_model, draw_table
):
    failures = draw_table(3, a="B").assign(label="C")
    page = open_report(feature_model, [draw_table(15, a="AB", b="AB"), failures])
    assert get_tile(page, "C", "a") == (["untested"], "0 of 3 too few to judge")
    assert "did well" not in get_headline(page)
    assert "C at a (0 of 3 correct)" in page.inner_text("#verdict")


def test_headline_follows_measured_failures_beside_an_estimate(
    open_report, feature_model, draw_table
):
    assert feature_model.rehearsal["observed"]["recall"] > 0.85
    page = open_report(feature_model, draw_table(4, a="B", b="B").assign(label="A"))
    assert get_headline(page).startswith("The model is often wrong.")
    assert get_tile(page, "A", "all sites") == (["poor", "total"], "0% 0 of 8")
    for domain in "ab":
        assert get_tile(page, "A", domain) == (["untested"], "0 of 4 too few to judge")


@pytest.mark.parametrize("labelled", [False, True])
def test_inferred_domain_gives_a_new_site_its_own_cells(
    open_report, feature_model, draw_table, labelled
):
    new_site = draw_table(12, labelled, a="AB").assign(domain="new")
    page = open_report(feature_model, [draw_table(12, a="ABC"), new_site], domain="auto")
    _, text = get_tile(page, "A", "new")
    assert re.fullmatch(r"\d+% \d+ of 12" if labelled else r"\? no labels", text)
    level_counts = re.findall(r"\((-?\d+)\)", page.inner_text("#grid .legend"))
    assert min(map(int, level_counts)) >= 0 and sum(map(int, level_counts)) == 3 * 3
    assert get_drift_statuses(page)["new"] == "not checked"


def test_site_with_few_images_is_not_checked_for_drift(open_report, feature_model, draw_table):
    page = open_report(feature_model, [draw_table(15, a="ABC"), draw_table(3, b="AB")])
    assert get_drift_statuses(page) == {"a": "no drift found", "b": "not checked"}
    assert "Drift was not checked at b" in page.inner_text("#verdict")


def test_grid_of_500_sites_is_sorted_weakest_first(open_report, draw_table):
    domains = np.array([f"{LONG_NAME}{index}" for index in range(500)])
    train = draw_table(500, a="ABCD").assign(domain=domains.repeat(4))
    results = {17: (19, 20), 317: (0, 20), 40: (0, 2), 450: (16, 20), 3: (3, 5), 99: (12, 20)}
    tests = []
    for index, (correct_count, image_count) in results.items():
        correct, wrong = draw_table(20, a="A")[:correct_count], draw_table(20, a="B")
        tests.append(
            pd.concat([correct, wrong])[:image_count].assign(label="A", domain=domains[index])
        )
    page = open_report(sg.fit(train, method="nearest-mean"), tests)
    row_names = page.locator("#grid .rows th")
    assert "in order of their weakest cell" in page.inner_text("#grid")
    assert row_names.all_text_contents()[:6] == list(domains[[317, 99, 450, 40, 3, 17]])
    assert (row_names.count(), page.locator("#grid .rows th:visible").count()) == (500, 40)


def test_confusion_matrix_shows_40_character_names_whole(open_report, long_name_case):
    model, data = long_name_case
    page = open_report(model, data, DESKTOP_WIDTH)
    row_names = page.locator("#errors th[scope=row]").all_inner_texts()
    assert row_names[:8] == [f"{index} {name}" for index, name in enumerate(model.classes, 1)]
    assert page.locator("#errors th[scope=col]").all_inner_texts()[:8] == list("12345678")
    assert not page.evaluate(FIND_CLIPPED_TEXT, "#errors :is(th, td, .scroll)")


@pytest.mark.parametrize("engine", ["chromium", "firefox", "webkit"])
def test_print_layout_clips_nothing_on_a4(engine, request, long_name_case, tmp_path):
    """WebDriver cannot emulate print media, so the print rules are applied to the screen."""
    path = tmp_path / "report.html"
    sg.write_report(*long_name_case, path)
    html = path.read_text("utf-8").replace("@media screen", "@media not all")
    path.write_text(html.replace("@media print {", "@media all { html { width: 182mm; }"), "utf-8")

    if engine == "chromium":
        page_context = request.getfixturevalue("browser").new_page()
    else:
        page_context = open_other_browser(engine)
    with page_context as page:
        page.goto(path.as_uri())
        assert page.evaluate("() => getComputedStyle(document.body).fontSize") == "12.5px"
        assert not page.evaluate(FIND_CLIPPED_TEXT, "section, table, th, td, figure, .scroll, dd")
