"""Renaming and merging of the classes and domains of a training state."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state.duplicates import deduplicate, find_distinct_records
from shiftgraph.methods.training_state.hashing import NO_HASH
from shiftgraph.methods.training_state.state import TrainingState
from shiftgraph.methods.training_state.statistics import SufficientStatistics
from shiftgraph.methods.training_state.vocabulary import build_vocabulary
from shiftgraph.utils.formatting import format_count


def rename_classes_and_domains(
    state: TrainingState, class_names: Mapping[str, str], domain_names: Mapping[str, str]
) -> TrainingState:
    """Return the state of the same samples under new names. Equal new names are merged.

    Args:
        state: The current state.
        class_names, domain_names: Old name -> new name. They apply simultaneously.

    Raises:
        ShiftgraphError: If a merge would count an image twice.
    """
    state.legacy.validate_renaming()
    classes = _rename(state.index.classes, class_names)
    domains = _rename(state.index.domains, domain_names)
    index = replace(state.index, classes=classes, domains=domains)
    index = index.reindex(build_vocabulary(classes), build_vocabulary(domains))
    is_aggregated = index.has_class & ~index.is_stored
    if duplicate_count := int((is_aggregated & ~find_distinct_records(index)).sum()):
        raise ShiftgraphError(
            f"The merge would count {format_count(duplicate_count, 'image')} twice, which the "
            "model has only as sufficient statistics. Fit it again with the new names."
        )

    # A merged domain allows every class that one of its parts allowed.
    allowed_classes: dict[str, set[str]] = {}
    for domain, is_allowed in zip(domains, state.allowed_classes, strict=True):
        allowed_classes.setdefault(domain, set()).update(classes[is_allowed])
    is_declared = np.array([domain in state.domain_classes for domain in state.domains], bool)
    undeclared_domains = set(domains[~is_declared])
    return TrainingState(
        index=deduplicate(index),
        embeddings=state.embeddings,
        aggregated=_rename_statistics(state.aggregated, class_names, domain_names),
        shared=_rename_statistics(state.shared, class_names, domain_names),
        domain_classes={
            domain: allowed
            for domain, allowed in allowed_classes.items()
            if domain not in undeclared_domains
        },
        former_domain_names=_update_former_names(state, domain_names),
        limits=state.limits,
        legacy=state.legacy,
    ).enforce_size_limits()


def _update_former_names(
    state: TrainingState, domain_names: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return each new domain's earlier names, of those under which it may have hashed a group."""
    grouped_domains = set(state.index[state.index.group_hashes != NO_HASH].get_domain_names())
    former_names: dict[str, set[str]] = {}
    for domain in grouped_domains:
        new_name = domain_names.get(domain, domain)
        names = {domain, *state.former_domain_names.get(domain, ())} - {new_name}
        former_names.setdefault(new_name, set()).update(names)
    return {domain: sorted(names) for domain, names in sorted(former_names.items()) if names}


def _rename(names: np.ndarray, new_names: Mapping[str, str]) -> np.ndarray:
    return to_object_array([new_names.get(name, name) for name in names])


def _rename_statistics(
    statistics_by_domain: Mapping[str, SufficientStatistics],
    class_names: Mapping[str, str],
    domain_names: Mapping[str, str],
) -> dict[str, SufficientStatistics]:
    renamed: dict[str, SufficientStatistics] = {}
    for old_domain, statistics in statistics_by_domain.items():
        domain = domain_names.get(old_domain, old_domain)
        statistics = statistics.merge_classes(_rename(statistics.labels, class_names))
        renamed[domain] = renamed[domain].pool(statistics) if domain in renamed else statistics
    return renamed
