"""`Protocol`: which samples a benchmark uses, how it splits them, and what it measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from shiftgraph.benchmark.dataset_names import canonicalise_column, replace_numbered_labels
from shiftgraph.benchmark.scoring import SplitEvaluator
from shiftgraph.benchmark.split import Split
from shiftgraph.evaluation.results import Metrics


@dataclass(frozen=True, kw_only=True)
class Protocol(ABC):
    """The definition of one benchmark.

    Attributes:
        cases: The missing rates, settings or tasks that run by default.
        seed_count: The default number of seeds.
        baselines: The methods that run beside the default method, unless others are requested.
        domains: The domains to take from the data. Empty takes all.
        classes: The classes to take from the data. Empty takes all.
        published: Case -> the best published result, as text.
        includes_unlabelled: Whether its splits already give `fit` unlabelled samples.
        is_public_dataset: Whether the data may be a public split list with numbered classes.
    """

    cases: Sequence[str]
    seed_count: int
    baselines: Sequence[str] = ("logistic",)
    domains: Sequence[str] = ()
    classes: Sequence[str] = ()
    published: Mapping[str, str] = field(default_factory=dict)
    includes_unlabelled: bool = False
    is_public_dataset: bool = True

    def select_samples(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the labelled rows of a sample table that the protocol uses, under its names."""
        if self.is_public_dataset:
            table = replace_numbered_labels(table)
        table = table[table["label"].notna()]
        for column, expected_names in (("domain", self.domains), ("label", self.classes)):
            if expected_names:
                table = table.assign(**{column: canonicalise_column(table[column], expected_names)})
                table = table[table[column].notna()]
        return table.reset_index(drop=True)

    @abstractmethod
    def parse_case(self, table: pd.DataFrame, case: str) -> str:
        """Return the canonical spelling of `case`, or raise if it cannot run on `table`."""

    @abstractmethod
    def run_case(
        self, table: pd.DataFrame, case: str, seed: int, evaluator: SplitEvaluator
    ) -> Iterator[Metrics]:
        """Yield the metrics of each experiment of `case`. The runner averages them by name."""


@dataclass(frozen=True, kw_only=True)
class SplitProtocol(Protocol):
    """A protocol that computes the papers' metrics on each of its splits.

    Attributes:
        iterate_splits: Takes the sample table, a case and a seed.
        printed_metrics: The metrics of the text table. The JSON result has all.
    """

    iterate_splits: Callable[[pd.DataFrame, str, int], Iterator[Split]]
    printed_metrics: Sequence[str]

    def parse_case(self, table: pd.DataFrame, case: str) -> str:
        case = case.removesuffix("%")
        next(self.iterate_splits(table, case, 0))
        return case

    def run_case(
        self, table: pd.DataFrame, case: str, seed: int, evaluator: SplitEvaluator
    ) -> Iterator[Metrics]:
        return map(evaluator.score, self.iterate_splits(table, case, seed))
