"""The types of the dictionaries that `evaluate` and `Model.rehearsal` return.

The keys are public, and those of `CrossValidationEstimate` are saved in model.json. A metric is
from 0 to 1, or None where it is undefined. An interval is a 95% confidence interval, `[low, high]`.
"""

from typing import Literal, NotRequired, TypedDict

CellKind = Literal["observed", "missing"]  # whether the cell had training labels
Metrics = dict[str, float | None]


class AccuracyMetrics(TypedDict):
    images: int
    groups: int  # the independent groups among the images
    right: int
    accuracy: float | None
    accuracy_interval: list[float] | None


ClassMetrics = TypedDict(
    "ClassMetrics",
    {
        "class": str,
        "images": int,
        "groups": int,
        "right": int,
        "false_alarms": int,  # false positives
        "recall": float | None,
        "recall_interval": list[float] | None,
        "specificity": float | None,
        "specificity_interval": list[float] | None,
        "precision": float | None,
        "precision_interval": list[float] | None,
        "auc": float | None,
        "auc_interval": list[float] | None,
        "closest_precision": float | None,
    },
)

CellMetrics = TypedDict(
    "CellMetrics",
    {
        "domain": str,
        "class": str,
        "images": int,
        "groups": int,
        "right": int,
        "observed": bool,
        "recall": float,
        "closest_recall": float | None,
    },
)


class ReviewMetrics(TypedDict):
    images: int  # marked for review
    share: float | None
    share_interval: list[float] | None
    rest: AccuracyMetrics  # of the images that are not marked


class AnomalyMetrics(TypedDict):
    """A one-class model's metrics. A positive is an anomaly: an image of any other class."""

    anomalies: int
    normal_images: int
    auroc: float | None  # of `unknown_score`
    auroc_interval: list[float] | None
    recall: float | None
    recall_interval: list[float] | None
    false_positive_rate: float | None
    false_positive_rate_interval: list[float] | None


class PaperMetrics(TypedDict):
    label: Metrics
    closest: Metrics
    calibration_error: Metrics


class EvaluationResult(AccuracyMetrics, PaperMetrics):
    labels_scored_as_unknown: dict[str, int]
    observed: AccuracyMetrics
    missing: AccuracyMetrics
    review: ReviewMetrics | None
    anomaly: AnomalyMetrics | None
    classes: list[ClassMetrics]  # the last one is `unknown`
    confusion: dict[str, dict[str, int]]
    cells: list[CellMetrics]
    left_out: NotRequired[dict[str, int]]
    unchecked_sites: NotRequired[list[str]]


class RecallEstimate(TypedDict):
    recall: float
    low: float
    high: float
    images: int
    groups: int


LabelRequest = TypedDict("LabelRequest", {"domain": str, "class": str, "more": int})

CellEstimate = TypedDict(
    "CellEstimate",
    {
        "domain": str,
        "class": str,
        "right": int,
        "unknown": int,
        "images": int,
        "groups": NotRequired[int],  # absent in a model saved by 0.2
        "hidden": bool,  # whether the cell was masked
    },
)


class CrossValidationEstimate(TypedDict):
    """See `estimate_cv_accuracy`. A model saved by 0.2 may lack the last two keys."""

    observed: RecallEstimate | None
    missing: RecallEstimate | None
    cells: list[CellEstimate]
    needs: NotRequired[dict[CellKind, list[LabelRequest]]]
    near_duplicates: NotRequired[int]
