"""Measures the workbench's latency: the real command, driven by keyboard in Chromium.

python benchmarks/workbench_times.py DATA [small] [large]

The images are Office's, repeated with noise on their embeddings. One in ten has a label.
"""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import Metrics, Table, run_parts
from playwright.sync_api import Page, sync_playwright

import shiftgraph as sg
from shiftgraph.data.dataframes import to_object_series

SAVE_COUNT = 60
TASK_REFRESH_COUNT = 8
ACTION_INTERVAL_SECONDS = 0.3  # Short enough that training and saving never stop.
LABELLED_FRACTION = 0.1
RELATIVE_NOISE = 0.3

# Records the time from a key press to the frame that shows "Saved".
LATENCY_RECORDER_SCRIPT = """
window.latencies = [];
let keyTime;
addEventListener("keydown", (event) => (keyTime = event.timeStamp), true);
const saveStatus = document.getElementById("save-status");
new MutationObserver(() => {
  if (saveStatus.textContent !== "Saved") return;
  requestAnimationFrame(() => latencies.push(performance.now() - keyTime));
}).observe(saveStatus, { childList: true });
"""


def write_embeddings_file(data_directory: Path, image_count: int, directory: Path) -> Path:
    rng = np.random.default_rng(0)
    table = sg.embed(data_directory / "office").sample(image_count, replace=True, random_state=0)
    features = np.stack(table["embedding"])
    features += RELATIVE_NOISE * features.std(0) * rng.standard_normal(features.shape, np.float32)
    paths = [directory / f"{index}.jpg" for index in range(image_count)]
    for path, original_path in zip(paths, table["path"], strict=True):
        path.symlink_to(original_path)
    # Without their digests, the repeated images are not duplicates.
    table = table.drop(columns="digest").reset_index(drop=True)
    table = table.assign(path=list(map(str, paths)), embedding=to_object_series(features))
    table["label"] = table["label"].where(rng.random(image_count) < LABELLED_FRACTION)
    embeddings_path = directory / "embeddings.parquet"
    table.to_parquet(embeddings_path, use_dictionary=False, compression=None)
    return embeddings_path


def measure_page_latency(page: Page, url: str) -> Metrics:
    def wait_for_status(condition: Callable[[dict], bool]) -> None:
        while not condition(page.request.get(f"{url}api/status").json()):
            time.sleep(0.05)

    def wait_for_current_tasks() -> None:
        wait_for_status(lambda status: status["task_revision"] == status["revision"])

    def label_next_image() -> None:
        saved_count = page.evaluate("latencies.length")
        page.wait_for_selector(".tile.cursor.seen")
        page.keyboard.press(str(1 + saved_count % 9))
        page.wait_for_function("(count) => latencies.length > count", arg=saved_count)

    def open_unlabelled_images() -> None:
        page.reload()
        page.wait_for_selector(".tile")
        page.evaluate(LATENCY_RECORDER_SCRIPT)
        page.keyboard.press("Home")

    wait_for_status(
        lambda status: status["processed_count"] == status["image_count"] and status["model_state"]
    )
    page.goto(f"{url}#find?state=unlabelled")
    open_unlabelled_images()
    for _ in range(SAVE_COUNT):
        time.sleep(ACTION_INTERVAL_SECONDS)
        label_next_image()
    save_milliseconds, refresh_seconds = page.evaluate("latencies"), []

    open_unlabelled_images()
    for _ in range(TASK_REFRESH_COUNT):
        time.sleep(1)
        wait_for_current_tasks()
        start_time = time.perf_counter()
        label_next_image()
        wait_for_current_tasks()
        refresh_seconds.append(time.perf_counter() - start_time)
    return {
        "saved, median ms": np.median(save_milliseconds),
        "saved, 95th percentile ms": np.percentile(save_milliseconds, 95),
        "saved, maximum ms": max(save_milliseconds),
        "suggestions, median s": np.median(refresh_seconds),
        "suggestions, maximum s": max(refresh_seconds),
    }


def measure_latency(data_directory: Path, image_count: int) -> Table:
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        embeddings_path = write_embeddings_file(data_directory, image_count, Path(directory))
        command = [sys.executable, "-m", "shiftgraph", "label", embeddings_path]
        command += ["-o", Path(directory, "output"), "--no-browser"]
        offline = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = re.search(r"http\S+", process.stdout.readline())[0]
                return {f"{image_count:,} images": measure_page_latency(browser.new_page(), url)}
            finally:
                process.kill()


if __name__ == "__main__":
    run_parts(
        "workbench_times",
        small=partial(measure_latency, image_count=5000),
        large=partial(measure_latency, image_count=100_000),
    )
