"""`doubtful_labels`: labelled images, ranked by the probability that the label is wrong."""

from typing import Unpack

import pandas as pd

from shiftgraph.analysis.label_issues import find_label_issues
from shiftgraph.data.embeddings import get_encoder_id
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.errors import ShiftgraphError
from shiftgraph.model.embedding import (
    EncoderLike,
    embed_samples,
    resolve_table_encoder,
    warn_unreadable,
)


def doubtful_labels(
    data: Data,
    *,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> pd.DataFrame:
    """Rank the labelled images, with the label that is most probably wrong first.

    An image whose class occurs in no other group cannot be scored, and is omitted.

    Args:
        data, encoder, image_size, domain, folders, device, options: As for `fit`.

    Returns:
        `path`, `domain`, `label`, `suggested` (the most probable other class) and `chance` (the
        estimated probability that the label is wrong). The index is each image's row in `data`,
        counted from 0.

    Raises:
        ShiftgraphError: If the labels name fewer than two classes.
    """
    table = load_training_samples(data, domain=domain, folders=folders, **options)
    table = table[table["label"].notna()]
    if table["label"].nunique() < 2:
        raise ShiftgraphError(
            "Finding wrong labels needs images of at least two classes. Put them in SITE/CLASS "
            'directories, or name a table\'s column with `columns={"label": "HEADER"}`.'
        )
    resolved_encoder = resolve_table_encoder(table, encoder, image_size, device)
    samples = embed_samples(table, resolved_encoder, get_encoder_id(table))
    warn_unreadable(samples)
    issues = find_label_issues(samples)
    ranked = table.iloc[issues["row"]]
    result = ranked[["path", "domain", "label"]].set_axis(ranked["source_row"].to_numpy(int))
    return result.assign(
        suggested=issues["suggested"].to_numpy(), chance=issues["chance"].to_numpy()
    )
