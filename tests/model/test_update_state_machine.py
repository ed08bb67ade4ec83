"""Two writers update one model directory through the public API, in random interleavings.

Each writer has a model and the table that it should be equivalent to. So has the directory.
"""

import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import write_image_tree
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import shiftgraph as sg
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes, hash_names

from .assertions import assert_same_model, read_all_bytes

CLASSES = ["red", "green", "blue"]
GROUPS = [f"p{index}" for index in range(6)]
SHARED_SITE = "c"
writer_indices = st.integers(0, 1)
scopes = st.sampled_from(["p1", "p2", "p3", "images", "site"])


@dataclass
class Writer:
    """A model, and what it should hold.

    Attributes:
        rows: The rows of the pool that it has as images, with their current labels.
        has_site_file: Whether it knows `SHARED_SITE` from a .site file.
        mix: The target of its policy, or None.
        ancestry: The identities of the training states that it derives from, ending with its own.
    """

    model: sg.Model
    rows: pd.DataFrame
    has_site_file: bool = False
    mix: str | None = None
    ancestry: tuple = field(default_factory=lambda: (object(),))

    def update(self, model, rows, has_site_file=None):
        has_site_file = self.has_site_file if has_site_file is None else has_site_file
        return Writer(model, rows, has_site_file, self.mix, (*self.ancestry, object()))


