"""An open workbench session with an in-process HTTP client, and data for it."""

import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
from fastapi.testclient import TestClient
from helpers import make_image

from shiftgraph.workbench.routes import create_app
from shiftgraph.workbench.session import open_session

ACCESS_TOKEN = "test-token"
TIMEOUT_SECONDS = 120
COLOUR_CLASSES = ("red", "green", "blue")


def write_unlabelled_images(root, images_per_cell=6, domains="ab", colours=COLOUR_CLASSES):
    """Write ROOT/DOMAIN/unlabelled/COLOUR-N.png, so that each file's name tells its class."""
    rng = np.random.default_rng(7)  # Not the seed of the shared training images.
    for domain in domains:
        directory = root / domain / "unlabelled"
        directory.mkdir(parents=True, exist_ok=True)
        for colour in colours:
            for index in range(images_per_cell):
                make_image(colour, rng).save(directory / f"{colour}-{index}.png")
    return root


def build_feature_table(root, noise=0.5, seed=0):
    """Return labelled rows for the images under `root`, with features in place of an encoder."""
    paths = sorted(root.rglob("*.png"))
    labels = [path.stem.partition("-")[0] for path in paths]
    class_means = np.random.default_rng(0).normal(size=(len(set(labels)), 24))
    features = class_means[pd.factorize(np.array(labels))[0]]
    features += np.random.default_rng(seed + 1).normal(0, noise, features.shape)
    return pd.DataFrame(
        {
            "path": [str(path) for path in paths],
            "domain": [path.parts[-3] for path in paths],
            "label": pd.Series(labels, dtype=object),
            "embedding": list(features.astype(np.float32)),
        }
    )


def wait_until(condition):
    """Poll `condition` until it returns a true value, and return that."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class WorkbenchClient:
    """Sends the requests that the page sends."""

    def __init__(self, session):
        self.session = session
        self.app = create_app(session, ACCESS_TOKEN)
        self.http = TestClient(self.app, base_url=f"http://127.0.0.1:8000/{ACCESS_TOKEN}/")

    def get(self, endpoint, **query):
        return self.http.get(f"api/{endpoint}", params=query).json()

    def post(self, endpoint, **body):
        return self.http.post(f"api/{endpoint}", json=body)

    def wait_until_idle(self):
        """Return the status once every background job has finished."""
        # Two passes, because a job can trigger one that the first pass has already checked.
        workers = 2 * self.session.jobs.workers
        wait_until(lambda: not any(worker.is_busy for worker in workers))
        return self.get("status")

    def find_images(self, **filters):
        return self.post("images", ids=self.get("find", **filters)["ids"]).json()

    def assign_label(self, images, label, source="manual"):
        changes = [
            {"id": image["id"], "previous_label": image["label"], "label": label, "source": source}
            for image in images
        ]
        return self.post("label", changes=changes)

    def rename_class(self, old_name, new_name, allow_merge=False):
        return self.post("rename", old_name=old_name, new_name=new_name, allow_merge=allow_merge)

    def get_class_counts(self):
        return {entry["name"]: entry["image_count"] for entry in self.get("status")["classes"]}

    def get_next_task(self, kind=None, skipped_ids=()):
        self.wait_until_idle()
        return self.post("next", kind=kind, skipped_ids=skipped_ids).json()["task"]


@contextmanager
def open_client(data, output_directory, **options):
    with open_session(data, output_directory, **options) as session:
        yield WorkbenchClient(session)


def get_ids(task):
    return [image["id"] for image in task["images"]]
