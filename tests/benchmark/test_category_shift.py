import numpy as np
import pytest

from benchmark.tables import get_labelled_cells, make_feature_table
from shiftgraph.benchmark.category_shift import ASSIGNMENTS, PROTOCOLS, list_classes


@pytest.mark.parametrize("dataset", ASSIGNMENTS)
def test_assignments_cover_every_class_at_the_stated_rate(dataset):
    classes = list_classes(dataset)
    for rate, classes_by_domain in ASSIGNMENTS[dataset].items():
        class_lists = [names.split() for names in classes_by_domain.values()]
        assert sorted(set().union(*class_lists)) == classes
        labelled_fraction = np.mean([len(names) for names in class_lists]) / len(classes)
        assert 100 * (1 - labelled_fraction) == pytest.approx(int(rate), abs=5.01)


def test_pacs_labels_each_class_in_consecutive_domains():
    (split,) = PROTOCOLS["pacs"].iterate_splits(make_feature_table(), "50", 1)
    assert get_labelled_cells(split.train) == {
        ("abcd"[(class_index + 1 + offset) % 4], class_name)
        for class_index, class_name in enumerate("ABCDEFG")
        for offset in (0, 1)
    }
    assert (len(split.train), len(split.test)) == (14 * 8, 28 * 2)
    assert set(split.train["path"]).isdisjoint(split.test["path"])


def test_many_sites_assigns_three_classes_to_each_subdomain():
    table = make_feature_table("a", samples_per_cell=200)
    (split,) = PROTOCOLS["many-sites"].iterate_splits(table, "all", 0)
    assert split.train["domain"].nunique() == 38
    assert set(split.train.query("domain == 'a-2'")["label"]) == set("GAB")
