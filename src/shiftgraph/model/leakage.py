"""Finds the test samples that leak from training, and so would bias an evaluation upwards."""

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.groups import qualify_group
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.methods.training_state.shared import find_shared_samples
from shiftgraph.model.inference import InferenceModel


def exclude_leaked_samples(
    model: InferenceModel, samples: EmbeddedSamples, groups_per_site: bool
) -> tuple[np.ndarray, dict[str, int]]:
    """Select the samples that can be scored: labelled, readable and independent of training.

    Returns:
        A mask of those samples, and the number of labelled samples excluded for each reason.
    """
    method, state = model.method, model.method.training_state_
    samples.validate_feature_count(method.n_features_in_, model.encoder_id)
    is_scorable = samples.labelled & samples.readable
    is_shared = np.zeros(len(samples), bool)
    if state.shared and is_scorable.any():
        # Before any exclusion, because a large .site file is recognised only by all its samples.
        is_shared[is_scorable] = find_shared_samples(state, samples[is_scorable])
    exclusion_counts = {}

    def exclude(reason: str, is_leaked: np.ndarray) -> None:
        exclusion_counts[reason] = int((is_scorable & is_leaked).sum())
        is_scorable[is_leaked] = False

    exclude("labelled_in_training", state.is_labelled_sample(samples))
    if state.shared:
        exclude("in_site_file", is_shared)
    exclude("same_group_as_training", is_in_training_group(state, samples, groups_per_site))
    is_near_duplicate = np.zeros(len(samples), bool)
    # Groups already identify bursts. The relaxed criteria would also match separate events under
    # a fixed camera, whose small subjects are the hardest, and so overstate the accuracy.
    has_comparable_group = pd.notna(samples.group) & _has_mostly_named_groups(state)
    for strict in (True, False):
        if (mask := is_scorable & (has_comparable_group == strict)).any():
            remaining = samples[mask]
            is_near_duplicate[mask] = method.find_near_duplicates(
                remaining.x, remaining.label, strict=strict
            )
    exclude("near_duplicate_of_training", is_near_duplicate)
    exclusion_counts["unreadable"] = int((samples.labelled & ~samples.readable).sum())
    return is_scorable, exclusion_counts


def is_in_training_group(
    state: TrainingState, samples: EmbeddedSamples, groups_per_site: bool
) -> np.ndarray:
    """Return which samples belong to a group that was labelled in training.

    With `groups_per_site`, a group matches only within its domain. If the domain of the sample or
    of the training group is not known, they are assumed to match.
    """
    matches_name = state.is_labelled_group(samples.group)
    has_domain = pd.notna(samples.domain)

    # Searching every domain is slow, so do it only where the result is used.
    needs_search = pd.notna(samples.group) & (~has_domain | (matches_name & groups_per_site))
    matches_any_domain = np.zeros(len(samples), bool)
    matches_any_domain[needs_search] = _has_group_in_any_domain(state, samples.group[needs_search])

    matches_own_domain = np.where(
        has_domain, _has_group_in_domain(state, samples.domain, samples.group), matches_any_domain
    )
    if not groups_per_site:
        return matches_name | matches_own_domain
    # A model migrated from format 1 stores its groups without their domains.
    matches_group_without_domain = matches_name & ~matches_any_domain
    is_training_domain = pd.Index(samples.domain, dtype=object).isin(state.counts)
    return matches_own_domain | (matches_group_without_domain & (is_training_domain | ~has_domain))


def has_cross_domain_group_match(state: TrainingState, samples: EmbeddedSamples) -> bool:
    """Return whether some sample's group name occurs in training, but only in other domains."""
    matches_anywhere = is_in_training_group(state, samples, groups_per_site=False)
    matches_own_domain = is_in_training_group(state, samples, groups_per_site=True)
    return bool((matches_anywhere & ~matches_own_domain).any())


def _has_mostly_named_groups(state: TrainingState) -> bool:
    records = state.index[state.index.has_class]
    return bool(2 * np.count_nonzero(records.has_named_group) > len(records))


def _has_group_in_any_domain(state: TrainingState, groups: np.ndarray) -> np.ndarray:
    group_indices, group_names = pd.factorize(groups)
    has_group = np.zeros(len(group_names), bool)
    for domain in state.counts if len(group_names) else ():
        domains = np.full(len(group_names), domain, object)
        has_group |= _has_group_in_domain(state, domains, group_names)
    return has_group[group_indices]


def _has_group_in_domain(
    state: TrainingState, domains: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    # A model fitted with `groups_per_site` stores its groups as DOMAIN/GROUP.
    qualified_groups = to_object_array(map(qualify_group, domains, groups))
    return state.is_labelled_group(groups, domains) | state.is_labelled_group(qualified_groups)
