"""Label transactions: each change is validated, then logged, and only then takes effect."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from threading import RLock
from typing import NamedTuple

import numpy as np

from shiftgraph.data.names import UNKNOWN
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_count
from shiftgraph.workbench.class_names import resolve_class_name
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.event_log import EventLog
from shiftgraph.workbench.events import Event, LabelEvent, LabelRecord, LabelSource, RenameEvent
from shiftgraph.workbench.label_state import NO_EVENT, LabelArrays, LabelState


@dataclass(frozen=True)
class LabelChange:
    """A requested change to one image's label.

    Attributes:
        index: The image's index in the data set.
        label: The new label as typed, or None to remove the label.
        previous_label: The label that the user saw. The change is rejected if it is out of date.
        source: How the new label came about.
    """

    index: int
    label: str | None
    previous_label: str | None
    source: LabelSource = "manual"


class Snapshot(NamedTuple):
    """A consistent copy of the label state, for a background job to read without the lock."""

    revision: int
    event_id: int
    arrays: LabelArrays
    is_embedded: np.ndarray
    class_renames: dict[str, str]  # A class of the base model -> its new name, if it has one.

    @property
    def is_usable(self) -> np.ndarray:
        """The mask of images that are embedded, and are not duplicates."""
        return self.is_embedded & self.arrays.is_distinct


class LabelStore:
    """The only writer of labels. Its methods are thread-safe; hold `lock` to read `state`.

    Attributes:
        revision: The number of changes since the store was opened, undo and redo included.
        redo_stack: The undone events with their ids, the next one to redo last.
        on_change: Called after every change, with the lock held.
    """

    def __init__(
        self, dataset: ImageDataset, event_log: EventLog, model_classes: Sequence[str] = ()
    ) -> None:
        """`model_classes` are the classes of the base model, if there is one."""
        self.dataset = dataset
        self.lock = RLock()
        self.state = LabelState(dataset.initial_labels, event_log.read_events(), model_classes)
        self.revision = 0
        self.redo_stack: list[tuple[int, Event]] = []
        self.on_change: Callable[[], object] = lambda: None
        self._event_log = event_log
        self._model_classes = model_classes

    def take_snapshot(self) -> Snapshot:
        with self.lock:
            current_names = {
                name: self.state.get_current_name(name) or name for name in self._model_classes
            }
            return Snapshot(
                self.revision,
                self.state.latest_event_id,
                self.state.arrays.copy(),
                self.dataset.is_embedded.copy(),
                {old: new for old, new in current_names.items() if new != old},
            )

    def identify_images(self, indices: Iterable[int]) -> None:
        """Hash the files that embedding has not reached, so that their saved labels apply."""
        content_keys = self.state.arrays.content_keys
        unread_indices = [index for index in indices if content_keys[index] is None]
        keys = [self.dataset.compute_content_key(index) for index in unread_indices]
        with self.lock:
            self.state.set_content_keys(unread_indices, keys)

    def change_labels(self, changes: Sequence[LabelChange]) -> Event:
        """Apply all of `changes` as one event, or none of them.

        Raises:
            ShiftgraphError: A previous label is out of date, a name is invalid, a file cannot be
                read, or the event cannot be saved.
        """
        self.identify_images(change.index for change in changes)
        file_sizes = [self.dataset.read_file_size(change.index) for change in changes]
        with self.lock:
            self._validate_previous_labels(changes)
            resolved_labels = self._resolve_labels(changes)
            records = {}  # By content key, because duplicates share one record.
            for change, file_size in zip(changes, file_sizes, strict=True):
                key = self.state.arrays.content_keys[change.index]
                if key is None:
                    raise ShiftgraphError(
                        f"Nothing was changed, because {self.dataset.get_name(change.index)} is "
                        "missing or unreadable. Restore the file, or skip it."
                    )
                label, path = resolved_labels[change.label], self.dataset.paths[change.index]
                records[key] = LabelRecord(key, label, change.source, path, file_size)
            return self._commit(LabelEvent(tuple(records.values())))

    def rename_class(self, old_name: str, typed_name: str, allow_merge: bool) -> Event:
        """Rename a class or, with `allow_merge`, merge it into an existing one."""
        with self.lock:
            classes = self.state.classes
            if old_name not in classes:
                raise ShiftgraphError(f"The class “{old_name}” no longer exists.")
            other_classes = [name for name in classes if name != old_name]
            new_name = resolve_class_name(typed_name, other_classes)
            if not allow_merge and new_name in (*other_classes, UNKNOWN):
                raise ShiftgraphError(
                    f"“{new_name}” is in use. Merge the two classes, or choose another name."
                )
            is_model_class = old_name in map(self.state.get_current_name, self._model_classes)
            if is_model_class and new_name == UNKNOWN:
                raise ShiftgraphError(
                    f"“{old_name}” is a class of the model that you started from, so it cannot "
                    f"become “{UNKNOWN}”. Merge it into another class."
                )
            return self._commit(RenameEvent(old_name, new_name))

    def undo(self) -> Event:
        """Undo the latest event, and return it."""
        with self.lock:
            if not self.state.events:
                raise ShiftgraphError("There is nothing to undo.")
            self._event_log.set_undone(self.state.latest_event_id, True)
            event_id, event = self.state.revert_latest_event()
            self.redo_stack.append((event_id, event))
            self._notify_change()
            return event

    def redo(self) -> Event:
        """Apply the event that was undone last, and return it."""
        with self.lock:
            if not self.redo_stack:
                raise ShiftgraphError("There is nothing to redo.")
            event_id, event = self.redo_stack[-1]
            self._event_log.set_undone(event_id, False)
            self.redo_stack.pop()
            self.state.apply_event(event_id, event)
            self._notify_change()
            return event

    def find_orphaned_records(self) -> list[LabelRecord]:
        with self.lock:
            return self.state.find_orphaned_records()

    def find_images_awaiting_embedding(self) -> np.ndarray:
        """Return the indices of the images that the user labelled before they were embedded."""
        has_event = self.state.arrays.event_ids != NO_EVENT
        return np.flatnonzero(has_event & ~self.dataset.is_processed)

    def _validate_previous_labels(self, changes: Sequence[LabelChange]) -> None:
        labels = self.state.arrays.labels
        conflict_count = sum(labels[change.index] != change.previous_label for change in changes)
        if conflict_count:
            raise ShiftgraphError(
                f"Nothing was changed, because {format_count(conflict_count, 'image')} got "
                "another label meanwhile, perhaps in another tab. The page now shows it."
            )

    def _resolve_labels(self, changes: Sequence[LabelChange]) -> dict[str | None, str | None]:
        """Map each typed label to the spelling that is saved."""
        classes = self.state.classes
        resolved_labels: dict[str | None, str | None] = {None: None}
        for change in changes:
            if change.label is None or change.label in resolved_labels:
                continue
            if change.source == "accepted" and change.label not in (*classes, UNKNOWN):
                raise ShiftgraphError(f"The class “{change.label}” no longer exists.")
            name = resolve_class_name(change.label, classes)
            resolved_labels[change.label] = name
            classes.append(name)
        return resolved_labels

    def _commit(self, event: Event) -> Event:
        self.state.apply_event(self._event_log.append_event(event), event)
        self.redo_stack.clear()
        self._notify_change()
        return event

    def _notify_change(self) -> None:
        self.revision += 1
        self.on_change()
