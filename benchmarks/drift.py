"""Drift detection and false positive rates: python benchmarks/drift.py DATA [PART ...]

The model is fitted on 60% of each field set's groups. Streams are drawn from the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from field_datasets import FIELD_DATASETS
from field_models import create_split
from harness import Table, run_parts
from PIL import Image, ImageEnhance, ImageFilter

import shiftgraph as sg
from shiftgraph.analysis.drift import MAX_WINDOW_SIZE, Drift, detect_stream_drift
from shiftgraph.analysis.drift_diagnosis import RECENT_WINDOW_SIZE
from shiftgraph.analysis.drift_reference import get_drift_reference

CORRUPTIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(0.01 * max(image.size))),
    "darkness": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
}
STREAM_LENGTH = 1000
CHECK_INTERVAL = 20  # images


@dataclass
class MonitoredDomain:
    name: str
    method: sg.Method
    test_samples: pd.DataFrame  # of this domain, shuffled

    def check_stream(self, embeddings: pd.Series, start: int = 0) -> Iterator[Drift]:
        """Check every `CHECK_INTERVAL` images after the first `start`, and at the end."""
        features = np.stack(embeddings)
        labels = self.method.predict(features, self.name)
        reference = get_drift_reference(self.method, self.name)
        for end in [*range(start + CHECK_INTERVAL, len(features), CHECK_INTERVAL), len(features)]:
            yield detect_stream_drift(reference, features[:end], labels[:end])

    def detects_change(self, changed_embeddings: pd.Series) -> bool:
        """Return whether there is an alarm when these embeddings follow unchanged ones."""
        before = self.test_samples["embedding"].sample(
            MAX_WINDOW_SIZE, replace=True, random_state=0
        )
        stream = pd.concat([before, changed_embeddings])
        return any(drift.alarm for drift in self.check_stream(stream, MAX_WINDOW_SIZE))


def split_dataset(data_directory: Path, dataset: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training samples, and the test samples in random order."""
    split = create_split(data_directory, dataset, seed=0)
    return split.table[split.is_train], split.table[split.is_test].sample(frac=1, random_state=0)


def fit_domains(
    train: pd.DataFrame, test: pd.DataFrame, excluded_class: str | None = None
) -> list[MonitoredDomain]:
    method = sg.fit(train[train["label"] != excluded_class]).method
    return [
        MonitoredDomain(name, method, samples)
        for name, samples in test.groupby("domain")
        if name in method.domains_
    ]


def embed_corrupted(paths: pd.Series, corruption: str) -> pd.Series:
    images = [CORRUPTIONS[corruption](Image.open(path).convert("RGB")) for path in paths]
    return sg.embed(images)["embedding"]


def summarise_outcomes(outcomes: list[tuple[str, str, bool]]) -> Table:
    """Return the percentage of true outcomes by data set and case, and the mean over data sets."""
    frame = pd.DataFrame(outcomes, columns=["dataset", "case", "outcome"])
    table = 100 * frame.pivot_table("outcome", "dataset", "case", sort=False)
    table.loc["mean"] = table.mean()
    return table.to_dict("index") | {"number of runs": frame["case"].value_counts().to_dict()}


def measure_shift_detection(data_directory: Path) -> Table:
    """An alarm within 50 images of the change."""
    outcomes = []
    for dataset in FIELD_DATASETS:
        train, test = split_dataset(data_directory, dataset)
        for domain in fit_domains(train, test):
            paths = domain.test_samples["path"][:RECENT_WINDOW_SIZE]
            changes = [(name, embed_corrupted(paths, name)) for name in CORRUPTIONS]
            for _, samples in test[test["domain"] != domain.name].groupby("domain"):
                changes.append(("another site", samples["embedding"][:RECENT_WINDOW_SIZE]))
            outcomes += [
                (dataset, case, domain.detects_change(samples)) for case, samples in changes
            ]
    return summarise_outcomes(outcomes)


def measure_novelty_detection(data_directory: Path) -> Table:
    """The status after 100 images, of which half are of a class that `fit` never saw."""
    outcomes = []
    for dataset in FIELD_DATASETS:
        train, test = split_dataset(data_directory, dataset)
        novel_class = sorted(set(train["label"]))[1]
        all_samples = pd.concat([test, train])
        all_novel = all_samples[all_samples["label"] == novel_class]
        for domain in fit_domains(train, test, novel_class):
            novel = all_novel[all_novel["domain"] == domain.name]
            known = domain.test_samples[domain.test_samples["label"] != novel_class]
            if novel.empty or known.empty:
                continue
            stream = pd.concat(
                samples.sample(50, replace=len(samples) < 50, random_state=0)
                for samples in (known, novel)
            )
            *_, last = domain.check_stream(stream.sample(frac=1, random_state=0)["embedding"])
            for status in ("new", "pictures"):
                outcomes.append((dataset, f"status {status}", last.status == status))
    return summarise_outcomes(outcomes)


def draw_unchanged_streams(
    samples: pd.DataFrame, rng: np.random.Generator
) -> dict[str, pd.DataFrame]:
    """With a shifting mix, another class makes up 90% of each 250 images after the first."""

    def compute_weights(majority_class: str) -> pd.Series:
        is_majority = samples["label"] == majority_class
        return 0.9 * is_majority / is_majority.sum() + 0.1 / len(samples)

    majority_classes = rng.choice(samples["label"].unique(), 3)
    phases = [
        samples.sample(STREAM_LENGTH // 4, replace=True, weights=weights, random_state=rng)
        for weights in (None, *map(compute_weights, majority_classes))
    ]
    groups = [group for _, group in samples.groupby(samples["group"].fillna(samples["path"]))]
    pass_count = STREAM_LENGTH // len(samples) + 1
    order = np.concatenate([rng.permutation(len(groups)) for _ in range(pass_count)])
    steady = pd.concat([groups[index] for index in order[:STREAM_LENGTH]])[:STREAM_LENGTH]
    return {"same mix": steady, "shifting mix": pd.concat(phases)}


def measure_false_positives(data_directory: Path) -> Table:
    """Any alarm in 1,000 unchanged images. A group's images are consecutive, and not named."""
    outcomes, rng = [], np.random.default_rng(2)
    for dataset in FIELD_DATASETS:
        for domain in fit_domains(*split_dataset(data_directory, dataset)):
            for case, samples in draw_unchanged_streams(domain.test_samples, rng).items():
                alarms = [
                    drift for drift in domain.check_stream(samples["embedding"]) if drift.alarm
                ]
                outcomes.append((dataset, case, bool(alarms)))
                if alarms:
                    print(f"{dataset}, {case}: {alarms[0].message}", flush=True)
    return summarise_outcomes(outcomes)


if __name__ == "__main__":
    run_parts(
        "drift",
        shifts=measure_shift_detection,
        novel_class=measure_novelty_detection,
        false_positives=measure_false_positives,
    )
