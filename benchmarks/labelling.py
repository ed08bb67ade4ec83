"""Measures the workbench's active learning, with the true labels standing in for the user.

python benchmarks/labelling.py DATA [single_images] [recommended_tasks]
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np
import pandas as pd
from field_datasets import FIELD_DATASETS, load_field_dataset
from harness import Metrics, Table, run_parts

import shiftgraph as sg
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import CUSTOM_FEATURES
from shiftgraph.data.loading import load_training_samples
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.event_log import EventLog
from shiftgraph.workbench.events import LabelSource
from shiftgraph.workbench.incremental_loading import embed_dataset
from shiftgraph.workbench.label_store import LabelChange, LabelStore
from shiftgraph.workbench.model_state import ImagePredictions, ModelState
from shiftgraph.workbench.task_generation import TaskGenerator, sample_candidates
from shiftgraph.workbench.task_scheduler import TaskScheduler
from shiftgraph.workbench.tasks import Task, TaskKind
from shiftgraph.workbench.training import train_model

SEEDS = range(3)
POOL_FRACTION = 0.6  # Of the groups. The others are the test set.
LABELS_PER_CLASS = 10
TARGET_ACCURACY_PERCENT = 90
MAX_ACTION_COUNT = 600


class SimulatedUser:
    """Drives the workbench's components, without their threads, and labels without errors."""

    def __init__(
        self, store: LabelStore, true_labels: np.ndarray, test_samples: EmbeddedSamples
    ) -> None:
        self.store = store
        self.true_labels = true_labels
        self._test_samples = test_samples
        model_state = ModelState(None, ImagePredictions.create_empty(len(true_labels)))
        self._scheduler = TaskScheduler(store, model_state)
        embed_dataset(store, Event())

    def get_next_task(self, kind: TaskKind | None) -> Task | None:
        snapshot = self.store.take_snapshot()
        no_images = np.zeros(len(self.true_labels), bool)
        candidates = sample_candidates(snapshot, no_images, no_images, seed=snapshot.revision)
        generator = TaskGenerator(self.store.dataset, snapshot, candidates)
        self._scheduler.generated_tasks = generator.generate_tasks(self._scheduler.offered_cells)
        return self._scheduler.get_next_task(kind, is_generating=False)

    def assign_true_labels(self, indices: np.ndarray, source: LabelSource = "manual") -> None:
        current_labels = self.store.state.arrays.labels
        self.store.change_labels(
            [
                LabelChange(index, self.true_labels[index], current_labels[index], source)
                for index in indices.tolist()
            ]
        )

    def complete_task(self, task: Task) -> int:
        """Label a page, and return the number of actions. A click, a name or an Enter is one."""
        true_labels = self.true_labels[task.indices]
        if task.is_batch:
            is_majority = true_labels == pd.Series(true_labels).mode()[0]
            self.assign_true_labels(task.indices[is_majority], "cluster")
            if is_majority.all():
                return 1
            # Select the smaller part, then skip one part and name the other.
            return min(is_majority.sum(), (~is_majority).sum()) + 2
        self.assign_true_labels(
            task.indices, "blind_test" if task.kind == "blind_test" else "manual"
        )
        has_suggestion = pd.notna(task.suggestions)
        wrong_count = (has_suggestion & (task.suggestions != true_labels)).sum()
        # A correction is a click and a name. The cursor visits the images without a suggestion.
        return 2 * wrong_count + has_suggestion.any() + (~has_suggestion).sum()

    def measure_accuracy(self, has_label: np.ndarray | None = None) -> Metrics:
        """Return the balanced test accuracy in percent of `closest` and of `label`.

        With the mask `has_label`, fit as if the data had come with those labels and no others.
        """
        dataset, arrays = self.store.dataset, self.store.state.arrays
        if has_label is not None:
            labels = np.where(has_label, self.true_labels, None)
            arrays = replace(arrays, labels=labels, has_initial_label=has_label)
        model = train_model(dataset, arrays, np.arange(len(dataset)))
        predictions = model.predict_samples(self._test_samples)
        predicted = pd.DataFrame({"closest": predictions.closest, "label": predictions.label})
        is_correct = predicted.eq(self._test_samples.label, axis=0)
        return (100 * is_correct.groupby(self._test_samples.label).mean().mean()).to_dict()


