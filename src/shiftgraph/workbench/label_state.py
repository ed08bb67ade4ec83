"""The current label of each image: its initial label from the data, with the events replayed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
import pandas as pd

from shiftgraph.data.names import UNKNOWN, normalise_name
from shiftgraph.workbench.events import Event, LabelEvent, LabelRecord, RenameEvent

NO_EVENT = 0  # Event ids start at 1.


@dataclass
class LabelArrays:
    """The label state of every image. Each array has shape (n_images,).

    Attributes:
        content_keys: The hash of the image's content, or None until its file has been read.
        sort_keys: From 0 to 1, derived from the content key: a random order that never changes.
        is_distinct: False for a duplicate of another image, and until the file has been read.
        has_initial_label: Whether the data supplied a label.
        labels: A class, "unknown" or None.
        event_ids: The latest event that set the label, or `NO_EVENT`.
        cluster_event_ids: The event that labelled the image as part of a cluster, or `NO_EVENT`.
        is_blind_tested: Whether the user answered a blind test on the image.
        ground_truth: The label if the model did not influence it, and otherwise None.
    """

    content_keys: np.ndarray
    sort_keys: np.ndarray
    is_distinct: np.ndarray
    has_initial_label: np.ndarray
    labels: np.ndarray
    event_ids: np.ndarray
    cluster_event_ids: np.ndarray
    is_blind_tested: np.ndarray
    ground_truth: np.ndarray

    @classmethod
    def create_empty(cls, image_count: int) -> Self:
        return cls(
            content_keys=np.full(image_count, None),
            sort_keys=np.ones(image_count),
            is_distinct=np.zeros(image_count, bool),
            has_initial_label=np.zeros(image_count, bool),
            labels=np.full(image_count, None),
            event_ids=np.full(image_count, NO_EVENT, np.int64),
            cluster_event_ids=np.full(image_count, NO_EVENT, np.int64),
            is_blind_tested=np.zeros(image_count, bool),
            ground_truth=np.full(image_count, None),
        )

    @property
    def is_labelled(self) -> np.ndarray:
        return pd.notna(self.labels)

    def copy(self) -> Self:
        return type(self)(**{name: array.copy() for name, array in vars(self).items()})


class LabelState:
    """Replays events into `arrays`. It is not thread-safe: `LabelStore` holds its lock.

    Events name images by content key, so duplicates of an image share one label. An event takes
    effect on an image once `set_content_keys` has recorded which image has that key.

    Attributes:
        events: The events in effect, by id, oldest first.
        renames: The rename events among them.
        arrays: The state of each image.
        label_counts: The number of images with each label, None included.
        class_indices: Each class's index, which fixes its colour and keyboard shortcut.
    """

    def __init__(
        self,
        initial_labels: np.ndarray,
        events: dict[int, Event],
        model_classes: Sequence[str] = (),
    ) -> None:
        """`model_classes` are those of the base model. They exist even without any image."""
        self.events: dict[int, Event] = {}
        self.renames: dict[int, RenameEvent] = {}
        self._histories: dict[str, list[tuple[int, LabelRecord]]] = defaultdict(list)
        self._indices_by_key: dict[str, list[int]] = {}
        for event_id, event in events.items():
            self._index_event(event_id, event)

        self._initial_labels = initial_labels.copy()
        self._model_classes = model_classes
        data_classes = sorted(set(initial_labels) - {None, *model_classes})
        self._initial_classes = [*model_classes, *data_classes]
        self.arrays = LabelArrays.create_empty(len(initial_labels))
        self.arrays.has_initial_label[:] = pd.notna(initial_labels)
        self._replay_all()

    @property
    def classes(self) -> list[str]:
        """The classes that have images or belong to the base model, in order of creation."""
        model_classes = {self.get_current_name(name) for name in self._model_classes}
        names = sorted(self.class_indices, key=self.class_indices.__getitem__)
        return [name for name in names if self.label_counts[name] or name in model_classes]

    @property
    def latest_event_id(self) -> int:
        return next(reversed(self.events), NO_EVENT)

    def get_current_name(self, name: str | None, event_id: int = NO_EVENT) -> str | None:
        """Return the present name of the class that was called `name` at the event `event_id`.

        Returns None for None, and for a class whose creation has been undone.
        """
        if name is None:
            return None
        for rename_id, rename in self.renames.items():
            if rename_id > event_id and normalise_name(rename.old_name) == normalise_name(name):
                name = rename.new_name
        return self._spellings.get(normalise_name(name))

    def get_current_names(self, names: np.ndarray, event_id: int = NO_EVENT) -> np.ndarray:
        """Apply `get_current_name` to an object array."""
        codes, distinct_names = pd.factorize(names)
        current_names = [self.get_current_name(name, event_id) for name in distinct_names]
        return np.array([*current_names, None], object)[codes]  # The code of None is -1.

    def set_content_keys(self, indices: Iterable[int], keys: Iterable[str | None]) -> None:
        """Record the content keys of some images, and apply the events that name those keys."""
        for index, key in zip(indices, keys, strict=True):
            if key is None or self.arrays.content_keys[index] is not None:
                continue
            duplicate_indices = self._indices_by_key.setdefault(key, [])
            self.arrays.content_keys[index] = key
            self.arrays.is_distinct[index] = not duplicate_indices
            self.arrays.sort_keys[index] = crc32(key.encode()) / 2**32
            duplicate_indices.append(index)
            if len(duplicate_indices) > 1 or key in self._histories:
                self._replay_history(key, [duplicate_indices[0], index])

    def apply_event(self, event_id: int, event: Event) -> None:
        self._index_event(event_id, event)
        self._replay_affected(event)

    def revert_latest_event(self) -> tuple[int, Event]:
        """Remove the latest event's effect, and return its id and the event."""
        event_id, event = self.events.popitem()
        if isinstance(event, RenameEvent):
            del self.renames[event_id]
        else:
            for record in event.records:
                self._histories[record.content_key].pop()
        self._replay_affected(event)
        return event_id, event

    def get_image_indices(self, event: Event) -> list[int]:
        """Return the images that a label event names. A rename names none."""
        records = event.records if isinstance(event, LabelEvent) else ()
        return [
            index
            for record in records
            for index in self._indices_by_key.get(record.content_key, ())
        ]

    def is_confirmed(self, index: int) -> bool:
        """Return whether the image's latest event was the dismissal of a label issue."""
        history = self._histories.get(self.arrays.content_keys[index])
        if not history:
            return False
        _, latest_record = history[-1]
        return latest_record.source == "confirmed"

    def find_orphaned_records(self) -> list[LabelRecord]:
        """Return the latest record of each content key that no image is known to have."""
        return [
            history[-1][1]
            for key, history in self._histories.items()
            if history and key not in self._indices_by_key
        ]

    def _index_event(self, event_id: int, event: Event) -> None:
        self.events[event_id] = event
        if isinstance(event, RenameEvent):
            self.renames[event_id] = event
        else:
            for record in event.records:
                self._histories[record.content_key].append((event_id, record))

    def _replay_affected(self, event: Event) -> None:
        if isinstance(event, RenameEvent):
            self._replay_all()
            return
        self._index_classes()
        for record in event.records:
            key = record.content_key
            self._replay_history(key, self._indices_by_key.get(key, []))

    def _replay_all(self) -> None:
        self._index_classes()
        initial_labels = self.get_current_names(self._initial_labels)
        self.arrays.labels[:] = self.arrays.ground_truth[:] = initial_labels
        self.label_counts = Counter(initial_labels.tolist())
        for key, indices in self._indices_by_key.items():
            if len(indices) > 1 or key in self._histories:
                self._replay_history(key, indices)

    def _replay_history(self, key: str, indices: list[int]) -> None:
        """Recompute the state of the images at `indices`, which all have the content key `key`."""
        arrays = self.arrays
        duplicate_label = next(filter(None, self._initial_labels[indices]), None)
        for index in indices:
            self._initial_labels[index] = self._initial_labels[index] or duplicate_label
            label = ground_truth = self.get_current_name(self._initial_labels[index])
            event_id = cluster_event_id = NO_EVENT
            is_blind_tested = False
            for event_id, record in self._histories.get(key, ()):
                label = self.get_current_name(record.label, event_id)
                ground_truth = _update_ground_truth(ground_truth, label, record)
                is_blind_tested |= record.source in ("blind_test", "undecidable")
                if record.source == "cluster":
                    cluster_event_id = event_id

            self.label_counts[arrays.labels[index]] -= 1
            self.label_counts[label] += 1
            arrays.labels[index] = label
            arrays.ground_truth[index] = ground_truth
            arrays.has_initial_label[index] = duplicate_label is not None
            arrays.event_ids[index] = event_id
            arrays.cluster_event_ids[index] = cluster_event_id
            arrays.is_blind_tested[index] = is_blind_tested

    def _index_classes(self) -> None:
        """Give each class one spelling, and an index that no change to another class alters.

        The data's spelling wins, so `spring` becomes `Spring` if the data later gains that class.
        """
        spellings = {normalise_name(name): name for name in self._initial_classes}
        spellings[UNKNOWN] = UNKNOWN
        indices = {key: index for index, key in enumerate(spellings)}
        next_index = len(indices)
        for event in self.events.values():
            if isinstance(event, RenameEvent):
                old_key, new_key = normalise_name(event.old_name), normalise_name(event.new_name)
                spellings[new_key] = event.new_name
                if old_key in indices:
                    indices.setdefault(new_key, indices.pop(old_key))
            for name in event.class_names:
                if (key := normalise_name(name)) not in indices:
                    spellings[key] = name
                    indices[key] = next_index
                    next_index += 1
        unknown_index = indices.pop(UNKNOWN)  # "unknown" is not a class, and uses up no index.
        self._spellings = spellings
        self.class_indices = {
            spellings[key]: index - (index > unknown_index) for key, index in indices.items()
        }


def _update_ground_truth(
    ground_truth: str | None, label: str | None, record: LabelRecord
) -> str | None:
    """Return an image's ground truth after `record` gave it `label`."""
    if record.source == "blind_test":
        return label
    if record.source == "undecidable" or ground_truth is None:
        return None
    if record.source == "manual":
        return label
    # The old label is now known to be wrong, and the new one was influenced by the model.
    return ground_truth if label == ground_truth else None
