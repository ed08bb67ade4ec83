"""Ambiguous DATA is a question in a terminal, and otherwise an error that lists the options."""

import io
import sys

import numpy as np
import pytest
from helpers import write_image_tree

from shiftgraph.cli import read_options


@pytest.fixture
def patient_tree(tmp_path):
    cells = {"benign": ["P1", "P2"], "malignant": ["P3"]}
    return write_image_tree(
        tmp_path / "slides", cells, np.random.default_rng(0), samples_per_cell=2
    )


def type_answers(monkeypatch, text):
    monkeypatch.setattr(read_options, "_is_interactive", lambda: True)
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))


def test_error_lists_layout_options_outside_terminal(run_cli, patient_tree):
    message, _, _ = run_cli("inspect", patient_tree)
    assert "--layout class/group: 2 classes (benign, malignant), 3 groups" in message
    exit_code, _, log = run_cli("inspect", patient_tree, "--layout", "class/group")
    assert exit_code == 0
    assert "as CLASS/GROUP/image" in log


def test_terminal_asks_until_answer_is_valid(run_cli, patient_tree, monkeypatch):
    type_answers(monkeypatch, "9\n2\n")
    exit_code, _, log = run_cli("inspect", patient_tree)
    assert exit_code == 0
    assert "To skip this question, add --layout class/group" in log
    assert "2 classes, 3 groups" in log


def test_terminal_combines_answers_to_several_questions(run_cli, patient_tree, monkeypatch):
    files = ["benign/P1/0.png", "benign/P1/1.png", "malignant/P3/0.png"]
    rows = "".join(f"{file},{file[0]},{file[-8:-6]},{file[:3]}\n" for file in files)
    (patient_tree / "list.csv").write_text(f"path,camera,batch,finding\n{rows}")
    type_answers(monkeypatch, "1\n2\n")
    exit_code, _, log = run_cli("inspect", patient_tree / "list.csv", "--column", "label=finding")
    assert exit_code == 0
    assert "domain (camera), label (finding), not using batch" in log