@contextmanager
def simulate_user(table: pd.DataFrame, seed: int) -> Iterator[SimulatedUser]:
    """Split `table` by group, and open the workbench on the pool with its labels hidden."""
    rng = np.random.default_rng(seed)
    group_ids = pd.factorize(table["group"].fillna(table["path"]))[0]
    is_in_pool = (rng.random(group_ids.max() + 1) < POOL_FRACTION)[group_ids]
    contents = table["embedding"].map(np.ndarray.tobytes)
    pool, test_table = table[is_in_pool], table[~contents.isin(contents[is_in_pool])]
    pool = pool.iloc[rng.permutation(len(pool))]
    test_samples = EmbeddedSamples.from_arrays(
        np.stack(test_table["embedding"]),
        CUSTOM_FEATURES,
        domain=test_table["domain"],
        label=test_table["label"],
    )
    dataset = ImageDataset(load_training_samples(pool[["domain", "group", "embedding"]]), None)
    with TemporaryDirectory() as directory, closing(EventLog(Path(directory, "log"))) as event_log:
        store = LabelStore(dataset, event_log)
        yield SimulatedUser(store, pool["label"].to_numpy(object), test_samples)


def compare_with_random_sampling(table: pd.DataFrame, seed: int) -> Metrics:
    budget = LABELS_PER_CLASS * table["label"].nunique()
    with simulate_user(table, seed) as user:
        while (remaining_count := budget - user.store.state.arrays.is_labelled.sum()) > 0:
            user.assign_true_labels(user.get_next_task("uncertain").indices[:remaining_count])
        accuracies = {"active learning": user.measure_accuracy()["closest"]}
        random_ranks = [
            np.random.default_rng([seed, draw]).permutation(len(user.true_labels)) for draw in SEEDS
        ]
        for name, label_count in (("random", budget), ("random, twice as many", 2 * budget)):
            accuracies[name] = np.mean(
                [user.measure_accuracy(ranks < label_count)["closest"] for ranks in random_ranks]
            )
    return accuracies


def count_actions_to_target(table: pd.DataFrame, seed: int) -> Metrics:
    """Complete every recommended task until `closest` and `label` each reach the target."""
    action_counts, action_count = {}, 0
    min_class_count = TARGET_ACCURACY_PERCENT / 100 * table["label"].nunique()
    with simulate_user(table, seed) as user:
        while len(action_counts) < 2 and action_count < MAX_ACTION_COUNT:
            action_count += user.complete_task(user.get_next_task(None))
            if len(user.store.state.classes) < min_class_count:
                continue
            for column, accuracy in user.measure_accuracy().items():
                if accuracy >= TARGET_ACCURACY_PERCENT:
                    action_counts.setdefault(column, float(action_count))
    return action_counts


def measure_single_images(data_directory: Path) -> Table:
    results = {}
    for name in FIELD_DATASETS:
        table = load_field_dataset(data_directory, name)
        runs = pd.DataFrame([compare_with_random_sampling(table, seed) for seed in SEEDS])
        results[name] = runs.mean().to_dict()
    return results | {"mean": pd.DataFrame(results).mean(axis=1).to_dict()}


def measure_recommended_tasks(data_directory: Path) -> Table:
    table = sg.embed(data_directory / "office").sort_values("path")
    return {f"seed {seed}": count_actions_to_target(table, seed) for seed in SEEDS}


if __name__ == "__main__":
    run_parts(
        "labelling",
        single_images=measure_single_images,
        recommended_tasks=measure_recommended_tasks,
    )
