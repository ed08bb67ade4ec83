"""The jobs that follow the labels: embedding, task generation, training and the output files."""

import time
from contextlib import suppress
from dataclasses import replace
from threading import Event

import numpy as np
import pandas as pd

from shiftgraph.data.names import UNKNOWN
from shiftgraph.model.model import Model
from shiftgraph.workbench.background_worker import BackgroundWorker
from shiftgraph.workbench.evaluation import Evaluator
from shiftgraph.workbench.incremental_loading import embed_dataset, restore_labels
from shiftgraph.workbench.label_audit import rank_label_issues
from shiftgraph.workbench.label_state import NO_EVENT
from shiftgraph.workbench.label_store import LabelStore, Snapshot
from shiftgraph.workbench.model_state import ImagePredictions, ModelState
from shiftgraph.workbench.output_directory import LABELS_FILE, RESULTS_FILE, OutputDirectory
from shiftgraph.workbench.output_tables import build_label_table, build_results_table
from shiftgraph.workbench.task_generation import TaskGenerator, sample_candidates
from shiftgraph.workbench.task_scheduler import TaskScheduler
from shiftgraph.workbench.training import (
    attach_patch_detector,
    get_samples_to_predict,
    has_class,
    train_model,
)

# The first tasks wait for this many images and seconds, because a small sample has few clusters.
_MIN_EMBEDDED_COUNT = 100
_MIN_STARTUP_SECONDS = 3
_REFRESH_GROWTH_FACTOR = 1.3  # The jobs run again whenever the embedded part has grown by this.
_MAX_YIELD_SECONDS = 4.0  # How long a job waits for those with higher priority.
_YIELD_POLL_SECONDS = 0.05
_PREDICTION_BATCH_SIZE = 16_384


class _CancelledError(Exception):
    """Ends an evaluation between two folds, when the session closes."""


