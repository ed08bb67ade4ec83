import numpy as np
import pytest
from helpers import make_fast_method

import shiftgraph as sg
from benchmark.tables import make_feature_table
from shiftgraph.benchmark import format_result, run_benchmark
from shiftgraph.benchmark.field import TASKS
from shiftgraph.benchmark.group_split import GroupSplit


@pytest.fixture
def group_split():
    table = make_feature_table(samples_per_cell=30)
    cell_keys = table["domain"] + table["label"]
    group_numbers = table.groupby(cell_keys).cumcount() // 2
    return GroupSplit(table.assign(group=cell_keys + group_numbers.astype(str)), seed=0)


def collect_means(result):
    """Return method -> metric -> mean."""
    means = {}
    for row in result["results"]:
        metrics = {name: summary["mean"] for name, summary in row["figures"].items()}
        means.setdefault(row["method"], {}).update(metrics)
    return means


def test_field_suite_reports_every_metric_for_each_method():
    methods = ["prototype-graph", "unit-logistic", make_fast_method("degaa")]
    table = make_feature_table("abc", "ABCDEF", 20)
    result = run_benchmark("field", table, methods=methods, seeds=1)
    means = collect_means(result)
    assert [len(metrics) for metrics in means.values()] == [25] * 3
    for metric_name in ("missing H", "open HOS", "5-shot"):
        assert means["prototype-graph"][metric_name] > 0.9
    assert "skew change, new site" in format_result(result)


def test_learning_curve_agrees_with_few_shot_and_new_site_tasks():
    table = make_feature_table("ab", "ABCD", 12)
    noise = np.random.default_rng(0).normal(0, 3, (len(table), 48))
    table["embedding"] = list(np.stack(table["embedding"]) + noise)
    curve = collect_means(run_benchmark("learning-curve", table, cases=[0, 5], seeds=1))
    suite = collect_means(run_benchmark("field", table, cases=["few_shot", "new-site"], seeds=1))
    assert list(curve) == ["prototype-graph", "unit-logistic"]
    for method, metrics in curve.items():
        assert metrics["0-shot, unlabelled"] == suite[method]["new site"] < 1
        assert metrics["5-shot"] == suite[method]["5-shot"]


@pytest.mark.parametrize(
    ("protocol", "case", "message"),
    [("field", "newsite", "closest is 'new-site'"), ("learning-curve", "-1", "number of labels")],
)
def test_invalid_case_raises(protocol, case, message):
    with pytest.raises(sg.ShiftgraphError, match=message):
        run_benchmark(protocol, make_feature_table(), cases=[case])


@pytest.mark.parametrize("task_name", TASKS)
def test_task_never_scores_a_training_group(task_name, group_split):
    splits = []

    def predict_truth(split):
        splits.append(split)
        labels = dict.fromkeys(["truth", "label", "closest"], split.test["label"])
        return split.test[["domain"]].assign(**labels, confidence=0.9, unknown_score=0)

    assert list(TASKS[task_name](group_split, predict_truth))
    for split in splits:
        assert set(split.train["group"]).isdisjoint(split.test["group"])


def test_select_shots_is_nested_and_takes_one_sample_per_group(group_split):
    is_candidate = group_split.is_train & (group_split.domains == "a")
    one_shot, three_shots = (group_split.select_shots(is_candidate, count) for count in (1, 3))
    shots = group_split.table[three_shots]
    assert shots["label"].value_counts().to_dict() == dict.fromkeys("ABCDEFG", 3)
    assert shots["group"].is_unique
    assert three_shots[one_shot].all() and is_candidate[three_shots].all()


def test_group_split_excludes_duplicates_of_training_samples():
    table = make_feature_table()
    half = len(table) // 2
    table["embedding"] = list(table["embedding"][:half]) * 2
    split = GroupSplit(table, seed=0)
    has_copy_in_train = np.roll(split.is_train, half)
    assert (split.is_test == (~split.is_train & ~has_copy_in_train)).all()
