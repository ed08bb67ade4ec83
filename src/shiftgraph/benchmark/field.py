"""The field suite: situations of real sites, simulated on any labelled data set.

docs/benchmarks.md describes each task. Only samples of groups that `fit` never saw are scored.
Accuracy is balanced, H is of balanced accuracies, and HOS pools the domains.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from shiftgraph.benchmark.baselines import UNIT_LOGISTIC
from shiftgraph.benchmark.group_split import GroupSplit
from shiftgraph.benchmark.protocol import Protocol
from shiftgraph.benchmark.scoring import SplitEvaluator
from shiftgraph.benchmark.split import Split
from shiftgraph.data.names import UNKNOWN
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.evaluation.metrics import compute_calibration_error
from shiftgraph.evaluation.results import Metrics
from shiftgraph.evaluation.transfer_metrics import (
    compute_balanced_accuracy,
    compute_category_shift_scores,
    compute_defined_mean,
    compute_open_set_scores,
)

# Fits a new method, and returns its predictions for the test samples with their `truth`.
FitPredict = Callable[[Split], pd.DataFrame]

FEW_SHOT_COUNTS = (1, 5)
LEARNING_CURVE_COUNTS = (0, 1, 2, 5, 10, 20)
_MIN_KEEP_RATE = 0.05  # of the rarest class of a domain in the task "tail"
_MAX_RARE_KEEP_RATE = 0.25  # A cell that is subsampled below this rate counts as rare.
_SKEWED_MINORITY_COUNT = 2  # unlabelled samples outside the majority class in the task "skew"
# The fraction of the training groups that keep their labels, by task.
_MISSING_LABELLED_FRACTION = 0.7
_UNKNOWN_LABELLED_FRACTION = 0.5
_SKEW_LABELLED_FRACTION = 0.3


def run_full_task(data: GroupSplit, fit_predict: FitPredict) -> Iterator[Metrics]:
    """Label every training sample."""
    predictions = fit_predict(data.build_split(data.is_train, None, data.is_test))
    yield {"full": _compute_accuracy(predictions)}


def run_tail_task(data: GroupSplit, fit_predict: FitPredict) -> Iterator[Metrics]:
    """Subsample each domain's classes to a long-tailed distribution."""
    rng = np.random.default_rng(data.seed)
    keep_rates = np.ones(len(data.labels))
    for domain in np.unique(data.domains):
        is_domain = data.domains == domain
        classes = rng.permutation(data.list_classes(is_domain))
        rate_by_class = pd.Series(np.geomspace(1, _MIN_KEEP_RATE, len(classes)), index=classes)
        keep_rates[is_domain] = rate_by_class[data.labels[is_domain]]
    is_labelled = data.is_train & (rng.random(len(keep_rates)) < keep_rates)
    predictions = fit_predict(data.build_split(is_labelled, None, data.is_test))
    weights = keep_rates[data.is_test]  # They give the test samples the training distribution.
    is_correct = predictions["closest"] == predictions["truth"]
    yield {
        "tail accuracy": float(np.average(is_correct, weights=weights)),
        "tail rare recall": _compute_accuracy(predictions[weights < _MAX_RARE_KEEP_RATE]),
        "tail calibration error": compute_calibration_error(predictions, weights),
    }


def run_missing_task(data: GroupSplit, fit_predict: FitPredict) -> Iterator[Metrics]:
    """Label each class in half of its domains, without and with unlabelled samples."""
    is_observed = data.select_observed_cells()
    supervised = fit_predict(data.build_split(data.is_train & is_observed, None, data.is_test))
    is_labelled = data.select_training_groups(_MISSING_LABELLED_FRACTION) & is_observed
    semi_supervised = fit_predict(data.build_split(is_labelled, data.is_train, data.is_test))
    yield {
        "missing H": compute_balanced_h(supervised, is_observed[data.is_test]),
        "missing H, unlabelled": compute_balanced_h(semi_supervised, is_observed[data.is_test]),
        "missing false unknowns": compute_rejection_rate(semi_supervised),
    }