class BackgroundJobs:
    """Each job has its own worker thread, so that a long fit never delays the next task.

    Attributes:
        are_labels_restored: Whether the saved labels have been matched to their files.
        orphaned_label_count: The saved labels whose images are not in the data set.
        task_revision: The store's revision that the generated tasks were computed from.
    """

    def __init__(
        self,
        store: LabelStore,
        scheduler: TaskScheduler,
        model_state: ModelState,
        output_directory: OutputDirectory,
    ) -> None:
        self.are_labels_restored = False
        self.orphaned_label_count = 0
        self.task_revision: int | None = None
        self._store = store
        self._dataset = store.dataset
        self._scheduler = scheduler
        self._model_state = model_state
        self._output_directory = output_directory
        self._stop_event = Event()
        self._first_refresh_time = time.monotonic() + _MIN_STARTUP_SECONDS
        self._refreshed_image_count = 0  # The embedded images when the jobs last ran.
        self._task_seed = 0
        self._trained_version: tuple[int, int] | None = None  # (revision, embedded image count)
        self._dated_model: tuple[Model | None, int] = (None, NO_EVENT)  # With its latest event.

        self.loading = BackgroundWorker("read the images", self._load_images)
        self.task_generation = BackgroundWorker("choose images", self._generate_tasks)
        self.label_export = BackgroundWorker(f"update {LABELS_FILE}", self._write_labels, 1)
        self.training = BackgroundWorker("save the model", self._train_model, 0.5)
        self.prediction = BackgroundWorker("predict", self._predict_images, 1)
        self.label_audit = BackgroundWorker("find wrong labels", self._find_label_issues, 1)
        self.evaluation = BackgroundWorker("measure the accuracy", self._evaluate_model, 1)
        self.results_export = BackgroundWorker(f"update {RESULTS_FILE}", self._write_results, 3)
        self.workers = [
            self.loading,
            self.task_generation,
            self.label_export,
            self.training,
            self.prediction,
            self.label_audit,
            self.evaluation,
            self.results_export,
        ]
        store.on_change = self._trigger_refresh
        self.loading.trigger()

    def close(self) -> None:
        """Stop the workers, then bring every output file up to date."""
        self._stop_event.set()
        for worker in self.workers:
            worker.stop()
        for worker in (self.label_export, self.training, self.prediction, self.results_export):
            worker.run_job()

    def _trigger_refresh(self) -> None:
        for worker in (self.task_generation, self.label_export, self.training, self.results_export):
            worker.trigger()

    def _load_images(self) -> None:
        restore_labels(self._store, self._stop_event)
        self.are_labels_restored = not self._stop_event.is_set()
        orphaned_records = self._store.find_orphaned_records()
        self.orphaned_label_count = sum(record.label is not None for record in orphaned_records)
        has_review_queue = self._model_state.base_model is not None
        embed_dataset(self._store, self._stop_event, self._handle_batch, has_review_queue)

    def _handle_batch(self) -> None:
        embedded_count = int(self._dataset.is_embedded.sum())
        min_count = max(_MIN_EMBEDDED_COUNT, _REFRESH_GROWTH_FACTOR * self._refreshed_image_count)
        is_refresh_due = embedded_count >= min_count and time.monotonic() > self._first_refresh_time
        trained_revision = self._trained_version[0] if self._trained_version else 0
        if is_refresh_due or self._dataset.is_processed.all():
            self._refreshed_image_count = embedded_count
            self._trigger_refresh()
        elif self._store.revision != trained_revision:
            self.training.trigger()  # It may be waiting for a labelled image's embedding.
        if self._model_state.base_model is not None:
            self.prediction.trigger()

    def _generate_tasks(self) -> None:
        if not self._refreshed_image_count:
            return
        snapshot = self._store.take_snapshot()
        self._task_seed += 1
        candidates = sample_candidates(
            snapshot,
            is_skipped=self._scheduler.skip_counts > 0,
            is_predicted_unknown=self._model_state.predictions.labels == UNKNOWN,
            seed=self._task_seed,
        )
        generator = TaskGenerator(
            self._dataset, snapshot, candidates, self._get_base_model(snapshot)
        )
        tasks = generator.generate_tasks(self._scheduler.offered_cells, self._model_state.model)
        with self._store.lock:
            self._scheduler.generated_tasks = tasks
            self.task_revision = snapshot.revision

    def _write_labels(self) -> None:
        if not self.are_labels_restored:
            return
        table = build_label_table(self._store)
        # An existing file is emptied, because it may be from an earlier run on other data.
        if len(table) or (self._output_directory.path / LABELS_FILE).exists():
            self._output_directory.write_table(LABELS_FILE, table)

    def _write_results(self) -> None:
        if self.are_labels_restored:
            table = build_results_table(self._store, self._model_state)
            self._output_directory.write_table(RESULTS_FILE, table)

    def _train_model(self) -> None:
        self._yield_to(self.task_generation)
        # An earlier run's model must not be replaced by one that lacks some of its labels.
        if not self.are_labels_restored or len(self._store.find_images_awaiting_embedding()):
            return
        snapshot = self._store.take_snapshot()
        base_model = self._get_base_model(snapshot)
        # An adapted model learns only labelled images, so other embeddings do not change it.
        is_learned = snapshot.is_embedded & (base_model is None or snapshot.arrays.is_labelled)
        version = snapshot.revision, int(is_learned.sum())
        if version == self._trained_version:
            return
        model = train_model(self._dataset, snapshot.arrays, np.flatnonzero(is_learned), base_model)
        self._model_state.model = model
        self._dated_model = model, snapshot.event_id
        for worker in (self.prediction, self.label_audit, self.evaluation):
            worker.trigger()
        if base_model is not None:
            self.task_generation.trigger()  # It uses this model instead of a proxy.
        if model is not None:
            if base_model is None:  # Patches are too slow to predict every image after each label.
                model = attach_patch_detector(
                    model, self._dataset, snapshot.arrays, np.flatnonzero(is_learned)
                )
            self._model_state.saved_model = model
            self._output_directory.save_model(model)
        elif not has_class(snapshot.arrays.labels):
            self._model_state.saved_model = None
            self._output_directory.remove_model()
        self._trained_version = version

    def _predict_images(self) -> None:
        model, event_id = self._dated_model
        base_model = self._model_state.base_model
        if base_model is not None:
            model, event_id = base_model, NO_EVENT
        predictions = self._model_state.predictions
        if model is not predictions.model:
            predictions = ImagePredictions.create_empty(len(self._dataset), model, event_id)
        if model is not None:
            indices = np.flatnonzero(self._dataset.is_embedded & pd.isna(predictions.labels))
            for start in range(0, len(indices), _PREDICTION_BATCH_SIZE):
                if start:
                    self._yield_to(self.task_generation, self.training)
                batch_indices = indices[start : start + _PREDICTION_BATCH_SIZE]
                self._predict_batch(model, batch_indices, predictions)
        self._model_state.predictions = predictions
        self.results_export.trigger()

    def _predict_batch(self, model: Model, indices: np.ndarray, output: ImagePredictions) -> None:
        predictions = model.predict_samples(get_samples_to_predict(self._dataset, indices, model))
        needs_review = predictions.is_unknown if predictions.review is None else predictions.review
        with self._store.lock:  # `output` may already be published.
            output.labels[indices] = predictions.label
            output.top_classes[indices] = predictions.closest
            output.confidences[indices] = predictions.confidence
            output.needs_review[indices] = needs_review

    def _find_label_issues(self) -> None:
        if self._yield_to(self.task_generation, self.training):
            snapshot = self._store.take_snapshot()
            self._model_state.label_issues = rank_label_issues(self._dataset, snapshot)

    def _evaluate_model(self) -> None:
        def yield_or_cancel() -> None:
            if not self._yield_to(self.task_generation, self.training, self.prediction):
                raise _CancelledError

        snapshot = self._store.take_snapshot()
        base_model = self._get_base_model(snapshot)
        evaluator = Evaluator(self._dataset, snapshot, base_model, yield_or_cancel)
        if self._model_state.model is None or not len(evaluator.test_indices):
            self._model_state.evaluation = None
            return
        with suppress(_CancelledError):
            evaluation = evaluator.evaluate()
            # The previous learning curve stays on display until the new one is ready.
            previous = self._model_state.evaluation
            previous_curve = previous.learning_curve if previous else None
            self._model_state.evaluation = replace(evaluation, learning_curve=previous_curve)
            self._model_state.evaluation = evaluator.add_learning_curve(evaluation)

    def _get_base_model(self, snapshot: Snapshot) -> Model | None:
        """Return the base model, if any, with the classes named as in `snapshot`."""
        base_model = self._model_state.base_model
        if base_model is None or not snapshot.class_renames:
            return base_model
        return base_model.rename(classes=snapshot.class_renames)

    def _yield_to(self, *workers: BackgroundWorker) -> bool:
        """Wait briefly for `workers` to finish. Return False if the session is closing."""
        deadline = time.monotonic() + _MAX_YIELD_SECONDS
        while any(worker.is_busy for worker in workers) and time.monotonic() < deadline:
            if self._stop_event.wait(_YIELD_POLL_SECONDS):
                break
        return not self._stop_event.is_set()
