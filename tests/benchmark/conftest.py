from pathlib import Path

import pytest


@pytest.fixture
def scripts_on_path(monkeypatch):
    """Make the modules in benchmarks/ importable."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
