"""Ray, with real processes on this machine."""

import socketserver
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from helpers import count_cached_embeddings, write_image_tree
from sklearn.preprocessing import normalize

import shiftgraph as sg
from shiftgraph.encoding import ray_backend


@pytest.fixture(autouse=True)
def proxied_requests(monkeypatch):
    """Keep Ray local, and record this process's and its children's requests at a local proxy."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    request_lines = []

    class RecordingHandler(socketserver.StreamRequestHandler):
        def handle(self):
            request_lines.append(self.rfile.readline())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RecordingHandler) as proxy:
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield request_lines
        proxy.shutdown()


def kill_first_active_worker(cache_directory, killed_pids):
    while not count_cached_embeddings(cache_directory):
        time.sleep(0.01)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if not killed_pids and "MapWorker" in "".join(child.cmdline()[:1]):
                child.kill()
                killed_pids.append(child.pid)


def test_local_cluster_survives_a_killed_worker_and_sends_no_request(
    tiny_encoder_directory, tmp_path, empty_cache_directory, monkeypatch, proxied_requests
):
    data = write_image_tree(tmp_path / "data", {"a": ["red", "blue"]}, np.random.default_rng(0), 60)
    (data / "a/red/7.png").write_bytes(b"")
    monkeypatch.setattr(ray_backend, "_BATCH_SIZE", 10)
    options, killed_pids = {"encoder": tiny_encoder_directory, "image_size": 512}, []
    threading.Thread(
        target=kill_first_active_worker, args=(empty_cache_directory, killed_pids), daemon=True
    ).start()
    actual = sg.embed(f"file://{data}", ray="local", **options)
    assert killed_pids
    assert proxied_requests == []

    monkeypatch.setenv("SHIFTGRAPH_CACHE", str(tmp_path / "another cache"))
    expected = sg.embed(data, **options)
    assert list(actual["path"]) == [f"file://{path}" for path in expected["path"]]
    assert list(actual["label"]) == list(expected["label"])
    first, second = (normalize(np.stack(table["embedding"])) for table in (actual, expected))
    assert (first * second).sum(axis=1).min() > 0.9999


def test_cluster_without_cpus_is_awaited(
    holdout_directory, tiny_encoder, proxied_requests, monkeypatch, caplog
):
    import ray
    from ray.cluster_utils import Cluster

    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    node = {"resources": {"TPU": 0}, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **node})
    tables = []

    def embed_on_cluster():
        tables.append(sg.embed(holdout_directory, encoder=tiny_encoder, ray=cluster.address))

    try:
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        thread = threading.Thread(target=embed_on_cluster, daemon=True)
        thread.start()
        while "has no CPUs" not in caplog.text and thread.is_alive():
            time.sleep(0.05)
        cluster.add_node(num_cpus=1, **node)
        thread.join(120)
        assert [len(table) for table in tables] == [18]
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert proxied_requests == []


@pytest.mark.parametrize("key", ["ray_version", "python_version"])
def test_version_mismatch_names_both_versions(key, holdout_directory, tiny_encoder, monkeypatch):
    import ray
    from ray._private.utils import check_version_info, compute_version_info

    metadata = dict(zip(("ray_version", "python_version"), compute_version_info(), strict=True))
    local_version, metadata[key] = metadata[key], "2.7.1"
    # Ray's own check raises, as it does inside `ray.init`.
    monkeypatch.setattr(ray, "init", lambda *_, **__: check_version_info(metadata, "this node"))
    with pytest.raises(sg.ShiftgraphError, match=f"other versions.*2.7.1.*{local_version}"):
        sg.embed(holdout_directory, encoder=tiny_encoder, ray="127.0.0.1:6379")
