"""The accuracy estimate is that of a random sample, however the other labels were collected."""

from contextlib import closing
from threading import Event

import numpy as np
import pytest
from helpers import SyntheticDomains, make_embedding_table

from shiftgraph.data.loading import load_training_samples
from shiftgraph.workbench.blind_test import (
    RESERVED_FRACTION,
    draw_blind_test_images,
    select_test_sample,
)
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.evaluation import Evaluator
from shiftgraph.workbench.event_log import EventLog
from shiftgraph.workbench.incremental_loading import embed_dataset
from shiftgraph.workbench.label_store import LabelChange, LabelStore
from shiftgraph.workbench.task_generation import sample_candidates
from shiftgraph.workbench.training import build_training_set


@pytest.fixture
def create_store(tmp_path):
    def create(samples, **columns):
        table = load_training_samples(make_embedding_table(samples, **columns))
        store = LabelStore(ImageDataset(table, None), event_log)
        embed_dataset(store, Event())
        return store

    with closing(EventLog(tmp_path / "workbench.sqlite")) as event_log:
        yield create


def assign_labels(store, indices, labels_by_index, source):
    current_labels = store.state.arrays.labels
    store.change_labels(
        [
            LabelChange(index, labels_by_index[index], current_labels[index], source)
            for index in np.asarray(indices).tolist()
        ]
    )


def draw_tests(store, count):
    dataset = store.dataset
    return draw_blind_test_images(
        store.state.arrays, dataset.domain_indices, dataset.is_embedded, count
    )


def get_test_sample(store):
    dataset = store.dataset
    return select_test_sample(store.state.arrays, dataset.domain_indices, dataset.is_embedded)


def create_evaluator(store):
    return Evaluator(store.dataset, store.take_snapshot())


def test_only_blind_tests_are_scored_and_other_labels_do_not_change_the_draw(create_store):
    samples = SyntheticDomains().draw(50, a="AB", b="A")
    store = create_store(samples.without_labels())
    first_draw = draw_tests(store, 10)
    no_images = np.zeros(150, bool)
    candidates = sample_candidates(store.take_snapshot(), no_images, no_images, seed=0)
    assert store.state.arrays.sort_keys[candidates].min() >= RESERVED_FRACTION
    for start, source in ((0, "manual"), (50, "accepted"), (100, "cluster")):
        assign_labels(store, np.arange(start, start + 50), samples.y, source)
    assert not len(get_test_sample(store)[0])
    assert draw_tests(store, 10).tolist() == first_draw.tolist()

    assign_labels(store, first_draw, samples.y, "blind_test")
    indices, weights = get_test_sample(store)
    assert set(indices) == set(first_draw) and not set(draw_tests(store, 10)) & set(first_draw)
    expected_weights = {"a": 100 / 5, "b": 50 / 5}
    assert weights.tolist() == [expected_weights[domain] for domain in samples.domain[indices]]


def test_label_replaced_by_a_suggestion_leaves_the_test_sample(create_store):
    store = create_store(SyntheticDomains().draw(5, a="AB"))
    assign_labels(store, [0], {0: "B"}, "accepted")
    assign_labels(store, [1], {1: "B"}, "confirmed")
    assign_labels(store, [2], {2: "C"}, "manual")
    assert store.state.arrays.ground_truth[:3].tolist() == [None, "B", "C"]
    evaluation = create_evaluator(store).evaluate()
    assert (evaluation.accuracy.image_count, evaluation.excluded_count) == (9, 1)


def test_accepted_labels_do_not_inflate_accuracy(create_store):
    """The true classes are random, but most labels follow a pattern that is easy to learn."""
    samples = SyntheticDomains().draw(150, a="AB")
    true_labels = np.random.default_rng(0).permutation(samples.y)
    store = create_store(samples.without_labels())
    assign_labels(store, [0, 1], samples.y, "manual")
    assign_labels(store, np.arange(2, 300), samples.y, "accepted")
    assign_labels(store, draw_tests(store, 60), true_labels, "blind_test")
    evaluation = create_evaluator(store).evaluate()
    accuracy = evaluation.accuracy
    assert evaluation.blind_test_count == accuracy.image_count == 60 and evaluation.coverage == 1
    assert accuracy.interval.high < 0.75 and accuracy.level == "poor"
    assert len(evaluation.errors) == 60 - accuracy.correct_count


def test_cross_validation_holds_out_whole_groups(create_store):
    """The features carry no class, so only a group's other members could predict its label."""
    rng = np.random.default_rng(0)
    samples = SyntheticDomains().draw(20, a="AB")
    samples.x = rng.normal(size=samples.x.shape)
    group_ids = np.repeat(np.arange(40), 4)
    samples = samples[group_ids]
    samples.x += rng.normal(0, 0.4, samples.x.shape)
    store = create_store(samples, group=group_ids)
    assert create_evaluator(store).evaluate().accuracy.interval.value < 0.75


@pytest.mark.parametrize(
    ("early_classes", "expected_trend"), [("AB", "improving"), ("ABCD", "plateau")]
)
def test_learning_curve_detects_whether_later_labels_helped(
    create_store, early_classes, expected_trend
):
    samples = SyntheticDomains().draw(200, a="ABCD")
    store = create_store(samples.without_labels())
    test_indices = draw_tests(store, 190)
    early_indices = np.flatnonzero(np.isin(samples.y, list(early_classes)))
    assign_labels(store, np.setdiff1d(early_indices, test_indices)[:300], samples.y, "manual")
    assign_labels(store, test_indices, samples.y, "blind_test")
    evaluator = create_evaluator(store)
    evaluation = evaluator.add_learning_curve(evaluator.evaluate())
    assert evaluation.learning_curve.trend == expected_trend, evaluation.learning_curve
    assert sorted(label for _, label in evaluation.cell_recalls) == list("ABCD")


def test_training_set_groups_clusters_and_omits_unlabelled_images_of_biased_domains(create_store):
    domains = SyntheticDomains()
    store = create_store(domains.draw(5, a="AB", b="AB").without_labels() + domains.draw(3, b="AB"))
    assign_labels(store, [0, 4, 8], dict.fromkeys(range(9), "A"), "cluster")
    assign_labels(store, [1, 3], {1: "B", 3: "B"}, "manual")
    training_set = build_training_set(store.dataset, store.state.arrays, np.arange(26))
    groups_in_a = training_set.group[training_set.domain == "a"]
    assert groups_in_a.tolist() == ["named-together-1", None, *["named-together-1"] * 2]
    assert (training_set.domain == "b").sum() == 16
