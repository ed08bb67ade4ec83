"""Downloads, from a local server that imitates the hub."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from shiftgraph import ShiftgraphError
from shiftgraph.encoding.encoder import Encoder


@pytest.fixture
def hub_responses(tmp_path, monkeypatch):
    """Maps a URL's path to a file's bytes, or to a status code and the hub's error code."""
    responses = {}

    class HubHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            response = responses.get(self.path, (404, "EntryNotFound"))
            is_file = isinstance(response, bytes)
            status_code, error_code, content = (200, "", response) if is_file else (*response, b"")
            self.send_response(status_code)
            self.send_header("X-Error-Code", error_code)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{len(content)}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield responses
        server.shutdown()


def test_revision_with_only_a_pytorch_file_is_downloaded_once(
    hub_responses, tiny_encoder_directory, tiny_encoder, tmp_path
):
    torch.save(load_file(tiny_encoder_directory / "model.safetensors"), tmp_path / "weights")
    config = (tiny_encoder_directory / "config.json").read_bytes()
    hub_responses["/lab/net/resolve/v2/config.json"] = config
    hub_responses["/lab/net/resolve/v2/pytorch_model.bin"] = (tmp_path / "weights").read_bytes()
    downloaded = Encoder.from_pretrained("hf-hub:lab/net@v2", 32)
    assert downloaded.weights.content == tiny_encoder.weights.content
    hub_responses.clear()
    for allow_download in (True, False):
        cached = Encoder.from_pretrained("hf-hub:lab/net@v2", 32, allow_download=allow_download)
        assert cached.encoder_id == downloaded.encoder_id


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((401, "GatedRepo"), "It is gated"),
        ((401, "RepoNotFound"), "no such repository"),
        ((404, "RevisionNotFound"), "no such revision"),
        ((404, "EntryNotFound"), "no config.json"),
        ((429, ""), "rate limit"),
        ((503, ""), "HTTP 503"),
    ],
)
def test_failed_download_reports_its_cause(hub_responses, response, message):
    hub_responses["/lab/net/resolve/main/config.json"] = response
    with pytest.raises(ShiftgraphError, match=message):
        Encoder.from_pretrained("hf-hub:lab/net")


def test_first_download_without_network_explains_the_offline_route(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", raise_connection_error)
    with pytest.raises(ShiftgraphError, match=r"needs a network.*`encoder=`"):
        Encoder.from_pretrained()


@pytest.mark.parametrize("name", ["//tmp/encoder", "local-dir://tmp/encoder"])
def test_unc_path_is_rejected_when_downloads_are_not_allowed(name):
    with pytest.raises(ShiftgraphError, match="on another machine"):
        Encoder.from_pretrained(name, allow_download=False)
