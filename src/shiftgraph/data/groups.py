"""Group names: integer indices, per-site qualification and groups implied by file names."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_series

# Roboflow names each augmented copy ORIGINAL_ext.rf.HASH.ext.
_ROBOFLOW_COPY = re.compile(r"([^/\\]+)\.rf\.[0-9A-Za-z]{16,}\.\w+$")


def compute_group_indices(groups: np.ndarray) -> np.ndarray:
    """Number the groups from 0 in order of appearance. A sample without one is its own group."""
    named_indices = pd.factorize(groups)[0]
    singleton_indices = -1 - np.arange(len(named_indices))
    return pd.factorize(np.where(named_indices >= 0, named_indices, singleton_indices))[0]


def qualify_groups_by_domain(
    table: pd.DataFrame, domains: Iterable[str | None] | None = None
) -> pd.DataFrame:
    """Return `table` with each group renamed to DOMAIN/GROUP. Idempotent.

    `domains` overrides the table's `domain` column.
    """
    pairs = zip(table["domain"] if domains is None else domains, table["group"], strict=False)
    groups = (qualify_group(domain, group) for domain, group in pairs)
    return table.assign(group=to_object_series(groups, table.index))


def qualify_group(domain: str | None, group: str | None) -> str | None:
    """Return DOMAIN/GROUP, or `group` if it is already qualified or either name is missing."""
    if not isinstance(domain, str) or not isinstance(group, str) or group.startswith(f"{domain}/"):
        return group
    return f"{domain}/{group}"


def group_augmented_copies(paths: np.ndarray, groups: np.ndarray) -> None:
    """Set each missing element of `groups` to the original's name, if its file is a Roboflow copy.

    Copies of one photo on both sides of a split would inflate the measured accuracy.
    """
    for index in [index for index, path in enumerate(paths) if path and ".rf." in path]:
        if groups[index] is None and (match := _ROBOFLOW_COPY.search(paths[index])):
            groups[index] = match[1]
