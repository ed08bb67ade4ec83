"""`shiftgraph serve` as users run it: in its own process, on a free loopback port."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image
from workbench.client import wait_until

import shiftgraph as sg

TIMEOUT_SECONDS = 60
needs_sigterm = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")


@contextmanager
def start_server(model_directory, home):
    """Serve a copy of the model. Every directory that the process may write to is `home`."""
    shutil.copytree(model_directory, home / "model")
    directories = dict.fromkeys(["HOME", "TMPDIR", "SHIFTGRAPH_CACHE"], str(home))
    environment = os.environ | directories | {"SHIFTGRAPH_TOKEN": ""}
    command = [sys.executable, "-m", "shiftgraph", "serve", "model", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=home, env=environment, **pipes) as process:
        try:
            url = re.search(r"http://127.0.0.1:(\d+)", process.stdout.readline())
            assert url, process.stderr.read()
            with httpx.Client(base_url=url[0], trust_env=False, timeout=TIMEOUT_SECONDS) as client:
                address = ("127.0.0.1", int(url[1]))
                yield SimpleNamespace(process=process, client=client, home=home, address=address)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(model_directory, tmp_path_factory):
    """Shared by the tests that neither replace its model nor stop it."""
    with start_server(model_directory, tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def private_server(model_directory, tmp_path):
    with start_server(model_directory, tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def red_image(holdout_directory):
    return (holdout_directory / "a/red/0.png").read_bytes()


@contextmanager
def send_headers(server, content_length, extra_headers=""):
    """Yield the connection of a /predict request whose body has not been sent."""
    with socket.create_connection(server.address, TIMEOUT_SECONDS) as connection:
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n"
        connection.sendall(f"{head}{extra_headers}\r\n".encode())
        yield connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.load(response)


def test_server_is_ready_once_it_prints_its_url(server, model_directory):
    expected = {"status": "ok", "model": sg.load(model_directory).version}
    assert server.client.get("/health").json() == expected


def test_concurrent_clients_get_their_own_predictions(server, model, holdout_directory):
    expected = model.predict(holdout_directory)

    def post_image(row):
        content = Path(row.path).read_bytes()
        return server.client.post("/predict", params={"domain": row.domain}, content=content).json()

    with ThreadPoolExecutor(8) as pool:
        rows = [row for (row,) in pool.map(post_image, expected.itertuples())]
    assert [row["domain"] for row in rows] == list(expected.domain)
    assert [row["label"] for row in rows] == list(expected.label)
    assert [row["confidence"] for row in rows] == pytest.approx(list(expected.confidence), abs=1e-3)


def test_upload_writes_no_file(server):
    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in [server.home, *server.home.rglob("*")]}

    times_before, large_file = read_modification_times(), io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    Image.fromarray(noise).save(large_file, "BMP")
    (row,) = server.client.post("/predict", files={"f": ("a.bmp", large_file.getvalue())}).json()
    assert (row["path"], row["error"]) == ("a.bmp", None)
    assert read_modification_times() == times_before


def test_oversized_content_length_is_rejected_before_the_body(server):
    with send_headers(server, 10**10) as connection:
        status, body = read_response(connection)
    assert status == 413 and "64 MiB" in body["detail"]


def test_oversized_chunked_body_is_rejected(server):
    response = server.client.post("/predict", content=(bytes(2**20) for _ in range(66)))
    assert response.status_code == 413


def test_stalled_upload_does_not_block_other_requests(server, red_image):
    with send_headers(server, len(red_image)) as stalled:
        stalled.sendall(red_image[:10])
        assert server.client.post("/predict", content=red_image).json()[0]["closest"] == "red"
        stalled.sendall(red_image[10:])
        assert read_response(stalled)[1][0]["closest"] == "red"


def test_foreign_host_and_origin_are_rejected(server):
    for headers in ({"host": "example.com"}, {"origin": "https://example.com"}):
        assert server.client.get("/model", headers=headers).status_code == 403


def test_responses_conform_to_openapi_schema(server, tmp_path):
    url = str(server.client.base_url.join("/openapi.json"))
    command = [sys.executable, "-m", "schemathesis.cli", "run", url, "--max-examples", "10"]
    options = ["--generation-deterministic", "--suppress-health-check", "all", "--no-color"]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "5 total" in result.stdout, result.stdout + result.stderr


def test_reload_serves_a_new_model_and_skips_a_damaged_one(
    private_server, train_directory, tiny_encoder, red_image
):
    client, directory, stop_event = private_server.client, private_server.home / "model", Event()
    old_model = sg.load(directory)
    new_model = sg.fit(train_directory / "a", encoder=tiny_encoder, domain="c")

    def post_until_stopped():
        rows = []
        while not stop_event.is_set():
            rows += client.post("/predict", content=red_image).raise_for_status().json()
        return rows + client.post("/predict", content=red_image).json()

    def get_model_info():
        return client.get("/model").json()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(post_until_stopped) for _ in range(2)]
        try:
            next(directory.glob("method-*")).write_bytes(b"damaged")
            wait_until(lambda: get_model_info()["replacement_refused"])
            assert get_model_info()["model"] == old_model.version
            new_model.save(directory)
            wait_until(lambda: get_model_info()["model"] == new_model.version)
        finally:
            stop_event.set()
    assert (get_model_info()["domains"], get_model_info()["replacement_refused"]) == (["c"], None)
    rows = [row for future in futures for row in future.result()]
    assert {(row["model"], row["domain"] == "c") for row in rows} == {
        (old_model.version, False),
        (new_model.version, True),
    }


@needs_sigterm
def test_shutdown_finishes_requests_in_progress(private_server, model, red_image):
    def is_refusing_connections():
        with socket.socket() as probe:
            return probe.connect_ex(private_server.address) != 0

    process = private_server.process
    with send_headers(private_server, len(red_image), "Expect: 100-continue\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        process.send_signal(signal.SIGTERM)
        wait_until(is_refusing_connections)
        connection.sendall(red_image)
        _, (row,) = read_response(connection)
    assert (row["closest"], row["model"]) == ("red", model.version)
    _, log = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0 and "Traceback" not in log


@needs_sigterm
def test_malformed_requests_do_not_flood_the_log(private_server):
    for index in range(20):
        with socket.create_connection(private_server.address, TIMEOUT_SECONDS) as connection:
            connection.sendall(b"not a request line\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 400")
        headers = {"content-type": "multipart/form-data; boundary=x"}
        private_server.client.post("/predict", content=b"--%d" % index, headers=headers)
        private_server.client.post("/predict", files={"f": ("patient-name.png", b"damaged")})
    private_server.process.send_signal(signal.SIGTERM)
    _, log = private_server.process.communicate(timeout=TIMEOUT_SECONDS)
    assert log.count("Invalid HTTP request") == log.count("boundary") == 1
    assert len(log.splitlines()) < 20 and "patient-name" not in log
