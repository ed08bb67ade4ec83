"""Assertions and data shared by the tests of model updates."""

import pandas as pd
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg

FEATURE_COUNT = 16
TEST_TABLE = make_embedding_table(SyntheticDomains(FEATURE_COUNT).draw(40, a="ABC", b="ABC")[-24:])


def make_training_table():
    """Return 81 samples in 9 groups. Site b has no labels for C, and 21 unlabelled samples."""
    domains = SyntheticDomains(FEATURE_COUNT)
    samples = domains.draw(12, a="ABC", b="AB") + domains.draw(7, b="ABC").without_labels()
    return make_embedding_table(samples, group=[f"p{i % 9}" for i in range(len(samples.y))])


def assert_same_model(actual, expected, test_table=TEST_TABLE):
    assert (actual.classes, actual.domains) == (expected.classes, expected.domains)
    assert actual.training_state.counts == expected.training_state.counts
    test_table = test_table[test_table["domain"].isin(expected.domains)][["embedding", "domain"]]
    pd.testing.assert_frame_equal(
        actual.predict(test_table), expected.predict(test_table), atol=1e-3
    )


def save_and_load(model, directory):
    model.save(directory)
    return sg.load(directory)


def read_all_bytes(directory):
    return b"".join(file.read_bytes() for file in directory.rglob("*") if file.is_file())
