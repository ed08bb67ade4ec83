"""A training state is a function of its set of samples, not of their order, names or history."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SyntheticDomains
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftgraph import PrototypeGraph
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import CUSTOM_FEATURES
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.methods.training_state.deletion import delete_samples
from shiftgraph.methods.training_state.exemplars import ExemplarLimits
from shiftgraph.methods.training_state.renaming import rename_classes_and_domains
from shiftgraph.methods.training_state.serialization import state_from_arrays, state_to_arrays
from shiftgraph.methods.training_state.upsert import upsert_samples

FEATURE_COUNT = 5
SMALL_LIMITS = ExemplarLimits(labelled_per_domain=14)  # A few dozen samples need statistics.
NEW_NAMES = {"a": "z", "b": "y", "A": "Z", "B": "Y", "C": "X"}
rename = np.vectorize(lambda name: NEW_NAMES.get(name, name), [object])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)


@st.composite
def sample_sets(draw):
    """Draw samples, and a generator for the test's own choices."""
    rng, sample_count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(8, 90))
    features = rng.normal(size=(sample_count, FEATURE_COUNT)).astype(np.float32)
    labels = rng.choice(np.array(["A", "A", "B", "C", "unknown", None]), sample_count)
    labels[:4] = [*"ABAB"]
    domains = rng.choice(np.array([*"ab"], object), sample_count)
    return EmbeddedSamples.from_arrays(features, CUSTOM_FEATURES, domain=domains, label=labels), rng


def build_state(*batches):
    state = replace(TrainingState.create_empty(FEATURE_COUNT), limits=SMALL_LIMITS)
    for samples in batches:
        state = state.add_samples(state.index_samples(samples), samples.x)
    return state


def list_exemplars(state):
    return sorted(map(bytes, state.embeddings))


def assert_same_statistics(actual_state, expected_state):
    assert actual_state.counts == expected_state.counts
    assert actual_state.domains == expected_state.domains
    for domain in expected_state.domains:
        actual, expected = (s.compute_statistics(domain) for s in (actual_state, expected_state))
        np.testing.assert_allclose(actual.means, expected.means, atol=1e-4)
        np.testing.assert_allclose(actual.compute_scatter(), expected.compute_scatter(), atol=1e-3)


@seeded
@given(sample_sets())
def test_statistics_equal_their_definition(drawn):
    samples, _ = drawn
    state = build_state(samples)
    for domain in state.domains:
        statistics, scatter = state.compute_statistics(domain), np.zeros((FEATURE_COUNT,) * 2)
        assert set(statistics.labels) == set(samples.label[samples.domain == domain]) & set("ABC")
        for label, count, mean in zip(
            statistics.labels, statistics.counts, statistics.means, strict=True
        ):
            features = samples.x[(samples.domain == domain) & (samples.label == label)]
            assert count == len(features)
            np.testing.assert_allclose(mean, features.mean(axis=0), atol=1e-5)
            scatter += sum(np.outer(offset, offset) for offset in features - features.mean(axis=0))
        np.testing.assert_allclose(statistics.compute_scatter(), scatter, atol=1e-3)


@seeded
@given(sample_sets(), st.integers(1, 4))
def test_add_samples_ignores_order_batching_and_duplicates(drawn, batch_count):
    samples, rng = drawn
    repeated = rng.permutation([*range(len(samples)), *rng.choice(len(samples), 20)])
    batched = build_state(*(samples[batch] for batch in np.array_split(repeated, batch_count)))
    assert_same_statistics(batched, build_state(samples))
    assert list_exemplars(batched) == list_exemplars(build_state(samples))


@seeded
@given(sample_sets())
def test_rename_equals_state_of_renamed_samples(drawn):
    samples, _ = drawn
    renamed = rename_classes_and_domains(build_state(samples), NEW_NAMES, NEW_NAMES)
    expected = build_state(
        replace(samples, domain=rename(samples.domain), label=rename(samples.label))
    )
    assert_same_statistics(renamed, expected)
    assert list_exemplars(renamed) == list_exemplars(expected)


@seeded
@given(sample_sets())
def test_delete_samples_undoes_add_samples(drawn):
    samples, rng = drawn
    is_extra = (rng.random(len(samples)) < 0.4) & (np.arange(len(samples)) >= 4)
    state = build_state(samples[~is_extra], samples[is_extra])
    remaining = delete_samples(state, samples[is_extra]).state
    assert_same_statistics(remaining, build_state(samples[~is_extra]))
    assert not set(list_exemplars(remaining)) & set(map(bytes, samples.x[is_extra]))
    assert len(remaining.index) == (~is_extra).sum()


@seeded
@given(sample_sets())
def test_upsert_equals_state_of_corrected_samples(drawn):
    samples, rng = drawn
    is_wrong = rng.random(len(samples)) < 0.3
    wrong_samples = replace(
        samples,
        label=np.where(is_wrong & samples.labelled, "C", samples.label),
        domain=np.where(is_wrong, "c", samples.domain),
    )
    state, corrections = build_state(wrong_samples), samples[is_wrong]
    corrected, summary = upsert_samples(state, state.index_samples(corrections), corrections.x)
    assert_same_statistics(corrected, build_state(samples))
    assert summary.moved_count == is_wrong.sum()
    assert summary.relabelled_count == (wrong_samples.label != samples.label).sum()


@seeded
@given(sample_sets())
def test_state_is_no_larger_than_its_samples_and_survives_serialization(drawn):
    samples, _ = drawn
    state = build_state(samples)
    for domain, statistics in state.aggregated.items():
        statistics_rows = len(statistics.means) + len(statistics.scatter_factor)
        assert len(state.get_stored(domain)) + statistics_rows <= (samples.domain == domain).sum()
    arrays = state_to_arrays(state, state.classes, state.domains)
    restored = state_from_arrays(arrays, state.classes, state.domains)
    assert_same_statistics(restored, state)
    assert restored.limits == SMALL_LIMITS
    assert list(restored.is_labelled_sample(samples)) == list(samples.labelled)


@settings(seeded, max_examples=4)
@given(st.integers(0, 99))
def test_default_method_ignores_order_names_and_duplicates(seed):
    domains = SyntheticDomains(feature_count=12, seed=seed)
    train = domains.draw(6, a="ABC", b="AB") + domains.draw(7, b="ABC").without_labels()
    test = domains.draw(3, b="ABC")
    repeated = train[domains.rng.permutation(np.arange(10 * len(train.y)) % len(train.y))]
    expected = PrototypeGraph().fit(*train).predict_details(test.x, "b")
    method = PrototypeGraph().fit(repeated.x, rename(repeated.y), rename(repeated.domain))
    actual = method.predict_details(test.x, "y")
    assert list(actual.closest) == list(rename(expected.closest))
    assert actual.confidence == pytest.approx(expected.confidence, abs=5e-3)
    assert actual.unknown_score == pytest.approx(expected.unknown_score, abs=5e-3)
