"""Synthetic inputs for the benchmark tests."""

import numpy as np
from helpers import SyntheticDomains, make_embedding_table
from PIL import Image


def make_feature_table(domains="abcd", classes="ABCDEFG", samples_per_cell=10):
    samples = SyntheticDomains().draw(samples_per_cell, **dict.fromkeys(domains, classes))
    paths = [f"{index:04}" for index in range(len(samples.x))]
    return make_embedding_table(samples, path=paths, group=None)


def write_release_tree(root, domains, classes, subdirectory=""):
    """Write two tiny images per cell, in DOMAIN/`subdirectory`/CLASS."""
    rng = np.random.default_rng(0)
    colours = rng.integers(20, 235, (len(classes), 3))
    for domain in domains:
        for class_name, colour in zip(classes, colours, strict=True):
            directory = root / domain / subdirectory / class_name
            directory.mkdir(parents=True)
            for index in range(2):
                pixels = (colour + rng.integers(-9, 9, (2, 2, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(directory / f"{index}.png")
    return root


def get_labelled_cells(table):
    labelled = table.dropna(subset="label")
    return set(zip(labelled["domain"], labelled["label"], strict=True))
