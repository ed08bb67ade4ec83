"""The selections of images that a report shows. Each has a maximum size, so the page has one too.

A `table` holds predictions with the further columns `truth`, `true_domain` and `image`. Its index
is the sample's row in `features` and `probabilities`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftgraph.analysis.active_learning import select_samples_to_label
from shiftgraph.data.names import UNKNOWN
from shiftgraph.report.image_cards import CardFactory, ImageCard
from shiftgraph.utils.formatting import format_count, format_list

_MAX_CLASS_PAIRS = 6
_MAX_IMAGES_PER_PAIR = 8
_MAX_CLUSTERS = 12
_MAX_IMAGES_PER_CLUSTER = 16
_MAX_LABEL_ISSUES = 16
_MAX_LISTED_DOMAINS = 3
_LOW_CONFIDENCE = 0.7


@dataclass(frozen=True)
class Gallery:
    title: str
    subtitle: str
    cards: list[ImageCard]


def build_error_galleries(errors: pd.DataFrame, factory: CardFactory) -> list[Gallery]:
    """Show the most frequent pairs of true and predicted class, by their most confident images."""
    errors = errors.sort_values("confidence", ascending=False, kind="stable")
    return _build_pair_galleries(errors, ["truth", "label"], "{} predicted as {}", factory)


def build_low_confidence_galleries(
    table: pd.DataFrame, probabilities: np.ndarray, classes: Sequence[str], factory: CardFactory
) -> list[Gallery]:
    """Show the most frequent pairs of top and runner-up class among the unconfident predictions."""
    table = table[(table["confidence"] < _LOW_CONFIDENCE) & (table["label"] != UNKNOWN)]
    class_names = np.array(classes, object)
    is_other_class = table["label"].to_numpy()[:, None] != class_names
    runner_up_indices = (probabilities[table.index] * is_other_class).argmax(axis=1)
    table = table.assign(runner_up=class_names[runner_up_indices])
    return _build_pair_galleries(table, ["label", "runner_up"], "{}, but perhaps {}", factory)


def build_label_issue_cards(issues: pd.DataFrame, factory: CardFactory) -> list[ImageCard]:
    """Show the first of `issues`, which also has the column `suggested`."""
    issues = issues[:_MAX_LABEL_ISSUES]
    captions = "labelled " + issues["truth"], "looks like " + issues["suggested"]
    return factory.create_cards(issues, *captions)


def build_active_learning_cards(
    table: pd.DataFrame,
    features: np.ndarray,
    observed_cells: Collection[tuple[str, str]],
    factory: CardFactory,
) -> list[ImageCard]:
    """Show the unlabelled images of known classes whose labels would be most informative."""
    candidates = table[table["truth"].isna() & (table["label"] != UNKNOWN)]
    candidates = candidates.assign(domain=candidates["true_domain"])
    indices = select_samples_to_label(candidates, features[candidates.index], observed_cells)
    selected = candidates.iloc[indices].sort_values(["domain", "closest"])
    return factory.create_cards(selected, selected["closest"] + "?", selected["domain"])


def build_cluster_galleries(
    table: pd.DataFrame, features: np.ndarray, factory: CardFactory
) -> list[Gallery]:
    """Show the largest clusters of `unknown` images, by each site's most central images."""
    clusters = sorted(table.groupby("cluster"), key=lambda cluster: -len(cluster[1]))
    galleries = []
    for cluster_number, members in clusters[:_MAX_CLUSTERS]:
        offsets = features[members.index] - features[members.index].mean(axis=0)
        distances = pd.Series(np.linalg.norm(offsets, axis=1), members.index)
        quantiles = distances.groupby(members["true_domain"]).rank(pct=True)
        central = members.loc[quantiles.nsmallest(_MAX_IMAGES_PER_CLUSTER).index]
        cards = factory.create_cards(central, central["true_domain"])
        galleries.append(Gallery(f"Cluster {cluster_number}", _describe_size(members), cards))
    return galleries


def _build_pair_galleries(
    table: pd.DataFrame, columns: list[str], title_format: str, factory: CardFactory
) -> list[Gallery]:
    pairs = sorted(table.groupby(columns), key=lambda pair: -len(pair[1]))
    return [
        Gallery(
            title_format.format(*class_names),
            _describe_size(members),
            factory.create_cards(members[:_MAX_IMAGES_PER_PAIR], members["true_domain"]),
        )
        for class_names, members in pairs[:_MAX_CLASS_PAIRS]
    ]


def _describe_size(table: pd.DataFrame) -> str:
    domains = format_list(table["true_domain"].value_counts().index, _MAX_LISTED_DOMAINS)
    return f"{format_count(len(table), 'image')} at {domains}"
