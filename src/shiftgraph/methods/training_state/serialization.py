"""The saved form of a training state: named arrays in which classes and domains are indices.

salt                           UTF-8 bytes
x                              the exemplars' embeddings
site, label, key, file, ...    the sample index: see `_INDEX_KEYS`
bucket                         the fold hash h, or -1 - h if the encoder saw the sample
rest.DOMAIN.*                  aggregated statistics: label, count, mean and root
shared.DOMAIN.*                the same, from a .site file
domain_classes                 (domain, class) pairs that the user declared, from format 3
former_domain_names            UTF-8 JSON, from format 3, only if a domain was renamed
limits.*                       `ExemplarLimits`, from format 3
older.*                        the remainder of a format-1 model: hashes, counts and root
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.names import UNKNOWN
from shiftgraph.methods.training_state.exemplars import ExemplarLimits
from shiftgraph.methods.training_state.legacy import LegacyState
from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.methods.training_state.state import TrainingState
from shiftgraph.methods.training_state.statistics import SufficientStatistics
from shiftgraph.methods.training_state.vocabulary import encode_labels

Arrays = Mapping[str, np.ndarray]

_INDEX_KEYS = {
    "domain_indices": "site",
    "label_indices": "label",
    "embedding_hashes": "key",
    "file_hashes": "file",
    "group_hashes": "group",
    "embedding_indices": "slot",
    "sort_keys": "sort_key",  # from format 3
    "has_generated_group": "generated_group",  # from format 3
}
_LIMIT_KEYS = {
    "labelled_per_domain": "limits.labelled_per_domain",
    "unlabelled_per_domain": "limits.unlabelled_per_domain",
    "min_per_cell": "limits.min_per_cell",
    "group_chunk_size": "limits.group_chunk_size",
}
_STATISTICS_PREFIXES = {"aggregated": "rest", "shared": "shared"}


def state_to_arrays(
    state: TrainingState, classes: Sequence[Any] | np.ndarray, domains: Sequence[str] | np.ndarray
) -> dict[str, np.ndarray]:
    """Return the saved form of `state`, with indices into `classes` and `domains`."""
    index = state.index.reindex(to_object_array(list(classes)), to_object_array(list(domains)))
    domain_indices = {domain: position for position, domain in enumerate(domains)}
    label_indices = {label: position for position, label in enumerate([*classes, UNKNOWN])}
    declared_cells = sorted(
        (domain_indices[domain], label_indices[label])
        for domain, labels in state.domain_classes.items()
        for label in labels
    )
    arrays = {
        "salt": _encode_text(index.salt),
        "x": state.embeddings,
        **{key: getattr(index, attribute) for attribute, key in _INDEX_KEYS.items()},
        "bucket": np.where(index.seen_by_encoder, -1 - index.fold_hashes, index.fold_hashes),
        "domain_classes": np.array(declared_cells, np.int64).reshape(-1, 2),
        **{
            key: np.array(getattr(state.limits, name), np.int64)
            for name, key in _LIMIT_KEYS.items()
        },
    }
    for attribute, prefix in _STATISTICS_PREFIXES.items():
        for domain, statistics in getattr(state, attribute).items():
            key = f"{prefix}.{domain_indices[domain]}"
            arrays[f"{key}.label"] = encode_labels(statistics.labels, classes)
            arrays[f"{key}.count"] = statistics.counts.astype(np.float32)
            arrays[f"{key}.mean"] = statistics.means
            arrays[f"{key}.root"] = statistics.scatter_factor
    if state.former_domain_names:
        arrays["former_domain_names"] = _encode_text(json.dumps(state.former_domain_names))
    if state.legacy.is_migrated:
        legacy_counts = [
            (domain_indices[domain], label_indices[label], count)
            for domain, counts in state.legacy.counts.items()
            for label, count in counts.items()
        ]
        arrays["older.hashes"] = state.legacy.hashes
        arrays["older.counts"] = np.array(legacy_counts, np.int64).reshape(-1, 3)
        arrays["older.root"] = state.legacy.scatter_factor
    return arrays


def state_from_arrays(
    arrays: Arrays, classes: Sequence[Any] | np.ndarray, domains: Sequence[str] | np.ndarray
) -> TrainingState:
    """Return the state that `state_to_arrays` saved, in format 2 or later.

    Raises:
        LookupError: If an array is absent, or refers to a class or domain that is.
    """
    class_names, domain_names = to_object_array(list(classes)), to_object_array(list(domains))
    defaults = {
        "sort_key": arrays["key"],  # by which format 2 selected its exemplars
        "generated_group": np.zeros(len(arrays["key"]), bool),
        "former_domain_names": _encode_text("{}"),
        "domain_classes": np.empty((0, 2), np.int64),
    }
    arrays = {**defaults, **arrays}
    seen_by_encoder = arrays["bucket"] < 0
    index = SampleIndex(
        classes=class_names,
        domains=domain_names,
        salt=arrays["salt"].tobytes().decode(),
        fold_hashes=np.where(seen_by_encoder, -1 - arrays["bucket"], arrays["bucket"]),
        seen_by_encoder=seen_by_encoder,
        **{attribute: arrays[key] for attribute, key in _INDEX_KEYS.items()},
    )
    if (index.label_indices >= len(classes)).any() or (index.domain_indices >= len(domains)).any():
        raise IndexError("the sample index refers to more classes or domains than are named")

    domain_classes: dict[str, set[str]] = {}
    for domain_index, class_index in arrays["domain_classes"]:
        domain_classes.setdefault(domain_names[domain_index], set()).add(class_names[class_index])
    return TrainingState(
        index=index,
        embeddings=arrays["x"],
        domain_classes=domain_classes,
        former_domain_names=json.loads(arrays["former_domain_names"].tobytes()),
        limits=ExemplarLimits(
            **{name: int(arrays[key]) for name, key in _LIMIT_KEYS.items() if key in arrays}
        ),
        legacy=_read_legacy_state(arrays, class_names, domain_names),
        **{
            attribute: _read_statistics(arrays, prefix, class_names, domain_names)
            for attribute, prefix in _STATISTICS_PREFIXES.items()
        },
    )


def _encode_text(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text.encode()), np.uint8)


def _read_statistics(
    arrays: Arrays, prefix: str, classes: np.ndarray, domains: np.ndarray
) -> dict[str, SufficientStatistics]:
    return {
        domain: SufficientStatistics(
            labels=classes[arrays[f"{key}.label"]],
            counts=arrays[f"{key}.count"].astype(np.int64),
            means=arrays[f"{key}.mean"],
            scatter_factor=arrays[f"{key}.root"],
        )
        for domain_index, domain in enumerate(domains)
        if (key := f"{prefix}.{domain_index}") + ".mean" in arrays
    }


def _read_legacy_state(arrays: Arrays, classes: np.ndarray, domains: np.ndarray) -> LegacyState:
    if "older.hashes" not in arrays:
        return LegacyState()
    labels = [*classes, UNKNOWN]
    counts: dict[str, dict[str, int]] = {}
    for domain_index, label_index, count in arrays["older.counts"].tolist():
        counts.setdefault(domains[domain_index], {})[labels[label_index]] = count
    return LegacyState(True, arrays["older.hashes"], counts, arrays["older.root"])
