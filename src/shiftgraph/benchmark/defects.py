"""The `defects` protocol: small defects on parts, in the layout of MVTec AD (Bergmann et al. 2019).

A category has train/good, test/good and test/KIND, and optionally masks as
ground_truth/KIND/NAME_mask.png or masks/KIND/NAME.png.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
from PIL import Image
from sklearn.metrics import roc_auc_score

from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.imaging.loading import has_image_extension
from shiftgraph.model.model import Model

PROTOCOL_NAME = "defects"
GOOD, DEFECT = "good", "defect"
SEED_COUNT = 3

_DEFECT_LABEL_COUNTS = (1, 5)
_POINTING_TOLERANCE = 0.08  # of the mask's longer side


def find_categories(data: Any, names: Sequence[str] | None = None) -> dict[str, Path]:
    """Return by name the category directories that `data` is or holds, or only those in `names`."""
    sources = data if isinstance(data, list | tuple) else [data]
    roots = [Path(root).expanduser() for root in sources if isinstance(root, str | os.PathLike)]
    categories = {
        directory.resolve().name: directory
        for root in roots
        for directory in (root, *sorted(root.glob("*")))
        if (directory / "train" / GOOD).is_dir()
    }
    if not categories:
        raise ShiftgraphError("The defects protocol needs CATEGORY/train/good directories.")
    if unknown_names := set(names or ()) - categories.keys():
        raise build_not_found_error("category", min(unknown_names), categories)
    return {name: categories[name] for name in names or categories}


def list_images(category: Path) -> pd.DataFrame:
    """Return `path`, `label`, `is_train` and `mask`, which may be None, in a fixed random order."""
    rows = []
    for path in sorted([*category.glob(f"train/{GOOD}/*"), *category.glob("test/*/*")]):
        if has_image_extension(str(path)):
            kind = path.parent.name
            masks = (f"ground_truth/{kind}/{path.stem}_mask.png", f"masks/{kind}/{path.stem}.png")
            mask = next((category / name for name in masks if (category / name).is_file()), None)
            is_train = path.parent.parent.name == "train"
            rows.append((str(path), GOOD if kind == GOOD else DEFECT, is_train, mask))
    table = pd.DataFrame(rows, columns=["path", "label", "is_train", "mask"])
    if table["label"][~table["is_train"]].nunique() < 2:
        raise ShiftgraphError(f"{category} needs images in test/good and in another test/KIND.")
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def run_category(
    table: pd.DataFrame, fit_model: Callable[[pd.DataFrame], Model], seed_count: int
) -> Iterator[dict[str, float]]:
    """Yield the `seed` and metrics of a fit on good images, and of fits with a few defects too."""
    good, test = table[table["is_train"]], table[~table["is_train"]]
    is_defect = (test["label"] == DEFECT).to_numpy()
    model = fit_model(good[["path", "label"]])
    predictions = model.predict(test[["path"]])
    metrics = {"good only: AUROC": float(roc_auc_score(is_defect, predictions["unknown_score"]))}
    metrics |= _compute_rates("good only", test, predictions)
    if len(masked := test[is_defect & test["mask"].notna()]):
        pairs = zip(model.explain(masked[["path"]]), masked["mask"], strict=True)
        hits = [is_peak_on_mask(explanation.heatmap, mask) for explanation, mask in pairs]
        metrics["pointing accuracy"] = float(np.mean(hits))
    yield {"seed": 0, **metrics}

    for label_count in (count for count in _DEFECT_LABEL_COUNTS if count < is_defect.sum()):
        for seed in range(seed_count):
            labelled = test[is_defect].sample(label_count, random_state=seed)
            remaining_test = test.drop(labelled.index)
            model = fit_model(pd.concat([good, labelled])[["path", "label"]])
            predictions = model.predict(remaining_test[["path"]])
            yield {
                "seed": seed,
                **_compute_rates(f"{label_count} labelled", remaining_test, predictions),
            }


def is_peak_on_mask(heatmap: np.ndarray | None, mask_file: Path) -> bool:
    """Return whether the centre of the highest cell is within the tolerance of the mask."""
    if heatmap is None:
        return False
    with Image.open(mask_file) as image:
        is_background = np.asarray(image.convert("L")) == 0
    cell = np.unravel_index(heatmap.argmax(), heatmap.shape)
    pixel = ((np.array(cell) + 0.5) / heatmap.shape * is_background.shape).astype(int)
    distance = scipy.ndimage.distance_transform_edt(is_background)[tuple(pixel)]
    return bool(distance <= _POINTING_TOLERANCE * max(is_background.shape))


def _compute_rates(prefix: str, test: pd.DataFrame, predictions: pd.DataFrame) -> dict[str, float]:
    is_flagged = (predictions["label"] != GOOD).to_numpy()
    is_defect = (test["label"] == DEFECT).to_numpy()
    return {
        f"{prefix}: recall": float(is_flagged[is_defect].mean()),
        f"{prefix}: false positives": float(is_flagged[~is_defect].mean()),
    }
