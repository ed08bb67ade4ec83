"""Chooses the task that the user sees next."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from shiftgraph.analysis.label_issues import LABEL_ISSUE_THRESHOLD
from shiftgraph.workbench.blind_test import draw_blind_test_images, get_untested_mask
from shiftgraph.workbench.label_store import LabelStore
from shiftgraph.workbench.model_state import ModelState
from shiftgraph.workbench.review import ReviewQueue
from shiftgraph.workbench.tasks import PAGE_SIZE, Task, TaskKind
from shiftgraph.workbench.training import Cell

BLIND_TEST_PAGE_SIZE = 12
# The round-robin order after class discovery. A kind that has no task is passed over.
_ROTATION: tuple[TaskKind, ...] = (
    "label_issue",
    "unknown",
    "missing_cell",
    "uncertain",
    "cluster",
    "blind_test",
    "uncertain",
    "cluster",
    "uncertain",
)
# Class discovery ends after this many consecutive clusters without a new class, plus one for
# every `_CLASSES_PER_EXTRA_CLUSTER` classes.
_MAX_UNPRODUCTIVE_CLUSTERS = 3
_CLASSES_PER_EXTRA_CLUSTER = 5
# Beyond this many blind tests, images that already have a label are tested only on request.
_SUFFICIENT_BLIND_TEST_COUNT = 60
_MIN_PENDING_FRACTION = 0.5  # A generated task with fewer unlabelled images is dropped.


class TaskScheduler:
    """Serves tasks, without the images labelled or skipped since. Call it with the store's lock.

    Attributes:
        generated_tasks: The latest output of `TaskGenerator`, less the tasks already served.
        skip_counts: How often each image was skipped in this session.
        offered_cells: The missing cells that have been offered.
    """

    def __init__(self, store: LabelStore, model_state: ModelState) -> None:
        self.generated_tasks: list[Task] = []
        self.skip_counts = np.zeros(len(store.dataset), np.int64)
        self.offered_cells: frozenset[Cell] = frozenset()
        self.review_queue = ReviewQueue(store, model_state)
        self._store = store
        self._model_state = model_state
        self._rotation_index = 0
        self._class_count = len(store.state.classes)
        started_with_labels = bool(self._class_count or store.state.events)
        self._unproductive_cluster_count = np.inf if started_with_labels else 0

    def skip_images(self, indices: Iterable[int]) -> None:
        self.skip_counts[list(indices)] += 1

    def get_available_kinds(self) -> list[TaskKind]:
        """Return the kinds that have a task ready, in display order."""
        state = self._store.state
        generated_kinds = {task.kind for task in self._get_valid_tasks()}
        availability: dict[TaskKind, bool] = {
            "review": bool(self.review_queue.get_pending_mask().any()),
            "cluster": "cluster" in generated_kinds,
            "uncertain": "uncertain" in generated_kinds,
            "missing_cell": "missing_cell" in generated_kinds,
            "unknown": "unknown" in generated_kinds,
            "label_issue": self._create_label_issue_task() is not None,
            "blind_test": bool(state.classes and get_untested_mask(state.arrays).any()),
        }
        return [kind for kind, is_available in availability.items() if is_available]

    def get_next_task(self, kind: TaskKind | None, is_generating: bool) -> Task | None:
        """Return a task of `kind` or, for None, the most useful one. None if there is no task.

        `is_generating` says that new tasks are being computed, and may be worth waiting for.
        """
        if kind is not None:
            return self._take_task(kind)
        if (task := self._take_task("review")) and self._is_recommended(task):
            return task
        if self._is_discovering_classes():
            task = self._take_task("cluster")
            self._unproductive_cluster_count += task is not None
            if task or is_generating:
                return task
        if is_generating and not self._get_valid_tasks():
            task = self._create_label_issue_task()
            return task if task and self._is_recommended(task) else None
        for _ in _ROTATION:
            task = self._take_task(_ROTATION[self._rotation_index])
            self._rotation_index = (self._rotation_index + 1) % len(_ROTATION)
            if task and self._is_recommended(task):
                return task
        return None

    def _is_discovering_classes(self) -> bool:
        class_count = len(self._store.state.classes)
        if class_count > self._class_count:
            self._unproductive_cluster_count = 0
        self._class_count = class_count
        limit = _MAX_UNPRODUCTIVE_CLUSTERS + class_count // _CLASSES_PER_EXTRA_CLUSTER
        return self._unproductive_cluster_count < limit

    def _is_recommended(self, task: Task) -> bool:
        """Return whether to serve `task` although the user did not ask for its kind."""
        arrays = self._store.state.arrays
        was_skipped = bool(self.skip_counts[task.indices].all())
        if task.kind == "review":
            return not was_skipped
        if task.error_probabilities is not None:
            return bool(task.error_probabilities[0] >= LABEL_ISSUE_THRESHOLD)
        if task.kind != "blind_test":
            return True
        # A skipped blind test returns, because drawing others instead would favour easy images.
        if was_skipped and not self._get_valid_tasks():
            return False
        has_unlabelled_images = bool(pd.isna(arrays.labels[task.indices]).any())
        return has_unlabelled_images or arrays.is_blind_tested.sum() < _SUFFICIENT_BLIND_TEST_COUNT

    def _take_task(self, kind: TaskKind) -> Task | None:
        if kind == "review":
            return self.review_queue.create_task(self.skip_counts)
        if kind == "blind_test":
            return self._create_blind_test_task()
        if kind == "label_issue":
            return self._create_label_issue_task()
        self.generated_tasks = self._get_valid_tasks()
        for position, task in enumerate(self.generated_tasks):
            if task.kind != kind:
                continue
            del self.generated_tasks[position]
            if task.missing_classes is not None:
                domains = self._store.dataset.domains[task.indices]
                self.offered_cells |= set(zip(domains, task.missing_classes, strict=True))
            return task
        return None

    def _get_valid_tasks(self) -> list[Task]:
        """Return the generated tasks that later events have not made obsolete."""
        labels, classes = self._store.state.arrays.labels, set(self._store.state.classes)
        valid_tasks = []
        for task in self.generated_tasks:
            is_pending = pd.isna(labels[task.indices]) & (self.skip_counts[task.indices] == 0)
            knows_all_classes = task.known_classes is None or classes <= task.known_classes
            has_valid_suggestions = set(task.suggestions) <= {None, *classes}
            is_mostly_pending = is_pending.mean() > _MIN_PENDING_FRACTION
            if knows_all_classes and has_valid_suggestions and is_mostly_pending:
                valid_tasks.append(task.select_images(is_pending))
        return valid_tasks

    def _create_blind_test_task(self) -> Task | None:
        dataset, arrays = self._store.dataset, self._store.state.arrays
        indices = draw_blind_test_images(
            arrays, dataset.domain_indices, dataset.is_embedded, BLIND_TEST_PAGE_SIZE
        )
        return Task("blind_test", indices, np.full(len(indices), None)) if len(indices) else None

    def _create_label_issue_task(self) -> Task | None:
        """Return the most probable label errors that the user has not yet dealt with.

        The page is filled by rank, because many true errors have a probability below one half.
        """
        state = self._store.state
        classes = set(state.classes)
        open_issues = (
            issue
            for issue in self._model_state.label_issues
            if state.arrays.labels[issue.index] == issue.label
            and issue.suggestion in classes
            and not state.is_confirmed(issue.index)
            and not self.skip_counts[issue.index]
        )
        issues = list(islice(open_issues, PAGE_SIZE))
        if not issues:
            return None
        return Task(
            "label_issue",
            np.array([issue.index for issue in issues]),
            np.array([issue.suggestion for issue in issues], object),
            error_probabilities=np.array([issue.error_probability for issue in issues]),
        )
