"""Migration of a format-1 model that has more labelled samples than it stored as exemplars."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes, hash_names

from .assertions import save_and_load

TEMPLATE = Path(__file__).parents[1] / "released" / "format-1" / "prototype-graph" / "model.json"
SAMPLES = SyntheticDomains(feature_count=6).draw(1100, a="AB")
FEATURES = SAMPLES.x.astype(np.float32)
LABEL_INDICES = (SAMPLES.y == "B").astype(np.int64)
CLASS_MEANS = np.stack([FEATURES[SAMPLES.y == label].mean(axis=0) for label in "AB"])
SCATTER = (FEATURES - CLASS_MEANS[LABEL_INDICES]).T @ (FEATURES - CLASS_MEANS[LABEL_INDICES])
EXEMPLAR_COUNT = 2048


@pytest.fixture(scope="module")
def migrated_model(tmp_path_factory):
    """Write `SAMPLES` in format 1, load them, and pass the model through the current format."""
    directory = tmp_path_factory.mktemp("format-1")
    manifest = json.loads(TEMPLATE.read_text())
    manifest |= {"classes": ["A", "B"], "domains": ["a"], "origin": None, "encoder": None}
    embedding_hashes = compute_embedding_hashes(FEATURES).tolist()
    examples = [
        f"{key}\na\n{label}" for key, label in zip(embedding_hashes, SAMPLES.y, strict=True)
    ]
    parts = {
        "history": {"": hash_names(manifest["salt"], "row", [*embedding_hashes, *examples])},
        "method": {
            "summary.sample.x": FEATURES[:EXEMPLAR_COUNT],
            "summary.sample.y": LABEL_INDICES[:EXEMPLAR_COUNT],
            "summary.sample.domain": np.zeros(EXEMPLAR_COUNT, np.int64),
            "summary.sample.bucket": np.arange(EXEMPLAR_COUNT) % 251,
            "summary.cells.domain": np.array([0, 0]),
            "summary.cells.label": np.array([0, 1]),
            "summary.cells.count": np.array([1100, 1100], np.float32),
            "summary.cells.mean": CLASS_MEANS,
            "summary.scatter": SCATTER,
        },
    }
    manifest["sha256"] = {}
    for name, arrays in parts.items():
        content = safetensors.numpy.save(arrays)
        manifest["sha256"][name] = checksum = hashlib.sha256(content).hexdigest()
        (directory / f"{name}-{checksum[:12]}.safetensors").write_bytes(content)
    (directory / "model.json").write_text(json.dumps(manifest))
    return save_and_load(sg.load(directory), directory)


def test_migration_keeps_statistics_of_every_sample(migrated_model):
    state = migrated_model.training_state
    statistics, legacy_factor = state.compute_statistics("a"), state.legacy.scatter_factor
    assert state.counts == {"a": {"A": 1100, "B": 1100}}
    np.testing.assert_allclose(statistics.means, CLASS_MEANS, atol=1e-4)
    scatter = statistics.compute_scatter() + legacy_factor.T @ legacy_factor
    np.testing.assert_allclose(scatter, SCATTER, atol=0.05)


def test_unindexed_samples_can_be_repeated_but_not_changed(migrated_model):
    table = make_embedding_table(SAMPLES)[EXEMPLAR_COUNT:]
    counts = migrated_model.training_state.counts
    assert migrated_model.adapt(table).training_state.counts == counts
    for update in (
        lambda: migrated_model.adapt(table.assign(label="A")),
        lambda: migrated_model.forget(table),
        lambda: migrated_model.rename(classes={"A": "Z"}),
    ):
        with pytest.raises(sg.ShiftgraphError, match="first saved by shiftgraph"):
            update()
