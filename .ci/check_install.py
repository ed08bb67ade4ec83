"""Run every command of the main job in this Python environment, which must have no extras."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = Path(sys.executable).with_name("shiftgraph")
STARTUP_TIMEOUT_SECONDS = 120
MAX_INSTALL_MEGABYTES = 900


def run_command(*arguments: object) -> None:
    print("shiftgraph", *arguments, flush=True)
    subprocess.run([COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def send_request(port: int, path: str, body: bytes | None = None) -> bytes:
    connection = HTTPConnection("127.0.0.1", port, timeout=STARTUP_TIMEOUT_SECONDS)
    connection.request("GET" if body is None else "POST", path, body)
    response = connection.getresponse()
    assert response.status == 200, (path, response.status)
    return response.read()


@contextmanager
def run_server(*arguments: object, ready_path: str) -> Iterator[int]:
    """Start a command that serves HTTP, and yield its port once `ready_path` responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    print("shiftgraph", *arguments, flush=True)
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    with subprocess.Popen([COMMAND, *map(str, arguments), "--port", str(port)]) as process:
        try:
            while True:
                try:
                    send_request(port, ready_path)
                    break
                except ConnectionError:
                    assert process.poll() is None and time.monotonic() < deadline
                    time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def check_environment() -> None:
    assert not find_spec("torch"), "This environment has PyTorch."
    files = (file for file in Path(sys.prefix).rglob("*") if not file.is_symlink())
    megabytes = sum(file.stat().st_size for file in files if file.is_file()) / 1e6
    print(f"The environment takes {megabytes:.0f} MB.")
    # The limit is for what `pip install` selects. The oldest ONNX Runtime also requires SymPy.
    assert "--oldest" in sys.argv or megabytes <= MAX_INSTALL_MEGABYTES


def check_workbench(data: Path) -> None:
    """The page's URL has an access token, so it is read from the command's first line."""
    arguments = [str(COMMAND), "label", str(data), "-o", "labels", "--no-browser"]
    print("shiftgraph", *arguments[1:], flush=True)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            port, path = re.search(r"127\.0\.0\.1:(\d+)(/\S+/)", process.stdout.readline()).groups()
            assert b"<html" in send_request(int(port), path)
        finally:
            process.terminate()


def check_main_job() -> None:
    run_command("demo", "-o", "demo")
    train, test, model = Path("demo/train"), Path("demo/test"), Path("demo/model")
    site = min(test.iterdir())
    run_command("inspect", train)
    run_command("embed", train, "-o", "train.parquet")
    run_command("fit", "train.parquet", "-o", "refitted")
    run_command("predict", "refitted", test, "-o", "predictions.csv")
    run_command("evaluate", model, test)
    run_command("count", model, test)
    run_command("crossval", test)
    run_command("adapt", model, test, "-o", "adapted")
    # A guarantee needs labels of every class at a site, which only the adapted model has.
    run_command("policy", "adapted", "--accuracy", 0.7, "-o", "with-policy")
    run_command("share", test, "--domain", site.name, "-o", "shared.site")
    run_command("export", model, "-o", "model.onnx")
    run_command("report", model, test, "-o", "report.html")
    assert "data:image/" in Path("report.html").read_text(encoding="utf-8")

    with run_server("serve", model, ready_path="/health") as port:
        image = min(site.rglob("*.png")).read_bytes()
        (row,) = json.loads(send_request(port, f"/predict?domain={site.name}", image))
        assert row["error"] is None and row["closest"] in row["probabilities"], row
    check_workbench(train)
    run_command("forget", "adapted", "--domain", site.name, "-o", "adapted")


def check_install_hints() -> None:
    """Whatever needs PyTorch must give the command that installs it."""
    for options in ("--fine-tune", "--method=degaa", "--encoder=resnet18", "--device=cuda"):
        arguments = [str(COMMAND), "fit", "demo/train", "-o", "unused", options]
        result = subprocess.run(arguments, capture_output=True, text=True)
        assert re.search(r'pip install "shiftgraph\[torch\]"', result.stderr), result


if __name__ == "__main__":
    check_environment()
    with TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["SHIFTGRAPH_CACHE"] = str(Path(directory, "cache"))
        os.environ.pop("PYTHONPATH", None)
        check_main_job()
        check_install_hints()