def run_unknown_task(data: GroupSplit, fit_predict: FitPredict) -> Iterator[Metrics]:
    """Leave a third of the classes unlabelled, with and without their samples in `fit`."""
    is_novel = data.select_novel_classes()
    is_labelled = data.select_training_groups(_UNKNOWN_LABELLED_FRACTION) & ~is_novel
    is_novel_test = is_novel[data.is_test]
    if not _is_open_set_scorable(data, is_labelled, is_novel_test):
        return
    with_novel, without_novel = (
        fit_predict(data.build_split(is_labelled, is_unlabelled, data.is_test))
        for is_unlabelled in (data.is_train, data.is_train & ~is_novel)
    )
    yield {
        "open AUROC": roc_auc_score(is_novel_test, with_novel["unknown_score"]),
        "open HOS": _compute_pooled_hos(with_novel, is_novel_test),
        "open false unknowns": compute_rejection_rate(with_novel[~is_novel_test]),
        # "surprise" and "quiet" mean that `fit` received no sample of a novel class.
        "surprise AUROC": roc_auc_score(is_novel_test, without_novel["unknown_score"]),
        "quiet false unknowns": compute_rejection_rate(without_novel[~is_novel_test]),
    }


def run_new_site_task(data: GroupSplit, fit_predict: FitPredict) -> Iterator[Metrics]:
    """Leave one domain unlabelled, without and with novel classes in it."""
    for is_target, is_source, is_shared in data.iterate_target_domains():
        split = data.build_split(is_source, is_shared & data.is_train, is_shared & data.is_test)
        predictions = fit_predict(split)
        yield {
            "new site": _compute_accuracy(predictions),
            "new site false unknowns": compute_rejection_rate(predictions),
        }
        is_labelled = is_source & ~data.select_novel_classes()
        is_scored = is_target & data.is_test
        is_novel_test = ~data.select_classes_of(is_labelled)[is_scored]
        if _is_open_set_scorable(data, is_labelled, is_novel_test):
            split = data.build_split(is_labelled, is_target & data.is_train, is_scored)
            predictions = fit_predict(split)
            yield {
                "new site HOS": _compute_pooled_hos(predictions, is_novel_test),
                "new site, open false unknowns": compute_rejection_rate(
                    predictions[~is_novel_test]
                ),
            }


def run_few_shot_task(
    data: GroupSplit, fit_predict: FitPredict, shot_counts: tuple[int, ...] = FEW_SHOT_COUNTS
) -> Iterator[Metrics]:
    """Label a few samples per class in one domain, without and with its other samples."""
    for _, is_source, is_shared in data.iterate_target_domains():
        is_candidate, is_scored = is_shared & data.is_train, is_shared & data.is_test
        for shot_count in shot_counts:
            is_labelled = is_source | data.select_shots(is_candidate, shot_count)
            for suffix, is_unlabelled in (("", None), (", unlabelled", is_candidate)):
                predictions = fit_predict(data.build_split(is_labelled, is_unlabelled, is_scored))
                yield {
                    f"{shot_count}-shot{suffix}": _compute_accuracy(predictions),
                    f"{shot_count}-shot false unknowns": compute_rejection_rate(predictions),
                }


def run_skew_task(data: GroupSplit, fit_predict: FitPredict) -> Iterator[Metrics]:
    """Measure how unlabelled samples of mostly one class change the other classes' recall."""
    is_target = data.select_rotating_domain()
    is_source = data.is_train & ~is_target
    labelled_masks = {
        "labelled site": is_source | data.select_training_groups(_SKEW_LABELLED_FRACTION),
        "new site": is_source,
    }
    for scenario, is_labelled in labelled_masks.items():
        is_shared = is_target & data.select_classes_of(is_labelled)
        is_scored = is_shared & data.is_test
        classes = data.list_classes(is_scored)
        if len(classes) < 2:
            continue
        is_minority = data.labels != classes[data.seed % len(classes)]
        is_unlabelled = is_shared & data.is_train & ~is_labelled
        is_unlabelled[np.flatnonzero(is_unlabelled & is_minority)[_SKEWED_MINORITY_COUNT:]] = False
        before = fit_predict(data.build_split(is_labelled, None, is_scored))
        after = fit_predict(data.build_split(is_labelled, is_unlabelled, is_scored))
        recall_before, recall_after = (
            _compute_accuracy(predictions[is_minority[is_scored]], "label")
            for predictions in (before, after)
        )
        assert recall_before is not None and recall_after is not None  # There are two classes.
        yield {
            f"skew change, {scenario}": recall_after - recall_before,
            "skew false unknowns": compute_rejection_rate(after),
        }


