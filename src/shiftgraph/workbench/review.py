"""The review queue: the images that the model marks for review, and that have no label yet."""

import numpy as np
import pandas as pd

from shiftgraph.data.groups import compute_group_indices
from shiftgraph.workbench.label_store import LabelStore
from shiftgraph.workbench.model_state import ModelState
from shiftgraph.workbench.tasks import PAGE_SIZE, Task

_MAX_GROUP_PAGE_SIZE = 60  # A larger group takes several pages.


class ReviewQueue:
    """Serves the queue in the data's order, a group at a time. Call it with the store's lock."""

    def __init__(self, store: LabelStore, model_state: ModelState) -> None:
        self._store = store
        self._model_state = model_state
        self._group_ids = compute_group_indices(store.dataset.groups)
        self._is_grouped = np.bincount(self._group_ids)[self._group_ids] > 1

    def get_pending_mask(self) -> np.ndarray:
        """Return the mask of images that are left to review."""
        if self._model_state.base_model is None:
            return np.zeros(len(self._group_ids), bool)
        return self._model_state.predictions.needs_review & ~self._store.state.arrays.is_labelled

    def create_task(self, skip_counts: np.ndarray) -> Task | None:
        """Return the next page, from among the images that were skipped least often."""
        state, predictions = self._store.state, self._model_state.predictions
        is_pending = self.get_pending_mask()
        if not is_pending.any():
            return None
        # A group waits until all of its readable images have a prediction.
        lacks_prediction = pd.isna(predictions.labels) & pd.isna(self._store.dataset.errors)
        is_pending &= ~np.isin(self._group_ids, self._group_ids[lacks_prediction])
        if not is_pending.any():
            return None
        is_next = is_pending & (skip_counts == skip_counts[is_pending].min())

        first_index = int(is_next.argmax())
        is_group_page = bool(self._is_grouped[first_index])
        if is_group_page:
            is_member = self._group_ids == self._group_ids[first_index]
            indices = np.flatnonzero(is_member & self._store.dataset.is_embedded)
            pending_first = np.lexsort((state.arrays.is_labelled[indices], ~is_next[indices]))
            indices = np.sort(indices[pending_first[:_MAX_GROUP_PAGE_SIZE]])
        else:
            indices = np.flatnonzero(is_next & ~self._is_grouped)[:PAGE_SIZE]
            # A wrong suggestion stands out among others of the same class.
            indices = indices[np.argsort(predictions.labels[indices], kind="stable")]
        suggestions = state.get_current_names(predictions.labels[indices], predictions.event_id)
        return Task("review", indices, suggestions, is_batch=is_group_page)
