"""Synthetic images and embeddings shared by the tests."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from shiftgraph.defaults import METHODS
from shiftgraph.methods.registry import create_method

COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "yellow": (220, 220, 30),
}
FROZEN_ENCODER_METHODS = [name for name in METHODS if name != "mixstyle"]


def make_image(colour, rng, size=(24, 20)):
    """Return a noisy image of one of `COLOURS`. `size` is (width, height)."""
    width, height = size
    pixels = rng.normal(COLOURS[colour] + rng.normal(0, 6, 3), 15, (height, width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_image_tree(root, classes_by_domain, rng, samples_per_cell=8):
    """Write root/DOMAIN/CLASS/N.png. A class that is not a colour cycles red, green and blue."""
    for domain, class_names in classes_by_domain.items():
        for class_name in class_names:
            directory = root / domain / class_name
            directory.mkdir(parents=True)
            for index in range(samples_per_cell):
                colour = class_name if class_name in COLOURS else list(COLOURS)[index % 3]
                make_image(colour, rng).save(directory / f"{index}.png")
    return root


def create_empty_files(root, *relative_paths):
    for relative_path in relative_paths:
        (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (root / relative_path).write_bytes(b"")
    return root


@dataclass
class SyntheticSamples:
    """Features, labels and domains. Unpacks as the three arguments of `Method.fit`."""

    x: np.ndarray
    y: np.ndarray
    domain: np.ndarray

    def __getitem__(self, index):
        return SyntheticSamples(self.x[index], self.y[index], self.domain[index])

    def __add__(self, other):
        return SyntheticSamples(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def __iter__(self):
        return iter((self.x, self.y, self.domain))

    def without_labels(self):
        return SyntheticSamples(self.x, np.full(len(self.y), None), self.domain)


class SyntheticDomains:
    """Generates features as class effect + domain effect + Gaussian noise.

    The classes are "A" to "H", and the domains "a" to "d". `effects` holds the vector of each.
    """

    def __init__(self, feature_count=48, shift=1.0, noise=0.8, seed=0):
        self.rng = np.random.default_rng(seed)
        self.noise = noise
        self.effects = {name: self.rng.normal(size=feature_count) for name in "ABCDEFGH"}
        self.effects |= {name: shift * self.rng.normal(size=feature_count) for name in "abcd"}

    def draw(self, samples_per_cell=20, **classes_by_domain):
        """Sample the given cells. `draw(a="AB", b="A")` samples aA, aB and bA."""
        cells = [(domain, name) for domain, names in classes_by_domain.items() for name in names]
        cells *= samples_per_cell
        means = np.array([self.effects[domain] + self.effects[name] for domain, name in cells])
        domains, labels = np.array(cells, dtype=object).T
        features = means + self.rng.normal(0, self.noise, means.shape)
        return SyntheticSamples(features, labels, domains)


def make_embedding_table(samples, **extra_columns):
    return pd.DataFrame(
        {"embedding": list(samples.x), "label": samples.y, "domain": samples.domain} | extra_columns
    )


def make_fast_method(name, **settings):
    """Return the method called `name`, with few enough training steps for a test."""
    fast = {"steps": 8, "width": 8, "episodes": 3, "warm_up": 3, "refresh": 4, "batch_size": 8}
    supported = create_method(name).get_params()
    return create_method(name, {key: fast[key] for key in fast if key in supported} | settings)


def count_cached_embeddings(cache_directory):
    """Return the number of embeddings in a cache, which is 0 if it does not exist yet."""
    try:
        with closing(sqlite3.connect(next(cache_directory.glob("*.sqlite")))) as database:
            return database.execute("SELECT count(*) FROM embeddings").fetchone()[0]
    except (StopIteration, sqlite3.Error):
        return 0
