"""The Prometheus metrics. Their names are public."""

from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from shiftgraph.analysis.drift import Drift
from shiftgraph.analysis.drift_diagnosis import DriftStatus
from shiftgraph.data.names import AUTO
from shiftgraph.server.schemas import PredictionRow

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class ServerMetrics:
    """The metrics of one server, in a registry of their own."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        common: dict[str, Any] = {"namespace": "shiftgraph", "registry": self._registry}
        self.requests = Counter("requests", "Calls of /predict", ["status"], **common)
        self.latency = Histogram("request_seconds", "Latency of /predict", **common)
        self.batch_size = Histogram(
            "batch_images", "Images in a batch", buckets=(1, 2, 4, 16), **common
        )
        self.pending_images = Gauge("waiting_images", "Images not yet predicted", **common)
        self.captured_bytes = Gauge("kept_bytes", "Size of the images saved to label", **common)
        self._predictions = Counter("answers", "Predictions", ["domain", "label"], **common)
        self._reviews = Counter("reviews", "Predictions marked for review", ["domain"], **common)
        self._unreadable = Counter("unreadable_images", "Files that could not be read", **common)
        self._model_info = Gauge("model_info", "The served model", ["version"], **common)
        self._reload_failed = Gauge("replacement_refused", "1 if a reload failed", **common)
        self._drift_alarm = Gauge("drift_alarm", "1 if the site has drifted", ["domain"], **common)
        self._drift_status = Gauge(
            "drift_status", "1 for the site's drift status", ["domain", "status"], **common
        )

    def count_prediction(self, row: PredictionRow) -> None:
        if row["error"]:
            self._unreadable.inc()
        else:
            self._predictions.labels(row["domain"], row["label"]).inc()
            self._reviews.labels(row["domain"]).inc(bool(row.get("review")))

    def render_text(
        self, model_version: str, reload_failed: bool, drift_results: list[Drift]
    ) -> bytes:
        """Set the gauges for these arguments, and return all metrics in Prometheus's format."""
        for gauge in (self._model_info, self._drift_alarm, self._drift_status):
            gauge.clear()
        self._model_info.labels(model_version).set(1)
        self._reload_failed.set(reload_failed)
        for drift in drift_results:
            domain = drift.domain or AUTO
            self._drift_alarm.labels(domain).set(drift.alarm)
            for status in get_args(DriftStatus):
                self._drift_status.labels(domain, status).set(status == drift.status)
        return generate_latest(self._registry)