class UpdateMachine(RuleBasedStateMachine):
    def __init__(self, pool, encoder, warm_cache):
        super().__init__()
        self.pool, self.encoder = pool, encoder
        self.root = Path(tempfile.mkdtemp())
        self.directory, self.site_file = self.root / "model", self.root / "shared.site"
        self.cache = shutil.copytree(warm_cache, self.root / "cache")
        self.environment = mock.patch.dict(os.environ, SHIFTGRAPH_CACHE=str(self.cache))
        self.environment.start()
        self.versions_by_identity = {}
        self.verified_models = []

        rows = pool[pool["domain"] != SHARED_SITE][::2]
        self.writers = [Writer(sg.fit(rows, encoder=encoder), rows), None]
        self.write(self.writers[0])
        self.load(1)

    def teardown(self):
        self.environment.stop()
        shutil.rmtree(self.root)

    def write(self, writer):
        writer.model.save(self.directory)
        self.versions_by_identity.setdefault(writer.ancestry[-1], set()).add(writer.model.version)
        self.saved = writer

    @rule(index=writer_indices)
    def fit(self, index):
        rows = self.writers[index].rows
        self.writers[index] = Writer(sg.fit(rows, encoder=self.encoder), rows)
        self.write(self.writers[index])  # A new fit replaces whatever is there.

    @rule(index=writer_indices, group=st.sampled_from(GROUPS), is_labelled=st.booleans())
    def adapt(self, index, group, is_labelled):
        writer = self.writers[index]
        batch = self.pool[(self.pool["group"] == group) & (self.pool["domain"] != SHARED_SITE)]
        if is_labelled:
            rows = pd.concat([writer.rows.drop(batch.index, errors="ignore"), batch])
        else:
            batch = batch.assign(label=None)
            rows = pd.concat([writer.rows, batch.drop(writer.rows.index, errors="ignore")])
        self.writers[index] = writer.update(writer.model.adapt(batch), rows)

    @rule(index=writer_indices, position=st.integers(0, 99), label=st.sampled_from(CLASSES))
    def correct(self, index, position, label):
        writer = self.writers[index]
        rows = writer.rows.copy()
        key = rows.index[position % len(rows)]
        rows.loc[key, "label"] = label
        correction = rows.loc[[key]].assign(group="named-together-1")
        self.writers[index] = writer.update(writer.model.adapt(correction), rows)

    @initialize(index=writer_indices, scope=scopes)
    def start_with_conflict(self, index, scope):
        self.forget_and_save(index, scope)

    @rule(index=writer_indices, scope=scopes)
    def forget_and_save(self, index, scope):
        """The other writer, which may still have the images, then tries to save too."""
        self.forget(index, scope)
        self.save((index, 1 - index))

    @rule(index=writer_indices, scope=scopes)
    def forget(self, index, scope):
        writer = self.writers[index]
        rows = writer.rows
        if scope == "images":
            is_forgotten = rows.index.isin(rows.index[rows["group"] == "p4"][:2])
            arguments = {"data": rows[is_forgotten]} if is_forgotten.any() else {"group": "p4"}
        elif scope == "site":
            is_forgotten, arguments = rows["domain"] == "b", {"domain": "b"}
        else:
            is_forgotten, arguments = rows["group"] == scope, {"group": scope}
        if not is_forgotten.any():
            with pytest.raises(sg.ShiftgraphError, match=r"nothing to forget|no site 'b'"):
                writer.model.forget(**arguments)
            return
        self.writers[index] = writer.update(writer.model.forget(**arguments), rows[~is_forgotten])
        cache_bytes = read_all_bytes(self.cache)
        for row in rows[is_forgotten].itertuples():
            assert row.digest.encode() not in cache_bytes
            assert row.embedding.tobytes() not in cache_bytes

    @rule(index=writer_indices)
    def share_or_withdraw(self, index):
        writer = self.writers[index]
        if writer.has_site_file:
            model = writer.model.forget(domain=SHARED_SITE)
        else:
            sg.share(self.pool, self.site_file, domain=SHARED_SITE, encoder=self.encoder)
            model = writer.model.adapt(self.site_file)
        self.writers[index] = writer.update(model, writer.rows, not writer.has_site_file)

    @rule(index=writer_indices, mix=st.sampled_from([None, "even"]))
    def set_policy(self, index, mix):
        writer = self.writers[index]
        model = writer.model.with_policy(mix=mix)
        self.writers[index] = Writer(model, writer.rows, writer.has_site_file, mix, writer.ancestry)

    @rule(order=st.sampled_from([(0, 1), (1, 0), (0,), (1,)]))
    def save(self, order):
        for index in order:
            writer, current_version = self.writers[index], self.saved.model.version
            known_versions = [self.versions_by_identity.get(key, ()) for key in writer.ancestry]
            if any(current_version in versions for versions in known_versions):
                self.write(writer)
            else:
                with pytest.raises(sg.ShiftgraphError, match="has changed since"):
                    writer.model.save(self.directory)
        assert sg.load(self.directory).version == self.saved.model.version

    @rule(index=writer_indices)
    def load(self, index):
        saved = self.saved
        writer = Writer(sg.load(self.directory), saved.rows, saved.has_site_file, saved.mix)
        self.versions_by_identity[writer.ancestry[-1]] = {writer.model.version}
        self.writers[index] = writer

    @invariant()
    def models_equal_fresh_fits(self):
        for writer in self.writers:
            if writer.model not in self.verified_models:
                data = [writer.rows, *[self.site_file] * writer.has_site_file]
                expected = sg.fit(data, encoder=self.encoder).with_policy(mix=writer.mix)
                assert_same_model(writer.model, expected, self.pool[::3])
                self.verified_models.append(writer.model)

    @invariant()
    def directory_holds_exactly_the_saved_images(self):
        content = read_all_bytes(self.directory)
        features, salt = (
            np.stack(self.pool["embedding"]),
            self.saved.model.training_state.index.salt,
        )
        is_saved = self.pool.index.isin(self.saved.rows.index)
        for traces in (
            features,
            compute_embedding_hashes(features),
            hash_names(salt, "file", self.pool["digest"]),
        ):
            assert [trace.tobytes() in content for trace in traces] == list(is_saved)


def test_updates_equal_refit_and_forgotten_data_is_erased(
    tiny_encoder, tmp_path, empty_cache_directory
):
    classes_by_domain = dict.fromkeys(["a", "b", SHARED_SITE], CLASSES)
    images = write_image_tree(tmp_path / "images", classes_by_domain, np.random.default_rng(0), 10)
    pool = sg.embed(images, encoder=tiny_encoder)
    pool["group"] = [GROUPS[index // 2 % len(GROUPS)] for index in range(len(pool))]
    run_state_machine_as_test(
        lambda: UpdateMachine(pool, tiny_encoder, empty_cache_directory),
        settings=settings(
            max_examples=6,
            stateful_step_count=14,
            deadline=None,
            derandomize=True,
            database=None,
            phases=[Phase.generate],
        ),
    )
