"""Scatter plots of the first two principal components, before and after the method's transform."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.preprocessing import minmax_scale, normalize

from shiftgraph.methods.base import Method
from shiftgraph.report.plots import COLOURS

_MIN_POINT_COUNT = 8
_MAX_POINT_COUNT = 700
_MIN_NORMALISED_FEATURE_COUNT = 9  # In fewer dimensions, a vector's length is informative.
_COORDINATE_RANGE = (12, 388)  # The SVG view box is 400 units wide.
_OTHER_COLOUR = "#b9c0c9"


@dataclass(frozen=True)
class PointSeries:
    """The points of one colour, as the zero-length segments of an SVG path."""

    name: str
    colour: str
    path: str


@dataclass(frozen=True)
class EmbeddingMap:
    coloured_by: str  # "site" or "class".
    before: list[PointSeries]
    after: list[PointSeries]


def build_embedding_maps(
    method: Method, features: np.ndarray, table: pd.DataFrame
) -> list[EmbeddingMap]:
    """Return a map by site and one by class, each only if it has several colours.

    Args:
        method: The fitted method.
        features: Shape (n_samples, n_features).
        table: The samples' predictions, with `truth`, `true_domain` and the `domain` that was used.
    """
    if len(features) < _MIN_POINT_COUNT:
        return []
    subset = np.random.default_rng(0).permutation(len(features))[:_MAX_POINT_COUNT]
    features, table = features[subset], table.iloc[subset]
    before = _project_to_plane(features)
    after = _project_to_plane(method.transform(features, table["domain"]))
    colourings = {"site": table["true_domain"], "class": table["truth"].fillna(table["label"])}
    return [
        EmbeddingMap(
            coloured_by, _split_into_series(before, names), _split_into_series(after, names)
        )
        for coloured_by, names in colourings.items()
        if names.nunique() > 1
    ]


def _project_to_plane(features: np.ndarray) -> np.ndarray:
    """Return integer SVG coordinates, shape (n_samples, 2)."""
    centred = features - features.mean(axis=0)
    if features.shape[1] >= _MIN_NORMALISED_FEATURE_COUNT:
        centred = normalize(centred)
    # The Gram matrix's eigenvectors are the principal component scores, up to scale.
    _, eigenvectors = np.linalg.eigh(centred @ centred.T)
    return minmax_scale(eigenvectors[:, -2:], _COORDINATE_RANGE).round().astype(int)


def _split_into_series(coordinates: np.ndarray, names: pd.Series) -> list[PointSeries]:
    """Give each of the most frequent names a colour. The others come first, to lie underneath."""

    def build_series(name: str, colour: str, mask: pd.Series) -> PointSeries:
        return PointSeries(name, colour, "".join(f"M{x} {y}h0" for x, y in coordinates[mask]))

    frequent_names = names.value_counts().index[: len(COLOURS)]
    is_other = ~names.isin(frequent_names)
    series = [build_series("others", _OTHER_COLOUR, is_other)] if is_other.any() else []
    return series + [
        build_series(name, colour, names == name)
        for name, colour in zip(frequent_names, COLOURS, strict=False)
    ]