TASKS: dict[str, Callable[[GroupSplit, FitPredict], Iterator[Metrics]]] = {
    "full": run_full_task,
    "tail": run_tail_task,
    "missing": run_missing_task,
    "unknown": run_unknown_task,
    "new-site": run_new_site_task,
    "few-shot": run_few_shot_task,
    "skew": run_skew_task,
}


def compute_balanced_h(predictions: pd.DataFrame, is_observed: np.ndarray) -> float | None:
    """Return H of `closest`, from balanced accuracies, averaged over the domains."""
    y_true, y_pred, domains = (predictions[name] for name in ("truth", "closest", "domain"))
    scores = compute_category_shift_scores(y_true, y_pred, domains, is_observed, balanced=True)
    return scores.h_score


def compute_rejection_rate(predictions: pd.DataFrame) -> float | None:
    """Return the fraction of `predictions` whose `label` is "unknown"."""
    return compute_defined_mean(predictions["label"] == UNKNOWN)


def _compute_accuracy(predictions: pd.DataFrame, column: str = "closest") -> float | None:
    return compute_balanced_accuracy(predictions["truth"], predictions[column])


def _compute_pooled_hos(predictions: pd.DataFrame, is_novel: np.ndarray) -> float | None:
    y_true = predictions["truth"].mask(is_novel, UNKNOWN)
    return compute_open_set_scores(y_true, predictions["label"], domains=None).hos


def _is_open_set_scorable(
    data: GroupSplit, is_labelled: np.ndarray, is_novel_test: np.ndarray
) -> bool:
    has_known_and_novel = is_novel_test.any() and not is_novel_test.all()
    return bool(has_known_and_novel) and len(data.list_classes(is_labelled)) > 1


@dataclass(frozen=True, kw_only=True)
class FieldProtocol(Protocol):
    """A protocol whose cases are the names in `TASKS`."""

    def parse_case(self, table: pd.DataFrame, case: str) -> str:
        task_name = case.replace("_", "-")
        if task_name not in TASKS:
            raise build_not_found_error("task", case, TASKS)
        return task_name

    def run_case(
        self, table: pd.DataFrame, case: str, seed: int, evaluator: SplitEvaluator
    ) -> Iterator[Metrics]:
        return TASKS[case](GroupSplit(table, seed), evaluator.predict)


@dataclass(frozen=True, kw_only=True)
class LearningCurveProtocol(Protocol):
    """The task "few-shot", with the number of labels per class as the case."""

    def parse_case(self, table: pd.DataFrame, case: str) -> str:
        if not case.isdecimal():
            raise ShiftgraphError(
                f"A learning-curve case is a number of labels per class, such as 5, not '{case}'."
            )
        return case

    def run_case(
        self, table: pd.DataFrame, case: str, seed: int, evaluator: SplitEvaluator
    ) -> Iterator[Metrics]:
        return run_few_shot_task(GroupSplit(table, seed), evaluator.predict, (int(case),))


PROTOCOLS = {
    name: protocol_class(
        cases=cases,
        seed_count=3,
        baselines=[UNIT_LOGISTIC],
        includes_unlabelled=True,
        is_public_dataset=False,
    )
    for name, protocol_class, cases in (
        ("field", FieldProtocol, list(TASKS)),
        ("learning-curve", LearningCurveProtocol, list(map(str, LEARNING_CURVE_COUNTS))),
    )
}
