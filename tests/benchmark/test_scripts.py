"""The scripts in benchmarks/, and the docs that are generated from their results."""

from importlib import import_module
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("scripts_on_path")
SCRIPT_PATHS = sorted((Path(__file__).parents[2] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("path", SCRIPT_PATHS, ids=lambda path: path.name)
def test_script_imports(path):
    assert Path(import_module(path.stem).__file__) == path


def test_generated_docs_match_results():
    from render_docs import render_files

    for path, expected_text in render_files().items():
        assert path.read_text("utf-8") == expected_text, "Run benchmarks/render_docs.py."
