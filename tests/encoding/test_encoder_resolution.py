"""Which encoder a file of embeddings may select, and what `embed` returns."""

import hashlib
from pathlib import Path

import huggingface_hub
import pytest

import shiftgraph as sg
from shiftgraph.defaults import DEFAULT_ENCODER


@pytest.fixture
def requested_urls(monkeypatch):
    """Record the hub requests, which all fail, with an empty hub cache."""
    urls = []

    def record_request(url, **_):
        urls.append(url)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", record_request)
    return urls


@pytest.fixture
def write_foreign_file(train_directory, tiny_encoder, tmp_path):
    """Return a function that writes a Parquet or .site file which names any encoder."""

    def write(suffix, encoder_name):
        table = sg.embed(train_directory, encoder=tiny_encoder).query("domain == 'a'")
        table = table.assign(embedded_by=f"{encoder_name} at 28 px 0123abcd")
        table.attrs = {}
        file = tmp_path / f"foreign{suffix}"
        if suffix == ".site":
            sg.share(table, file)
        else:
            table.to_parquet(file)
        return file

    return write


@pytest.mark.parametrize("suffix", [".parquet", ".site"])
@pytest.mark.parametrize("name", ["hf-hub:lab/net", "timm/net@v2", "resnet18.tv_in1k"])
def test_fit_downloads_no_encoder_that_a_file_names(
    requested_urls, write_foreign_file, suffix, name
):
    file = write_foreign_file(suffix, name)
    assert sg.fit(file).encoder is None
    with pytest.raises(sg.ShiftgraphError, match="`encoder=`"):
        sg.fit(file, image_size=28)
    assert requested_urls == []


def test_fit_downloads_the_encoder_that_the_user_names(requested_urls, write_foreign_file):
    file = write_foreign_file(".parquet", "hf-hub:lab/net")
    with pytest.raises(sg.ShiftgraphError, match="Could not download"):
        sg.fit(file, encoder="hf-hub:lab/net")
    assert "/lab/net/" in requested_urls[0]


def test_fit_downloads_the_default_encoder_for_a_file(requested_urls, write_foreign_file):
    sg.fit(write_foreign_file(".parquet", DEFAULT_ENCODER))
    assert "/timm/vit_small_patch14_dinov2.lvd142m/" in requested_urls[0]


def test_embed_returns_file_digests(holdout_directory, tiny_encoder):
    table = sg.embed(holdout_directory, encoder=tiny_encoder)
    expected = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in table["path"]]
    assert list(table["digest"]) == expected
