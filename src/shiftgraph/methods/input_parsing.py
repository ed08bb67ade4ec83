"""Validation and encoding of an estimator's `y`, `domain` and `groups` arguments."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import map_cells
from shiftgraph.data.names import DEFAULT_DOMAIN, UNKNOWN, cell_to_text
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state import SampleIndex
from shiftgraph.methods.training_state.vocabulary import (
    build_vocabulary,
    encode_labels,
    encode_names,
)


def parse_labels(y: Any) -> np.ndarray:
    """Return `y` as a one-dimensional array."""
    from sklearn.utils.validation import column_or_1d

    if y is None:
        # scikit-learn's estimator checks require this wording.
        raise ShiftgraphError("fit requires y to be passed, but the target y is None.")
    # NumPy would convert a NaN in a list of strings to the string "nan".
    is_list_with_text = isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U"
    return column_or_1d(np.asarray(y, dtype=object if is_list_with_text else None), warn=True)


def parse_names(names: Any, sample_count: int, argument: str) -> np.ndarray:
    """Return an object array with one string for each sample, which is "" for a missing value.

    Args:
        names: One value for all samples, or a sequence with a value for each.
        sample_count: The required length.
        argument: The name of the argument, for the error message.
    """
    if isinstance(names, str) or not isinstance(names, Iterable):
        return np.full(sample_count, cell_to_text(names), dtype=object)
    texts = map_cells(cell_to_text, np.asarray(names, dtype=object).ravel())
    if len(texts) != sample_count:
        raise ShiftgraphError(
            f"There are {sample_count:,} rows but {len(texts):,} values of {argument}. "
            "Give one for each row."
        )
    return texts


def index_samples(
    features: np.ndarray,
    labels: np.ndarray,
    domain: Any,
    groups: Any,
    digests: np.ndarray | None = None,
    salt: str | None = None,
) -> SampleIndex:
    """Encode the names of training samples as indices into sorted vocabularies.

    `labels` comes from `parse_labels`. `domain` and `groups` are the arguments of `Method.fit`,
    and `digests` and `salt` those of `SampleIndex.build`.
    """
    from sklearn.utils.validation import check_consistent_length

    check_consistent_length(features, labels)
    classes = _find_classes(labels)
    domain_names = parse_names(domain, len(features), "domain")
    domain_names[domain_names == ""] = DEFAULT_DOMAIN
    domains = build_vocabulary(pd.unique(domain_names))
    group_names = parse_names(groups, len(features), "groups")
    group_names[group_names == ""] = None
    return SampleIndex.build(
        features,
        encode_labels(labels, classes),
        encode_names(domain_names, domains),
        classes,
        domains,
        group_names,
        digests,
        salt,
    )


def _find_classes(labels: np.ndarray) -> np.ndarray:
    """Return the sorted distinct labels other than missing values, "" and "unknown"."""
    present_labels = labels[~pd.isna(labels)]
    if labels.dtype.kind not in "OU":
        from sklearn.utils.multiclass import check_classification_targets

        check_classification_targets(present_labels)
    return build_vocabulary(set(pd.unique(present_labels).tolist()) - {"", UNKNOWN})
