"""The S3 and HTTP drivers against a mock S3 server on the loopback interface."""

import ntpath
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest

import shiftgraph as sg
from shiftgraph.utils import remote_storage

S3_ERROR_CODES = {403: "AccessDenied", 404: "NoSuchKey", 503: "SlowDown"}


class MockS3Handler(BaseHTTPRequestHandler):
    """Serves one bucket, in which each of `server.keys` holds `server.image`."""

    def do_GET(self):
        server = self.server
        server.request_methods.append(self.command)
        server.active_requests.append(self)
        time.sleep(0.02)
        server.max_concurrency = max(server.max_concurrency, len(server.active_requests))
        server.active_requests.pop()
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.build_response()
        if status != 200:
            body = f"<Error><Code>{S3_ERROR_CODES[status]}</Code></Error>".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_GET

    def build_response(self):
        url = urlsplit(self.path)
        bucket, _, key = url.path[1:].partition("/")
        if bucket != "bucket" or (key and key not in self.server.keys and self.command != "PUT"):
            return 404, b""
        status = next(self.server.failure_statuses, 200)
        if key:
            return status, self.server.image
        prefix = parse_qs(url.query).get("prefix", [""])[0]
        keys = [key for key in self.server.keys if key.startswith(prefix)]
        entries = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
        listing = f"<ListBucketResult><KeyCount>{len(keys)}</KeyCount>{entries}</ListBucketResult>"
        return status, listing.encode()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(holdout_directory, monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), MockS3Handler) as server:
        server.image = (holdout_directory / "a/red/0.png").read_bytes()
        server.keys = [f"images/camera_one/{index}.png" for index in range(11)]
        server.failure_statuses = iter(())
        server.request_methods, server.active_requests, server.max_concurrency = [], [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        s3_options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": server.url,
            "config_kwargs": {"retries": {"max_attempts": 0}, "region_name": "us-east-1"},
        }
        monkeypatch.setitem(fsspec.config.conf, "s3", s3_options)
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        monkeypatch.setattr(remote_storage, "_THROTTLED_RETRY_DELAYS_SECONDS", (0, 0, 0))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["s3", "http"])
def urls(request, server):
    """The URL of every image, and last that of a missing one."""
    prefix = "s3:/" if request.param == "s3" else server.url
    return [f"{prefix}/bucket/{key}" for key in [*server.keys, "images/missing.png"]]


def test_predict_makes_one_concurrent_request_per_image(model, server, urls):
    predictions = model.predict(urls, "a")
    assert list(predictions["closest"]) == ["red"] * 11 + [None]
    assert "no such file" in predictions["error"].iloc[-1]
    assert server.request_methods == ["GET"] * 12
    assert server.max_concurrency > 1


def test_predict_retries_throttled_requests(model, server, urls):
    server.failure_statuses = iter([503] * 3)
    assert model.predict(urls[:-1], "a")["error"].isna().all()


@pytest.mark.parametrize(("status", "message"), [(503, "request for .* failed"), (403, "denied")])
def test_predict_stops_on_persistent_failure(model, server, urls, status, message):
    server.failure_statuses = repeat(status)
    with pytest.raises(sg.ShiftgraphError, match=message):
        model.predict(urls, "a")


def test_file_added_after_a_listing_is_found(server):
    # The first request modifies the retry options, after which fsspec reuses one file system.
    assert remote_storage.get_path_type("s3://bucket/images/camera_one/later.png") is None
    assert len(remote_storage.list_remote_files("s3://bucket/images")) == 11
    server.keys.append("images/camera_one/later.png")
    assert remote_storage.get_path_type("s3://bucket/images/camera_one/later.png") == "file"
    assert len(remote_storage.list_remote_files("s3://bucket/images")) == 12


def test_output_url_is_validated_before_reading(server, model):
    with pytest.raises(sg.ShiftgraphError, match="no bucket for s3://other"):
        sg.embed("never read", output="s3://other/e.parquet")
    server.failure_statuses = repeat(403)
    with pytest.raises(sg.ShiftgraphError, match="was denied"):
        sg.embed("never read", output="s3://bucket/e.parquet")
    with pytest.raises(sg.ShiftgraphError, match="local directory"):
        model.save("s3://bucket/model")


def test_join_path_uses_backslash_only_for_windows_paths(monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(remote_storage.os, "path", ntpath)
        url = remote_storage.join_path("s3://bucket/a", "1.jpg")
        path = remote_storage.join_path("a", "1.jpg")
    assert (url, path) == ("s3://bucket/a/1.jpg", "a\\1.jpg")
