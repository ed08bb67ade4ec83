import pandas as pd
import pytest

from shiftgraph.evaluation.splits import split_by_cell, split_by_group


@pytest.fixture
def table():
    paths = [f"{index:02}" for index in range(21)]
    return pd.DataFrame({"path": paths, "domain": "a", "label": [*"xyz"] * 7})


def test_split_by_cell_rounds_down_and_ignores_row_order(table):
    train = table[split_by_cell(table, 0)]
    assert train["label"].value_counts().tolist() == [5, 5, 5]
    assert set(table[::-1][split_by_cell(table[::-1], 0)]["path"]) == set(train["path"])


def test_split_by_group_keeps_groups_whole(table):
    table["group"] = [f"g{index % 9}" for index in range(21)]
    is_train = split_by_group(table, 0)
    assert set(table["group"][is_train]).isdisjoint(table["group"][~is_train])
    assert 0 < is_train.sum() < 21
