import socket

import pytest
from fastapi.testclient import TestClient

from shiftgraph import ShiftgraphError
from shiftgraph.utils import http_server


@pytest.fixture(scope="module")
def client():
    app = http_server.create_base_app("test")
    app.post("/")(lambda: "reached")
    return TestClient(app, base_url="http://127.0.0.1:8000")


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"host": "localhost:9000"},
        {"host": "LOCALHOST"},
        {"host": "[::1]:8000", "origin": "http://[::1]:8000"},
        {"origin": "http://127.0.0.1:8000"},
    ],
)
def test_origin_check_accepts_programs_and_same_origin_pages(client, headers):
    assert client.post("/", headers=headers).json() == "reached"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "example.com:8000"},
        {"host": "localhost.example.com"},
        {"host": "127.0.0.1.example.com", "origin": "http://127.0.0.1.example.com"},
        {"host": "[::1"},
        {"origin": "https://example.com"},
        {"origin": "http://127.0.0.1:9000"},
        {"origin": "null"},
    ],
)
def test_origin_check_rejects_foreign_host_or_origin(client, headers):
    assert client.post("/", headers=headers).status_code == 403


def test_base_app_has_no_documentation_pages(client):
    assert [client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_bind_socket_reserves_a_port_without_listening():
    with http_server.bind_socket() as listener:
        address = listener.getsockname()
        assert http_server.is_loopback(listener)
        assert http_server.get_url(listener) == f"http://127.0.0.1:{address[1]}"
        with pytest.raises(OSError):
            socket.create_connection(address, timeout=1)


def test_bind_socket_names_the_parameter_for_a_busy_port():
    with http_server.bind_socket() as listener:
        listener.listen()
        with pytest.raises(ShiftgraphError, match=r"another program uses it.*`port=`"):
            http_server.bind_socket(port=listener.getsockname()[1])


def test_bind_socket_rejects_port_out_of_range():
    with pytest.raises(ShiftgraphError, match="no port 70000"):
        http_server.bind_socket(port=70000)
