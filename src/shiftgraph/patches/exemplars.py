"""The patches that a model stores: a coreset of each of a bounded number of labelled images.

An image's coreset depends on that image alone, so deleting it leaves nothing of the image. Its
label, domain and group are those of its record in the training state.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state import SampleIndex, TrainingState
from shiftgraph.methods.training_state.hashing import NO_HASH
from shiftgraph.patches.settings import PatchSettings
from shiftgraph.patches.tokens import find_samples_with_images, map_tokens


class Coreset(NamedTuple):
    """What is stored of one image. The positions of its tokens are not."""

    tokens: np.ndarray  # float16 (patches_per_image, n_features)
    grid_shape: tuple[int, ...]  # (grid_height, grid_width)


class PatchExemplars(NamedTuple):
    """Labelled records in a canonical order, and their coresets by embedding hash."""

    records: SampleIndex
    coresets: dict[int, Coreset]


def select_coreset(token_grid: np.ndarray, size: int) -> Coreset:
    """Return `size` tokens by greedy k-centre selection, as PatchCore does (Roth et al. 2022).

    It starts from the most central token. With too few tokens, some are repeated.
    """
    tokens = token_grid.reshape(-1, token_grid.shape[-1])
    squared_norms = np.vecdot(tokens, tokens)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * tokens @ tokens.T
    indices = [int(squared_distances.sum(axis=1).argmin())]
    distances_to_coreset = squared_distances[indices[0]]
    while len(indices) < size:
        indices.append(int(distances_to_coreset.argmax()))
        distances_to_coreset = np.minimum(distances_to_coreset, squared_distances[indices[-1]])
    return Coreset(tokens[indices].astype(np.float16), token_grid.shape[:2])


def collect_exemplars(
    state: TrainingState,
    normal_class: str,
    settings: PatchSettings,
    stored: Mapping[int, Coreset],
    samples: EmbeddedSamples | None,
    encoder: Encoder,
) -> PatchExemplars:
    """Return the exemplars of `state`, from the `stored` coresets and the images of `samples`.

    Within the limits of `settings`, the records with the lowest sort keys are chosen, so the
    result does not depend on the order in which images arrive.

    Raises:
        ShiftgraphError: An image can no longer be read.
    """
    records = state.index[state.index.is_labelled]
    sample_indices = _find_sample_indices(state, records, samples)
    is_stored = pd.Index(records.embedding_hashes).isin(list(stored))
    order = np.lexsort((records.label_indices, records.domain_indices, records.sort_keys))
    order = order[(is_stored | (sample_indices >= 0))[order]]

    # The normal images compete within each domain, and the others within each label.
    labels = records[order].get_label_names()
    is_normal = labels == normal_class
    quotas = pd.DataFrame(
        {"label": labels, "domain": np.where(is_normal, records.domain_indices[order], -1)}
    )
    ranks = quotas.groupby(["label", "domain"]).cumcount().to_numpy()
    limits = np.where(
        is_normal, settings.normal_images_per_domain, settings.defect_images_per_class
    )
    selected = order[ranks < limits]

    coresets = dict(stored)
    if len(new := selected[~is_stored[selected]]):
        assert samples is not None
        results = map_tokens(
            lambda _, tokens: select_coreset(tokens, settings.patches_per_image),
            samples,
            sample_indices[new],
            encoder,
            settings,
        )
        for record_index, result in zip(new, results, strict=True):
            if isinstance(result, str):
                path = samples.path[sample_indices[record_index]]
                raise ShiftgraphError(f"{path} changed while it was being read: {result}.")
            coresets[int(records.embedding_hashes[record_index])] = result
    keys = records.embedding_hashes[selected].tolist()
    return PatchExemplars(records[selected], {key: coresets[key] for key in keys})


def _find_sample_indices(
    state: TrainingState, records: SampleIndex, samples: EmbeddedSamples | None
) -> np.ndarray:
    """Return for each record the index of a sample that has its image, or -1."""
    sample_indices = np.full(len(records), -1)
    if samples is None:
        return sample_indices
    with_images = np.flatnonzero(find_samples_with_images(samples))
    incoming = state.index_samples(samples[with_images])
    for field in ("embedding_hashes", "file_hashes"):
        index_by_hash = dict(zip(getattr(incoming, field).tolist(), with_images, strict=True))
        index_by_hash.pop(NO_HASH, None)
        matches = [index_by_hash.get(value, -1) for value in getattr(records, field).tolist()]
        sample_indices = np.maximum(sample_indices, np.array(matches, np.int64))
    return sample_indices
