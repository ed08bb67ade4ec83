"""Files to embeddings, through the embedding cache."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import make_image
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shiftgraph as sg
from shiftgraph.encoding import cache, cpu_backend
from shiftgraph.encoding.cache import EmbeddingCache
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.encoding.pytorch.module import EncoderModule
from shiftgraph.imaging.loading import compute_digest


def embed_matrix(data, encoder):
    return np.stack(sg.embed(data, encoder=encoder)["embedding"])


def test_embedding_is_the_network_output_for_the_whole_resized_image(
    holdout_directory, tiny_encoder
):
    row = sg.embed(holdout_directory, encoder=tiny_encoder).iloc[4]
    network = EncoderModule(tiny_encoder.config, tiny_encoder.weights).network
    image = np.array(Image.open(row["path"]).resize((32, 32), Image.BICUBIC)) / 255
    normalised = (image - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    expected = network(torch.tensor(normalised).float().permute(2, 0, 1)[None])
    assert torch.cosine_similarity(expected, torch.tensor(row["embedding"])[None]) > 0.999


def test_cache_hits_a_moved_file_and_misses_a_changed_one(
    holdout_directory, tiny_encoder, tmp_path, encoded_batch_sizes
):
    original = embed_matrix(holdout_directory, tiny_encoder)
    moved_directory = shutil.copytree(holdout_directory, tmp_path / "moved")
    assert_array_equal(embed_matrix(moved_directory, tiny_encoder), original)
    assert sum(encoded_batch_sizes) == 18

    changed_file = moved_directory / "a/blue/0.png"
    status = changed_file.stat()
    make_image("yellow", np.random.default_rng(0)).save(changed_file)
    os.utime(changed_file, ns=(status.st_atime_ns, status.st_mtime_ns))
    has_changed = (embed_matrix(moved_directory, tiny_encoder) != original).any(axis=1)
    assert list(np.flatnonzero(has_changed)) == [0]
    assert sum(encoded_batch_sizes) == 19


@pytest.mark.parametrize("damage", ["garbage", "altered", "unwritable"])
def test_damaged_cache_only_costs_time(
    holdout_directory, tiny_encoder, empty_cache_directory, damage
):
    expected = embed_matrix(holdout_directory, tiny_encoder)
    (file,) = empty_cache_directory.iterdir()
    if damage == "garbage":
        file.write_bytes(b"x" * 9999)
    elif damage == "altered":
        with sqlite3.connect(file) as database:
            database.execute("UPDATE embeddings SET vector = zeroblob(length(vector))")
    else:
        shutil.rmtree(empty_cache_directory)
        empty_cache_directory.write_text("a file in place of the directory")
    assert_array_equal(embed_matrix(holdout_directory, tiny_encoder), expected)


def test_cache_accepts_concurrent_writers(empty_cache_directory):
    def write_entries(prefix):
        for index in range(30):
            EmbeddingCache("shared").put({f"{prefix}{index}": np.full(3, index)})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_entries, "abc"))
    digests = [f"{prefix}{index}" for prefix in "abc" for index in range(30)]
    embeddings = EmbeddingCache("shared").get(digests)
    assert len(embeddings) == 90
    assert list(embeddings["b7"]) == [7, 7, 7]


def test_cache_ignores_an_earlier_preprocessing_version(
    holdout_directory, tiny_encoder, empty_cache_directory, monkeypatch
):
    file = holdout_directory / "a/red/0.png"
    with monkeypatch.context() as patch:
        patch.setattr(cache, "PREPROCESSING_VERSION", 1)
        stale_entry = {compute_digest(str(file)): np.zeros(3)}
        EmbeddingCache(tiny_encoder.encoder_id.fingerprint).put(stale_entry)
    assert embed_matrix(file, tiny_encoder).any()


def test_cache_separates_precisions_and_erases_both(holdout_directory, make_small_dinov2):
    file = holdout_directory / "a/red/0.png"
    int8, float32 = make_small_dinov2(), make_small_dinov2(allow_int8=False)
    assert int8.encoder_id == float32.encoder_id
    int8_embedding, float32_embedding = embed_matrix(file, int8), embed_matrix(file, float32)
    assert not np.array_equal(int8_embedding, float32_embedding)
    assert_allclose(int8_embedding, float32_embedding, atol=0.2)
    assert_array_equal(embed_matrix(file, int8), int8_embedding)

    fingerprint = int8.encoder_id.fingerprint
    assert len(list(cache.iterate_cached_embeddings(fingerprint, 256))) == 2
    cache.erase_embeddings([compute_digest(str(file))])
    assert list(cache.iterate_cached_embeddings(fingerprint, 256)) == []


def test_interrupted_run_keeps_its_embeddings(
    holdout_directory, tiny_encoder, encoded_batch_sizes, monkeypatch
):
    encode, encoder = Encoder.encode, tiny_encoder.to_device("cpu")

    def encode_until_interrupted(self, pixels, thread_count=None):
        if len(encoded_batch_sizes) == 2:
            raise KeyboardInterrupt
        return encode(self, pixels, thread_count)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cpu_backend, "MAX_WORKERS", 1)
        patch.setattr(Encoder, "encode", encode_until_interrupted)
        embed_matrix(holdout_directory, encoder)
    assert len(embed_matrix(holdout_directory, encoder)) == sum(encoded_batch_sizes) == 18


def test_embed_leaves_torchs_thread_count(
    holdout_directory, tiny_encoder, empty_cache_directory, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", pytest.fail)
    assert len(sg.embed(holdout_directory, encoder=tiny_encoder)) == 18


def test_embed_rejects_its_input_as_output(holdout_directory, tiny_encoder, tmp_path):
    file = tmp_path / "embeddings.parquet"
    sg.embed(holdout_directory, encoder=tiny_encoder, output=file)
    with pytest.raises(sg.ShiftgraphError, match="also an input"):
        sg.embed(file, output=file)


def test_save_and_load_never_convert_the_encoder_weights(model, tmp_path, monkeypatch):
    content = model.encoder.weights.content
    save_arrays, load_arrays = safetensors.numpy.save, safetensors.numpy.load

    def save_other_arrays(arrays, *arguments):
        assert "conv1.0.weight" not in arrays
        return save_arrays(arrays, *arguments)

    def load_other_arrays(data):
        assert data != content
        return load_arrays(data)

    monkeypatch.setattr(safetensors.numpy, "save", save_other_arrays)
    monkeypatch.setattr(safetensors.numpy, "load", load_other_arrays)
    model.adapt(
        sg.embed(make_image("red", np.random.default_rng(0)), encoder=model.encoder), "a"
    ).save(tmp_path / "first")
    sg.load(tmp_path / "first").save(tmp_path / "second")
    assert next((tmp_path / "second").glob("encoder-*")).read_bytes() == content
