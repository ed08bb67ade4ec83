"""The custom method in docs/methods.md, which uses only the public interface."""

import re
import runpy
from pathlib import Path

import numpy as np

import shiftgraph as sg

PAGE = Path(__file__).parents[2] / "docs" / "methods.md"


def test_documented_method_fits_saves_and_exports(
    train_directory, holdout_directory, tiny_encoder, tmp_path
):
    script = tmp_path / "ridge.py"
    script.write_text(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[-1])
    method = runpy.run_path(str(script))["Ridge"](penalty=1e-3)
    model = sg.fit(train_directory, method=method, encoder=tiny_encoder)
    assert model.evaluate(holdout_directory)["accuracy"] > 0.8

    model.save(tmp_path / "model")
    expected = model.predict(holdout_directory)["confidence"]
    actual = sg.load(tmp_path / "model").predict(holdout_directory)["confidence"]
    assert np.array_equal(actual, expected)
    sg.export_onnx(model, tmp_path / "model.onnx")  # which compares the file with `predict`
