"""The command as a separate process: imports, pipes, signals and start methods."""

import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import (
    SyntheticDomains,
    count_cached_embeddings,
    make_embedding_table,
    write_image_tree,
)

import shiftgraph as sg

COMMAND = [sys.executable, "-m", "shiftgraph"]


def list_imported_modules(*arguments):
    """Run the command, and return the names of the modules that it imports."""
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shiftgraph", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return set(re.findall(r"^import time:.*\| +(\S+)$", process.stderr, re.MULTILINE))


def test_help_imports_no_numerical_library():
    modules = list_imported_modules("--help")
    assert "typer" in modules
    assert not modules & {"torch", "pandas", "numpy"}


def test_predict_imports_no_training_or_server_library(tmp_path):
    table = make_embedding_table(SyntheticDomains().draw(5, a="AB"))
    sg.fit(table).save(tmp_path / "model")
    table.to_parquet(tmp_path / "data.parquet")
    modules = list_imported_modules("predict", tmp_path / "model", tmp_path / "data.parquet")
    assert "pandas" in modules
    assert not modules & {
        *("torch", "timm", "ray", "fastapi", "uvicorn", "jinja2", "openpyxl"),
        *("sklearn", "scipy.stats", "scipy.optimize", "scipy.spatial", "scipy.cluster"),
    }


def test_closed_stdout_pipe_prints_no_error(train_directory):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = subprocess.run(
        [*COMMAND, "inspect", train_directory],
        stdout=write_descriptor,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(write_descriptor)
    assert process.stderr.count("\n") == 1  # The line that says what was read.


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_interrupted_embed_keeps_earlier_output_and_cache(
    signal_name, tiny_encoder_directory, tmp_path, empty_cache_directory
):
    data = write_image_tree(
        tmp_path / "data", {"a": ["red", "blue"]}, np.random.default_rng(0), 150
    )
    output = tmp_path / "e.parquet"
    output.write_text("earlier")
    options = "-o", output, "--encoder", tiny_encoder_directory, "--image-size", "1024"
    with subprocess.Popen(
        [*COMMAND, "embed", data, *options],
        stderr=subprocess.PIPE,
        text=True,
        # A background job of a shell inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not count_cached_embeddings(empty_cache_directory) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(getattr(signal, signal_name))
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (130, -signal.SIGKILL)
    assert output.read_text() == "earlier"
    assert 0 < count_cached_embeddings(empty_cache_directory) < 300


def test_fit_needs_no_main_guard_under_spawn(
    train_directory, tiny_encoder_directory, tmp_path, empty_cache_directory
):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, sys, shiftgraph as sg\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print(sg.fit(sys.argv[1], encoder=sys.argv[2], image_size=32).classes)\n"
    )
    command = [sys.executable, script, train_directory, tiny_encoder_directory]
    assert subprocess.check_output(command, text=True) == "['blue', 'green', 'red']\n"


WINDOWS_CLOSED_PIPE_SCRIPT = """
import errno, sys
from shiftgraph import cli
def write_to_closed_pipe():
    raise OSError(errno.EINVAL, "Invalid argument")
cli._run_app, sys.platform = write_to_closed_pipe, "win32"
cli.main()
"""


def test_closed_stdout_pipe_on_windows_prints_no_error():
    process = subprocess.run(
        [sys.executable, "-c", WINDOWS_CLOSED_PIPE_SCRIPT], capture_output=True
    )
    assert (process.returncode, process.stderr) == (141, b"")
