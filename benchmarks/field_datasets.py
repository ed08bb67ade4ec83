"""The images that the benchmark scripts measure on. docs/benchmarks.md describes DATA."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import shiftgraph as sg
from shiftgraph.data.loading import load_training_samples

# Name -> path in the data directory.
FIELD_DATASETS = {
    "blood": "field/blood",
    "skin": "ham10000/capped.csv",
    "fundus": "field/fundus/manifest.csv",
    "boards": "field/boards/manifest.csv",
    "solar": "field/solar",
    "signs": "field/signs/manifest.csv",
    "waste": "field/waste",
    "pacs": "pacs",
    "office": "office",
    "karoo": "field/karoo/manifest.csv",
}
# The data sets that are also measured in float32, which takes twice as long to encode.
FLOAT32_DATASETS = ("blood", "skin", "fundus", "solar", "waste", "karoo")
MAX_OFFICE_IMAGES_PER_CELL = 25  # which makes `office` about as large as the others


def load_field_dataset(data_directory: Path, name: str) -> pd.DataFrame:
    """Return a data set's embeddings, sorted by path, in the precision that is in effect."""
    table = load_training_samples(data_directory / FIELD_DATASETS[name])
    table = table[["path", "domain", "label", "group"]].sort_values("path")
    if name == "office":
        table = table.groupby(["domain", "label"]).head(MAX_OFFICE_IMAGES_PER_CELL)
    return sg.embed(table)


def remove_encoder_id(table: pd.DataFrame) -> pd.DataFrame:
    """Return embeddings as plain features, so that `fit` does not load their encoder."""
    features = table.drop(columns="embedded_by")
    features.attrs = {}
    return features


def sample_image_paths(data_directory: Path, image_count: int) -> list[str]:
    """Return a fixed random sample of the images of `office`."""
    paths = load_training_samples(data_directory / "office")["path"]
    return list(paths.sample(image_count, random_state=0))


def create_large_jpeg(path: str, width: int, height: int) -> bytes:
    """Return the image enlarged, with the sensor noise that makes a camera's files slow to read."""
    noise = np.random.default_rng(0).normal(0, 4, (height, width, 1)).astype(np.int16)
    enlarged = np.asarray(Image.open(path).convert("RGB").resize((width, height))) + noise
    content = io.BytesIO()
    Image.fromarray(enlarged.clip(0, 255).astype(np.uint8)).save(content, "JPEG", quality=90)
    return content.getvalue()
