"""`EmbeddedSamples`: the sample type of every layer above the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import Columns, build_object_frame
from shiftgraph.data.embeddings import EncoderId, validate_same_encoder
from shiftgraph.errors import ShiftgraphError

_METADATA_FIELDS = (
    *("path", "domain", "label", "group", "digest", "image", "error"),
    *("no_detection", "is_precomputed"),
)


@dataclass(frozen=True, eq=False)
class EmbeddedSamples:
    """Embeddings with their metadata.

    Every array but `x` has shape (n_samples,) and dtype object, with None for a missing value.

    Attributes:
        x: The embeddings, float32 of shape (n_samples, n_features). Zero where `error` is set.
        encoder_id: The encoder that computed `x`.
        digest: The SHA-256 of the image file.
        image: The image, if it was passed in memory.
        error: Why the image could not be read.
        no_detection: True for a frame in which a detector found nothing.
        is_precomputed: True where the data supplied the embedding, and so no image was read.
    """

    x: np.ndarray
    encoder_id: EncoderId
    path: np.ndarray
    domain: np.ndarray
    label: np.ndarray
    group: np.ndarray
    digest: np.ndarray
    image: np.ndarray
    error: np.ndarray
    no_detection: np.ndarray
    is_precomputed: np.ndarray

    @classmethod
    def from_arrays(
        cls, x: np.ndarray, encoder_id: EncoderId, **metadata: Any
    ) -> "EmbeddedSamples":
        """Build samples from any subset of the metadata arrays. The others are filled with None."""
        arrays = {name: np.asarray(values, object) for name, values in metadata.items()}
        missing = {name: np.full(len(x), None) for name in _METADATA_FIELDS if name not in arrays}
        return cls(x, encoder_id, **arrays, **missing)

    @classmethod
    def from_columns(
        cls, columns: Columns, x: np.ndarray, encoder_id: EncoderId
    ) -> "EmbeddedSamples":
        """Build samples from the columns of a sample table, ignoring those that are not fields."""
        metadata = {name: columns[name] for name in _METADATA_FIELDS if name in columns}
        return cls.from_arrays(x, encoder_id, **metadata)

    @classmethod
    def concatenate(cls, batches: Sequence["EmbeddedSamples"]) -> "EmbeddedSamples":
        """Join `batches`, which must have the same encoder and feature count."""
        known_encoders = (batch.encoder_id for batch in batches if batch.encoder_id.fingerprint)
        encoder_id = next(known_encoders, batches[0].encoder_id).merge_precisions(known_encoders)
        for batch in batches:
            validate_same_encoder(batch.encoder_id, encoder_id)
            batch.validate_feature_count(batches[0].x.shape[1], encoder_id)
        metadata = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in _METADATA_FIELDS
        }
        return cls(np.concatenate([batch.x for batch in batches]), encoder_id, **metadata)

    @property
    def readable(self) -> np.ndarray:
        """Boolean mask of the samples without an `error`."""
        return pd.isna(self.error)

    @property
    def labelled(self) -> np.ndarray:
        """Boolean mask of the samples with a `label`."""
        return pd.notna(self.label)

    def to_frame(self) -> pd.DataFrame:
        """Return the metadata, without the embeddings."""
        return build_object_frame({name: getattr(self, name) for name in _METADATA_FIELDS})

    def validate_feature_count(self, expected_count: int, encoder_id: EncoderId) -> None:
        """Raise unless the embeddings have `expected_count` features, as `encoder_id`'s do."""
        if self.readable.any() and self.x.shape[1] != expected_count:
            encoder_name = f", {encoder_id}" if encoder_id.fingerprint else ""
            raise ShiftgraphError(
                f"These embeddings have {self.x.shape[1]} features, but the model's have "
                f"{expected_count}. Compute them with the model's encoder{encoder_name}."
            )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, selection: Any) -> "EmbeddedSamples":
        """Select samples by a boolean mask, an index array or a slice."""
        if isinstance(selection, np.ndarray) and selection.dtype == bool and selection.all():
            selection = slice(None)  # A view, not a copy.
        metadata = {name: getattr(self, name)[selection] for name in _METADATA_FIELDS}
        return replace(self, x=self.x[selection], **metadata)
