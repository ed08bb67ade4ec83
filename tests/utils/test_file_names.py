from pathlib import PureWindowsPath

import pytest

from shiftgraph.utils.file_names import sanitise_file_name

UNSAFE_NAMES = ["..", ".", "a/b", "a\\b", "C:", "nul", "COM1.x", "a.", "a\n", "é" * 300, "é" * 301]


@pytest.mark.parametrize("name", UNSAFE_NAMES)
def test_sanitise_returns_one_short_path_component(name):
    safe_name = sanitise_file_name(name)
    assert safe_name != name
    assert PureWindowsPath(safe_name).name == safe_name
    assert len(safe_name.encode()) < 230


def test_sanitise_keeps_different_names_different():
    names = [*UNSAFE_NAMES, "a%2Fb"]
    assert len(set(map(sanitise_file_name, names))) == len(names)


@pytest.mark.parametrize("name", ["red fox", "猫", "console"])
def test_sanitise_preserves_ordinary_names(name):
    assert sanitise_file_name(name) == name
