import pandas as pd
import pytest

from benchmark.tables import get_labelled_cells, make_feature_table
from shiftgraph.benchmark.open_set import PROTOCOLS


@pytest.mark.parametrize(
    ("case", "unlabelled_count", "test_count"),
    [
        ("2S2T", 140, 140),
        ("2S2T+half", 70, 70),
        ("2S2T+unadapted", 0, 140),
        ("2S2T+half-unknowns", 120, 120),
    ],
)
def test_splits_hide_every_target_label(case, unlabelled_count, test_count):
    splits = list(PROTOCOLS["pacs-4-3"].iterate_splits(make_feature_table(), case, 0))
    assert len(splits) == 6
    for split in splits:
        sources = set("abcd") - set(split.test["domain"])
        expected_cells = {(domain, name) for domain in sources for name in "ABCD"}
        assert get_labelled_cells(split.train) == expected_cells
        assert split.train["label"].isna().sum() == unlabelled_count
        assert len(split.test) == test_count


def test_one_class_variation_has_ninety_percent_majority():
    table = make_feature_table(samples_per_cell=45)
    split = next(PROTOCOLS["pacs-closed"].iterate_splits(table, "1S1T+one-class", 0))
    assert split.test["label"].value_counts(normalize=True).max() == 0.9


def test_combined_protocol_rotates_the_unlabelled_domain():
    classes = [f"c{index:02}" for index in range(31)]
    cells = pd.MultiIndex.from_product([["amazon", "dslr", "webcam"], classes * 2])
    table = cells.to_frame(index=False, name=["domain", "label"])
    splits = PROTOCOLS["office31-combined"].iterate_splits(table, "all", 0)
    domain_pairs = [("amazon", "dslr"), ("dslr", "webcam"), ("webcam", "amazon")]
    for split, (first_domain, second_domain) in zip(splits, domain_pairs, strict=True):
        expected_cells = zip([first_domain] * 10 + [second_domain] * 10, classes, strict=False)
        assert get_labelled_cells(split.train) == set(expected_cells)
        assert len(split.test) == 3 * 31
