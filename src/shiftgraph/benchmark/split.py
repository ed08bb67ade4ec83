"""`Split`: the training and test samples of one benchmark fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_series

Cell = tuple[str, str]  # (domain, class)


@dataclass(frozen=True, eq=False)
class Split:
    """Two subsets of the table from `BenchmarkData.to_frame`.

    Attributes:
        train: The samples that `fit` receives. `label` is None for the unlabelled ones.
        test: The samples that are scored. `label` is the ground truth, which no method receives.
        infer_domains: Hide the domain of every test sample. A domain that is not in `train` is
            always hidden.
    """

    train: pd.DataFrame
    test: pd.DataFrame
    infer_domains: bool = False

    def add_unlabelled(self, table: pd.DataFrame) -> "Split":
        """Return the split with the samples of `table` added to `train`, without their labels."""
        return replace(self, train=pd.concat([self.train, remove_labels(table)]))


def remove_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `table` whose every `label` is None."""
    return table.assign(label=to_object_series([None] * len(table), table.index))


def is_in_cells(table: pd.DataFrame, cells: Iterable[Cell]) -> np.ndarray:
    """Return a mask of the rows whose (`domain`, `label`) is one of `cells`."""
    return pd.MultiIndex.from_frame(table[["domain", "label"]]).isin(list(cells))
