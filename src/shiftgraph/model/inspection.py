"""`inspect`: a summary of a data set, a saved model or a .site file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from shiftgraph.data.inspection import UNLABELLED_ROW, DataSummary, inspect_data
from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import SITE_SUFFIX, Data

if TYPE_CHECKING:
    from shiftgraph.model.model import Model
    from shiftgraph.model.site_statistics import SiteStatistics


@dataclass
class ModelInspection:
    """What a saved model holds.

    Attributes:
        model: The model itself.
        counts: Its training images, with a row for each label and a column for each site.
        embeddings: Site -> the number of images whose embeddings it stores.
        hashed: The number of images that it can recognise by a hash.
        shared: The sites that it knows from a .site file.
    """

    model: "Model"
    counts: pd.DataFrame
    embeddings: dict[str, int]
    hashed: int
    shared: list[str]


def inspect(
    data: Data,
    *,
    domain: str | None = None,
    folders: str | None = None,
    **options: Unpack[ReadOptions],
) -> "DataSummary | ModelInspection | SiteStatistics":
    """Summarise some data, a model directory or a .site file.

    Args:
        data: As for `fit`, or the path of a model or of a .site file.
        domain, folders, options: As for `fit`.

    Returns:
        For data, whose images are all opened: `.counts`, `.missing`, `.unreadable`, `.duplicates`
        and `.worries`. For a model: `.model`, `.counts`, `.embeddings`, `.hashed` and `.shared`.
        For a .site file, what `share` returns.
    """
    source = data[0] if isinstance(data, list) and len(data) == 1 else data
    if isinstance(source, str | os.PathLike):  # The imports below are slow, and data needs neither.
        path = Path(source).expanduser()
        if (path / "model.json").is_file() and any(path.glob("method-*.safetensors")):
            from shiftgraph.model.model import load

            return _inspect_model(load(path, device="cpu"))
        if path.suffix.lower() == SITE_SUFFIX and path.is_file():
            from shiftgraph.model.site_statistics import read_site_file

            return read_site_file(path)
    return inspect_data(data, domain=domain, folders=folders, **options)


def _inspect_model(model: "Model") -> ModelInspection:
    state, index = model.training_state, model.training_state.index

    def count_by_domain(mask: np.ndarray) -> dict[str, int]:
        counts = np.bincount(index.domain_indices[mask], minlength=len(index.domains))
        return dict(zip(index.domains, counts.tolist(), strict=True))

    counts = pd.DataFrame(state.counts).sort_index().reindex(columns=model.domains)
    if not index.is_labelled.all():
        counts.loc[UNLABELLED_ROW] = count_by_domain(~index.is_labelled)
    return ModelInspection(
        model=model,
        counts=counts.fillna(0).astype(int),
        embeddings=count_by_domain(index.is_stored),
        hashed=len(index) + state.legacy.sample_count,
        shared=sorted(state.shared),
    )
