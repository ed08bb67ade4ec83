import numpy as np
import pytest
from helpers import make_fast_method

import shiftgraph as sg
from shiftgraph.methods.presets import get_preset


@pytest.mark.parametrize("name", ["association-graph", "degaa", "erm", "stl"])
def test_paper_preset_trains_the_encoder_from_a_random_module(
    name, train_directory, tiny_encoder, tmp_path
):
    preset = get_preset("paper", name)
    method = preset.apply(make_fast_method(name, steps=2))
    assert (method.steps, method.start) == (2, "random")
    model = sg.fit(train_directory, encoder=tiny_encoder, method=method, fine_tune=preset.fine_tune)
    original, tuned = tiny_encoder.weights.arrays, model.encoder.weights.arrays
    assert not np.array_equal(tuned["bn1.running_mean"], original["bn1.running_mean"])
    model.save(tmp_path)
    assert sg.load(tmp_path).predict(train_directory).equals(model.predict(train_directory))


def test_get_preset_rejects_a_method_without_a_paper():
    with pytest.raises(sg.ShiftgraphError, match='`method="association-graph"`'):
        get_preset("paper", None)


def test_get_preset_suggests_the_closest_name():
    with pytest.raises(sg.ShiftgraphError, match="closest is 'paper'"):
        get_preset("papers", "erm")
