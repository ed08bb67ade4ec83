"""Migration, in memory, of the models of format 1, which shiftgraph 0.2 and earlier saved."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shiftgraph.data.embeddings import CUSTOM_FEATURES
from shiftgraph.evaluation.cv_estimate import estimate_cv_accuracy
from shiftgraph.methods.prototype import PrototypeGraph
from shiftgraph.methods.training_state import SampleIndex, SufficientStatistics, TrainingState
from shiftgraph.methods.training_state.hashing import hash_names
from shiftgraph.methods.training_state.legacy import LegacyState, hash_examples
from shiftgraph.methods.training_state.serialization import Arrays, state_to_arrays
from shiftgraph.methods.training_state.statistics import factorise_scatter
from shiftgraph.utils.progress import logger

# Format 1 divided this many exemplars evenly among a domain's cells, with a minimum for each.
_EXEMPLARS_PER_DOMAIN = 2048
_MIN_EXEMPLARS_PER_CELL = 6
_NEAREST_MEAN_TEMPERATURE = 20.0  # a constant that format 1 did not save


def migrate_format_1(
    manifest: Mapping[str, Any], arrays: Arrays, legacy_hashes: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the manifest and the method's arrays in the current format.

    Args:
        manifest: The parsed model.json, in format 1.
        arrays: The part "method".
        legacy_hashes: The only array of the part "history".
    """
    manifest = {**manifest, "origin": manifest["origin"] or CUSTOM_FEATURES.to_dict()}
    if manifest["method"] == "prototype-graph":
        return _refit_default_method(manifest, arrays, legacy_hashes)

    legacy = LegacyState(is_migrated=True, hashes=legacy_hashes, counts=manifest["labelled"])
    state = replace(TrainingState.create_empty(0, manifest["salt"]), legacy=legacy)
    state_arrays = state_to_arrays(state, manifest["classes"], manifest["domains"])
    arrays = {**arrays, **{f"evidence.{key}": array for key, array in state_arrays.items()}}
    if "network.means" in arrays:
        arrays["network.temperature"] = np.array(_NEAREST_MEAN_TEMPERATURE, np.float32)
    return manifest, arrays


def _refit_default_method(
    manifest: dict[str, Any], arrays: Arrays, legacy_hashes: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Fit today's default method on the exemplars and statistics that format 1 saved."""
    is_fine_tuned = manifest["rehearsal"] is None
    features = arrays["summary.sample.x"]
    index = SampleIndex.build(
        features,
        arrays["summary.sample.y"],
        arrays["summary.sample.domain"],
        manifest["classes"],
        manifest["domains"],
        salt=manifest["salt"],
    )
    index = replace(
        index,
        fold_hashes=arrays["summary.sample.bucket"],
        seen_by_encoder=np.full(len(index), is_fine_tuned),
    )
    # The records replace the exemplars' hashes, and unlike those can be deleted.
    redundant_hashes = [
        hash_names(index.salt, "row", index.embedding_hashes.tolist()),
        hash_examples(index, "row", index.embedding_hashes),
    ]
    legacy = LegacyState(True, np.setdiff1d(legacy_hashes, np.concatenate(redundant_hashes)))
    state = replace(TrainingState.create_empty(features.shape[1], index.salt), legacy=legacy)
    if _has_full_cell(index):
        state = _add_unsampled_statistics(state, index, arrays)

    method = PrototypeGraph(**manifest["settings"])
    method = method.fit_from_state(state.add_samples(index, features))
    logger.warning(
        "This model was saved by shiftgraph 0.2 or earlier. It has been fitted again with the "
        "current method from what it holds, so some predictions may differ. To keep the result "
        "and load faster, run shiftgraph.load(DIRECTORY).save(DIRECTORY)."
    )
    cv_estimate = None if is_fine_tuned else estimate_cv_accuracy(method)
    method_arrays = {key: np.asarray(array) for key, array in method.get_state().items()}
    return manifest | {"rehearsal": cv_estimate}, method_arrays


def _has_full_cell(index: SampleIndex) -> bool:
    """Return whether a cell reached its limit. If none did, the statistics add only duplicates."""
    sizes = np.zeros((len(index.domains), len(index.classes)), np.int64)
    labelled = index[index.has_class]
    np.add.at(sizes, (labelled.domain_indices, labelled.label_indices), 1)
    limits = _EXEMPLARS_PER_DOMAIN // (sizes > 0).sum(axis=1, keepdims=True).clip(1)
    return bool((sizes >= limits.clip(_MIN_EXEMPLARS_PER_CELL)).any())


def _add_unsampled_statistics(
    state: TrainingState, index: SampleIndex, arrays: Arrays
) -> TrainingState:
    """Return `state` with the statistics of the labelled samples that are not exemplars."""
    # Format 1 pooled one scatter matrix over all domains, so each cell is a class of its own here.
    class_count, features = len(index.classes), arrays["summary.sample.x"]
    cell_ids = arrays["summary.cells.domain"] * class_count + arrays["summary.cells.label"]
    all_cells = SufficientStatistics(
        labels=cell_ids.astype(object),
        counts=arrays["summary.cells.count"].astype(np.int64),
        means=arrays["summary.cells.mean"],
        scatter_factor=factorise_scatter(arrays["summary.scatter"], features.shape[1]),
    )
    exemplar_cell_ids = (index.domain_indices * class_count + index.label_indices)[index.has_class]
    remainder = all_cells.subtract(features[index.has_class], exemplar_cell_ids.astype(object))
    if not len(remainder.labels):
        return state

    domain_indices, class_indices = np.divmod(remainder.labels.astype(np.int64), class_count)
    aggregated = {}
    for domain_index in np.unique(domain_indices):
        in_domain = domain_indices == domain_index
        aggregated[index.domains[domain_index]] = SufficientStatistics(
            labels=index.classes[class_indices[in_domain]],
            counts=remainder.counts[in_domain],
            means=remainder.means[in_domain],
            scatter_factor=remainder.scatter_factor[:0],
        )
    counts = {domain: statistics.class_counts for domain, statistics in aggregated.items()}
    legacy = replace(state.legacy, counts=counts, scatter_factor=remainder.scatter_factor)
    return replace(state, aggregated=aggregated, legacy=legacy)
