"""The connection limits, on a server that runs in a thread of this process."""

import select
import socket
import time
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from threading import Event, Thread

import pytest
from fastapi import Request, Response
from workbench.client import wait_until

from shiftgraph.utils import http_server
from shiftgraph.utils.http_protocol import ConnectionLimits

TIMEOUT_SECONDS = 60
SHORT_SECONDS = 0.3
NEVER_SECONDS = 3600
GET_REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST_HEADERS = (
    b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n"
)


class RunningServer:
    def __init__(self, stack, limits):
        app = http_server.create_base_app("test")
        app.get("/")(lambda: "ok")
        app.get("/large")(lambda: Response(bytes(32 * 2**20)))

        @app.post("/")
        async def count_bytes(request: Request):
            return len(await request.body())

        listener, is_ready = stack.enter_context(http_server.bind_socket()), Event()
        self._stack, self._address = stack, listener.getsockname()
        self._server = http_server.GracefulServer(app, limits, is_ready.set)
        thread = Thread(target=self._server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, self._server, "should_exit", True)
        assert is_ready.wait(TIMEOUT_SECONDS)

    @property
    def connection_count(self):
        return len(self._server.server_state.connections)

    def connect(self, first_bytes=b""):
        connection = socket.create_connection(self._address, TIMEOUT_SECONDS)
        connection.sendall(first_bytes)
        return self._stack.enter_context(connection)

    def start_upload(self):
        """Return a connection whose request waits for one more byte."""
        connection = self.connect(POST_HEADERS)
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        return connection


@pytest.fixture
def start_server():
    """A function that starts a server, on which only the given timeouts expire."""
    timeouts = {"header_timeout_seconds": NEVER_SECONDS, "idle_timeout_seconds": NEVER_SECONDS}
    with ExitStack() as stack:
        yield lambda **limits: RunningServer(stack, ConnectionLimits(**timeouts | limits))


def read_status(connection):
    response = HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def is_closed(connection):
    """Wait for the server's next byte, and return whether it closed the connection instead."""
    with suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def trickle_until_closed(connection):
    def send_byte_and_poll():
        with suppress(ConnectionError):
            connection.sendall(b"x")
        readable, _, _ = select.select([connection], [], [], 0)
        return readable

    wait_until(send_byte_and_poll)
    assert is_closed(connection)


@pytest.mark.parametrize("first_bytes", [b"", b"GET / HT", GET_REQUEST[:-2]])
def test_incomplete_headers_time_out(start_server, first_bytes):
    server = start_server(header_timeout_seconds=SHORT_SECONDS)
    assert is_closed(server.connect(first_bytes))


def test_trickled_headers_of_a_later_request_time_out(start_server):
    connection = start_server(header_timeout_seconds=SHORT_SECONDS).connect(GET_REQUEST)
    assert read_status(connection) == 200
    connection.sendall(b"GET / HTTP/1.1\r\nHeader: ")
    trickle_until_closed(connection)


def test_trickled_body_of_a_rejected_request_times_out(start_server):
    headers = b"POST /absent HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n"
    connection = start_server(header_timeout_seconds=SHORT_SECONDS).connect(headers)
    assert read_status(connection) == 404
    trickle_until_closed(connection)


def test_header_timeout_spares_uploads_and_idle_connections(start_server):
    connection = start_server(header_timeout_seconds=SHORT_SECONDS).start_upload()
    for next_bytes in (b"x", GET_REQUEST):
        time.sleep(2 * SHORT_SECONDS)
        connection.sendall(next_bytes)
        assert read_status(connection) == 200


def test_idle_connection_times_out(start_server):
    connection = start_server(idle_timeout_seconds=SHORT_SECONDS).connect(GET_REQUEST)
    assert read_status(connection) == 200
    assert is_closed(connection)


def test_client_that_never_reads_times_out(start_server):
    server = start_server(idle_timeout_seconds=SHORT_SECONDS)
    connection = server.connect(2 * GET_REQUEST.replace(b"/ ", b"/large "))
    assert connection.recv(1)
    wait_until(lambda: server.connection_count == 0)


def test_connection_over_the_limit_replaces_a_stalled_one(start_server):
    server = start_server(max_connections=3)
    upload = server.start_upload()
    stalled_connections = [server.connect(b"GET / HT") for _ in range(10)]

    assert read_status(server.connect(GET_REQUEST)) == 200
    assert server.connection_count == 3
    assert all(map(is_closed, stalled_connections[:-1]))
    upload.sendall(b"x")
    assert read_status(upload) == 200


def test_connection_over_the_limit_gets_503_if_all_are_busy(start_server):
    server = start_server(max_connections=2)
    uploads = [server.start_upload() for _ in range(2)]
    assert read_status(server.connect()) == 503
    for upload in uploads:
        upload.sendall(b"x")
        assert read_status(upload) == 200
