"""Domains that are known by the statistics of a .site file, whose samples must count only once."""

from dataclasses import replace

import numpy as np

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state.membership import (
    find_probable_members,
    has_same_cells,
    has_same_samples,
    is_membership_conclusive,
    is_new_batch,
    is_superset,
    may_contain,
)
from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.methods.training_state.state import TrainingState
from shiftgraph.methods.training_state.statistics import SufficientStatistics


def add_shared_statistics(
    state: TrainingState, domain: str, statistics: SufficientStatistics
) -> TrainingState:
    """Return `state` with a .site file's statistics, in place of any earlier ones of `domain`.

    If `state` already has the file's images, it is returned unchanged.

    Raises:
        ShiftgraphError: If some of the file's images might then count twice.
    """
    for other_domain, other_statistics in state.shared.items():
        if other_domain != domain and has_same_cells(other_statistics, statistics):
            raise ShiftgraphError(
                f"The statistics of '{domain}' and of '{other_domain}' are of the same images, "
                "which would count twice. Give only one of the two files."
            )
    has_images = (state.index.has_class & state.index.is_at_domain(domain)).any()
    if not has_images and domain not in state.legacy.counts:
        return replace(state, shared={**state.shared, domain: statistics}).compact()
    if domain in state.shared:  # images that were added beside one file may be in any other
        is_counted = has_same_samples(state.shared[domain], statistics)
    else:
        is_counted = is_superset(state.compute_statistics(domain), statistics)
    if not is_counted:
        raise ShiftgraphError(
            f"The model has labelled images of '{domain}', and cannot tell which of them are also "
            "in its .site file. Adapt it with the site's images, or first remove the site with "
            f"`model.forget(domain={domain!r})`."
        )
    return state


def remove_superseded_statistics(
    state: TrainingState, added: SampleIndex, features: np.ndarray
) -> tuple[TrainingState, list[str], list[str]]:
    """Drop the shared statistics of each domain whose images have all just been added.

    Args:
        state: After the addition.
        added: The new records, with `embedding_indices` that refer to `features`.
        features: Shape (n_rows, n_features).

    Returns:
        The new state, the domains whose statistics were dropped, and the domains whose added
        images are new by `is_new_batch` alone, so that a few may count twice.

    Raises:
        ShiftgraphError: If some added images might also be in statistics that remain.
    """
    if not state.shared:
        return state, [], []
    superseded, possibly_overlapping = [], []
    for domain, records in added[added.has_class].split_by_domain().items():
        if domain not in state.shared:
            _validate_not_shared_under_other_name(state, domain)
            continue
        statistics, added_features = state.shared[domain], features[records.embedding_indices]
        added_statistics = SufficientStatistics.from_samples(
            added_features, records.get_label_names()
        )
        if has_same_cells(statistics, added_statistics) or is_superset(
            state.compute_statistics(domain), statistics
        ):
            superseded.append(domain)
            continue
        possible_members = added_features[may_contain(statistics, added_features)]
        if not len(possible_members):
            continue
        if not is_new_batch(statistics, possible_members):
            raise ShiftgraphError(
                f"The model knows '{domain}' from a .site file, and cannot tell which of these "
                "images are already in it. First adapt with exactly the images and labels that "
                "the file was made of, and then with the new ones. Or remove the file's part "
                f"with `model.forget(domain={domain!r})`, and adapt with all the site's images."
            )
        possibly_overlapping.append(domain)
    shared = {
        domain: statistics
        for domain, statistics in state.shared.items()
        if domain not in superseded
    }
    return replace(state, shared=shared), superseded, possibly_overlapping


def find_shared_samples(state: TrainingState, samples: EmbeddedSamples) -> np.ndarray:
    """Return the mask of `samples` that are detectably in a .site file's statistics.

    A large file hides its individual samples, so there they are found only if `samples` holds all
    of them, at the file's domain or at none.
    """
    mask = np.zeros(len(samples), bool)
    for domain, statistics in state.shared.items():
        if is_membership_conclusive(statistics):
            mask |= may_contain(statistics, samples.x)
            continue
        mask |= find_probable_members(statistics, samples.x)
        at_domain = np.array([name in (domain, None) for name in samples.domain], bool)
        has_class = np.array([name in statistics.class_counts for name in samples.label], bool)
        candidates = samples[at_domain & has_class]
        if is_superset(
            SufficientStatistics.from_samples(candidates.x, candidates.label), statistics
        ):
            mask[at_domain & has_class] |= may_contain(statistics, candidates.x)
    return mask


def _validate_not_shared_under_other_name(state: TrainingState, domain: str) -> None:
    counts = state.counts[domain].items()
    for other_domain, statistics in state.shared.items():
        has_same_counts = statistics.class_counts.items() <= counts
        if has_same_counts and has_same_cells(statistics, state.compute_statistics(domain)):
            raise ShiftgraphError(
                f"The images given for '{domain}' are those that the model knows as the site "
                f"'{other_domain}', and would count twice. Pass `domain={other_domain!r}`."
            )
