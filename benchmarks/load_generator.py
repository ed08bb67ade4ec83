"""Starts an HTTP server on the loopback interface, and measures its throughput."""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from typing import NamedTuple

import psutil
from harness import measure_seconds

from shiftgraph.utils import http_server

CLIENT_COUNT = 8
PORT_PLACEHOLDER = "PORT"
TIMEOUT_SECONDS = 120
BOUNDARY = "shiftgraph-benchmark"


class Server(NamedTuple):
    port: int
    process: psutil.Popen

    def connect(self) -> HTTPConnection:
        return HTTPConnection(http_server.LOOPBACK, self.port, timeout=TIMEOUT_SECONDS)

    def get_status(self, path: str) -> int:
        with closing(self.connect()) as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    def is_ready(self) -> bool:
        try:
            return self.get_status("/health") == HTTPStatus.OK
        except ConnectionError:
            return False

    def get_cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system


@contextmanager
def start_server(*arguments: object) -> Iterator[Server]:
    """Run Python with `arguments`, in which `PORT_PLACEHOLDER` is replaced by a free port."""
    with http_server.bind_socket() as free_socket:
        port = free_socket.getsockname()[1]
    words = [str(port if argument == PORT_PLACEHOLDER else argument) for argument in arguments]
    server = Server(port, psutil.Popen([sys.executable, *words], stdout=subprocess.DEVNULL))
    try:
        while not server.is_ready():
            if server.process.poll() is not None:
                raise RuntimeError(f"The server exited before it was ready: {words}")
            time.sleep(0.1)
        yield server
    finally:
        if server.process.poll() is None:
            server.process.kill()
            server.process.wait()


def encode_multipart(file_content: bytes) -> bytes:
    """Return a multipart/form-data body with one field, `file`."""
    header = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\n'
    return header.encode() + file_content + f"\r\n--{BOUNDARY}--\r\n".encode()


def measure_throughput(server: Server, bodies: list[bytes]) -> float:
    """Return the requests per second when `CLIENT_COUNT` clients each wait for their response."""
    pending_bodies = iter(bodies)
    headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}

    def run_client(_: int) -> None:
        with closing(server.connect()) as connection:
            for body in pending_bodies:
                connection.request("POST", "/predict", body, headers)
                response = connection.getresponse()
                content = response.read()
                assert response.status == HTTPStatus.OK, content

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        elapsed = measure_seconds(lambda: list(pool.map(run_client, range(CLIENT_COUNT))))
    return len(bodies) / elapsed
