from collections import Counter

import numpy as np
import pytest

from shiftgraph import ShiftgraphError
from shiftgraph.demo import run_demo, write_demo_images
from shiftgraph.demo.drawing import NOVEL_CLASS, RENDERERS, draw_part


def test_known_classes_are_labelled_at_one_site_and_tested_at_all(tmp_path):
    write_demo_images(tmp_path)
    train_classes = Counter(path.name for path in tmp_path.glob("train/*/*"))
    test_classes = Counter(path.name for path in tmp_path.glob("test/*/*"))
    assert train_classes.pop("unlabelled") == 3
    assert list(train_classes.values()) == [1] * 6
    assert test_classes == dict.fromkeys([*train_classes, NOVEL_CLASS], 3)
    contents = [path.read_bytes() for path in tmp_path.rglob("*.png")]
    assert len(set(contents)) == len(contents)


@pytest.mark.parametrize("domain", RENDERERS)
def test_draw_part_is_determined_by_the_seed(domain):
    first, repeated, other = (
        draw_part("gear", domain, np.random.default_rng(seed)).tobytes() for seed in (0, 0, 1)
    )
    assert first == repeated != other


def test_run_demo_rejects_a_directory_that_has_files(tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    with pytest.raises(ShiftgraphError, match="new or empty"):
        run_demo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
