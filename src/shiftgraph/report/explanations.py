"""Heat maps and similar training images for a few of a report's predictions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.imaging.loading import get_image_sources
from shiftgraph.model.explanation import ExamplePaths, Explanation
from shiftgraph.model.model import Model
from shiftgraph.report.image_cards import CardFactory, ImageCard

_MAX_EXPLANATIONS = 8  # Each costs at least one pass of the encoder.
_MAX_PER_CATEGORY = 3  # Of errors, and of `unknown` predictions.
_MAX_NEIGHBOURS = 4


@dataclass(frozen=True)
class ExplanationRow:
    """`image_cards` are the image without and with its heat map."""

    predicted_label: str
    true_label: str | None
    image_cards: list[ImageCard]
    neighbour_cards: list[ImageCard]


def build_explanation_rows(
    model: Model,
    samples: EmbeddedSamples,
    table: pd.DataFrame,
    factory: CardFactory,
    example_paths: ExamplePaths,
) -> list[ExplanationRow]:
    """Explain some errors, some `unknown` predictions, and other predictions of each class.

    Args:
        model: The model that made the predictions.
        samples: All samples of the report.
        table: The candidates, as in `galleries`, with the further column `is_error`.
        factory: Creates the thumbnails. If it creates none, nothing is explained.
        example_paths: The files of the training images, where they are known.
    """
    if model.encoder is None or not factory.include_thumbnails or table.empty:
        return []
    selected = _select_samples(table)
    selected_samples = replace(samples[selected.index], domain=selected["domain"].to_numpy(object))
    explanations = model.explain_samples(selected_samples, example_paths=example_paths)
    original_cards = factory.create_cards(selected, "at " + selected["true_domain"])
    rows = []
    for explanation, card, source, true_label in zip(
        explanations, original_cards, get_image_sources(selected), selected["truth"], strict=True
    ):
        if explanation.heatmap is not None:
            overlay_url = factory.encode_thumbnail(source, explanation.heatmap)
            overlay_card = replace(
                card, captions=[describe_heatmap(explanation)], image_url=overlay_url
            )
            neighbour_cards = create_neighbour_cards(explanation.neighbours, factory)
            rows.append(
                ExplanationRow(
                    str(explanation.label), true_label, [card, overlay_card], neighbour_cards
                )
            )
    return rows


def _select_samples(table: pd.DataFrame) -> pd.DataFrame:
    """Select at random, so that the heat maps are representative, from each label in turn."""
    shuffled = table.iloc[np.random.default_rng(0).permutation(len(table))]
    table = shuffled.iloc[np.argsort(shuffled.groupby("label").cumcount(), kind="stable")]
    is_error, is_unknown = table["is_error"], table["label"] == UNKNOWN
    by_priority = pd.concat(
        [
            table[is_error][:_MAX_PER_CATEGORY],
            table[is_unknown & ~is_error][:_MAX_PER_CATEGORY],
            table[~is_unknown & ~is_error][:_MAX_EXPLANATIONS],
            table[:_MAX_EXPLANATIONS],
        ]
    )
    return by_priority[~by_priority.index.duplicated()][:_MAX_EXPLANATIONS]


def describe_heatmap(explanation: Explanation) -> str:
    is_anomaly_map = explanation.heatmap_kind == "anomaly"
    return "what is unusual" if is_anomaly_map else f"evidence for {explanation.closest}"


def create_neighbour_cards(neighbours: pd.DataFrame, factory: CardFactory) -> list[ImageCard]:
    return [
        ImageCard(
            path=neighbour.path or "",
            name="",
            captions=[
                f"{neighbour.label} at {neighbour.domain}",
                f"similarity {neighbour.similarity:.2f}",
            ],
            image_url=factory.encode_thumbnail(neighbour.path),
        )
        for neighbour in neighbours[:_MAX_NEIGHBOURS].itertuples()
    ]
