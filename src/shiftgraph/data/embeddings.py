"""Tables with an `embedding` column, and the identity of the encoder that computed it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.decoding import PREPROCESSING_VERSION
from shiftgraph.utils.atomic_write import PathOrUrl, write_atomically
from shiftgraph.utils.progress import logger

FORMAT_VERSION = 1
# pandas drops `attrs` when it concatenates or merges frames, so each row also names its encoder.
ENCODER_COLUMN = "embedded_by"
# The values of `EncoderId.precisions`. 16-bit and 32-bit floats count as one precision.
FLOAT_PRECISION = frozenset({"float"})
INT8_PRECISION = frozenset({"int8"})

_ATTRS_KEY = "shiftgraph"  # pandas stores `DataFrame.attrs` in a Parquet file's metadata.
# `EncoderId` field -> saved key. The keys belong to released file formats and must not change.
_SAVED_ENCODER_KEYS = {"name": "name", "image_size": "image_size", "fingerprint": "fingerprint"}
_ENCODER_TAG = re.compile(r"(.+) at (\d+) px ([0-9a-f]+)", re.DOTALL)
_TIFF_OR_DICOM_PATH = re.compile(r"\.(tiff?|dcm|dicom)$|/[^./]*$", re.IGNORECASE)


@dataclass(frozen=True)
class EncoderId:
    """Identifies an encoder. Embeddings are comparable if their fingerprints are equal.

    `precisions` are those in which the identified embeddings were computed: "float", "int8", both,
    or none if that is unknown. They matter only to drift detection, and not to equality.
    """

    name: str
    image_size: int
    fingerprint: str
    precisions: frozenset[str] = field(default=frozenset(), compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that model, `.site` and Parquet files store."""
        saved = {key: getattr(self, name) for name, key in _SAVED_ENCODER_KEYS.items()}
        if self.fingerprint and self.precisions != FLOAT_PRECISION:
            saved["precisions"] = sorted(self.precisions)
        return saved

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "EncoderId":
        """Invert `to_dict`. Without the key "precisions", as in 0.3.0, the embeddings are float."""
        values = {name: saved[key] for name, key in _SAVED_ENCODER_KEYS.items()}
        precisions = saved.get("precisions", FLOAT_PRECISION) if values["fingerprint"] else ()
        return cls(**values, precisions=frozenset(precisions))

    def with_precisions(self, precisions: frozenset[str]) -> "EncoderId":
        """Return the same identity for embeddings that were computed in `precisions`."""
        return replace(self, precisions=precisions)

    def merge_precisions(self, others: Iterable["EncoderId"]) -> "EncoderId":
        """Return the identity of these embeddings together with those of `others`."""
        return self.with_precisions(self.precisions.union(*(other.precisions for other in others)))

    def __str__(self) -> str:
        if not self.fingerprint:
            return self.name
        return f"{self.name} at {self.image_size} px (fingerprint {self.fingerprint[:8]})"


# Features that the user computed. Without a fingerprint, they are accepted beside any encoder.
CUSTOM_FEATURES = EncoderId("your own features", 0, "")


def get_encoder_id(table: pd.DataFrame) -> EncoderId:
    """Return the encoder of `table`'s embeddings, or `CUSTOM_FEATURES` if it names none.

    Raises:
        ShiftgraphError: The rows come from several encoders, or from a newer file format.
    """
    metadata = table.attrs.get(_ATTRS_KEY)
    if metadata and metadata["format"] > FORMAT_VERSION:
        raise ShiftgraphError("These embeddings come from a newer shiftgraph. Upgrade to use them.")
    table_encoder = EncoderId.from_dict(metadata["encoder"]) if metadata else CUSTOM_FEATURES
    if ENCODER_COLUMN not in table or "embedding" not in table:
        return table_encoder
    tags = table[ENCODER_COLUMN][table["embedding"].notna()].unique()
    row_encoders = [_parse_encoder_tag(tag) for tag in tags]
    for encoder_id in row_encoders:
        validate_same_encoder(encoder_id, row_encoders[0])
    if not row_encoders:
        return table_encoder
    return row_encoders[0].with_precisions(table_encoder.precisions)


def _parse_encoder_tag(tag: object) -> EncoderId:
    if not (match := _ENCODER_TAG.fullmatch(str(tag))):
        raise ShiftgraphError(
            f"Some rows do not name their encoder in the column {ENCODER_COLUMN}, so they may come "
            "from another one. Pass the tables as a list instead of joining them."
        )
    return EncoderId(name=match[1], image_size=int(match[2]), fingerprint=match[3])


def set_encoder_id(table: pd.DataFrame, encoder_id: EncoderId) -> pd.DataFrame:
    """Replace `table.attrs` with the metadata that names `encoder_id`, and return `table`."""
    metadata = {
        "format": FORMAT_VERSION,
        "encoder": encoder_id.to_dict(),
        "preprocessing": PREPROCESSING_VERSION,
    }
    table.attrs = {_ATTRS_KEY: metadata} if encoder_id.fingerprint else {}
    return table


def add_encoder_column(table: pd.DataFrame, encoder_id: EncoderId) -> pd.DataFrame:
    """Return `table` with `encoder_id` in every row, where it survives joins, and in `attrs`."""
    if encoder_id.fingerprint:
        tag = f"{encoder_id.name} at {encoder_id.image_size} px {encoder_id.fingerprint}"
        table = table.assign(**{ENCODER_COLUMN: pd.Series(tag, table.index, "category")})
    return set_encoder_id(table, encoder_id)


def warn_if_preprocessing_is_outdated(table: pd.DataFrame, paths: np.ndarray, name: str) -> None:
    """Warn if `table` may hold TIFF or DICOM files that preprocessing version 1 decoded wrongly."""
    metadata = table.attrs.get(_ATTRS_KEY)
    is_version_1 = metadata and "preprocessing" not in metadata
    if is_version_1 and any(map(_TIFF_OR_DICOM_PATH.search, filter(None, paths))):
        logger.warning(
            "%s is from a release that misread some TIFF and DICOM. Embed it again.", name
        )


def validate_same_encoder(actual: EncoderId, expected: EncoderId) -> None:
    """Raise if both encoders have a fingerprint, and the two differ."""
    if actual.fingerprint and expected.fingerprint and actual.fingerprint != expected.fingerprint:
        raise ShiftgraphError(
            f"Embeddings from {actual} cannot be used with those from {expected}. "
            "Embed the images again with one encoder, or pass the images themselves."
        )


def stack_embeddings(embeddings: np.ndarray, row_names: pd.Index) -> np.ndarray:
    """Convert an object array of vectors to a float32 matrix of shape (n_samples, n_features).

    Raises:
        ShiftgraphError: The lengths differ, or a value is not finite. `row_names` names the row.
    """
    try:
        matrix = np.array(embeddings.tolist(), dtype=np.float32)
    except (TypeError, ValueError):
        matrix = np.empty(0, np.float32)
    if matrix.ndim != 2 or not matrix.size:
        raise ShiftgraphError(
            "The embedding column must hold a list of numbers of the same length in every row. "
            "Use Parquet or a DataFrame, and embeddings from one encoder."
        )
    invalid_indices = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
    if len(invalid_indices):
        raise ShiftgraphError(
            f"The embedding in row {row_names[invalid_indices[0]]} holds NaN or infinity "
            f"({len(invalid_indices):,} in all). Compute such rows again or remove them."
        )
    return matrix


def write_embeddings(table: pd.DataFrame, destination: PathOrUrl) -> None:
    """Atomically write a table from `add_encoder_column` as Parquet."""
    try:
        with write_atomically(destination) as temporary_path:
            table.to_parquet(
                temporary_path, index=False, use_dictionary=["domain", "label", ENCODER_COLUMN]
            )
    except UnicodeEncodeError as error:
        raise ShiftgraphError(f"The name {error.object!r} is not UTF-8. Rename it.") from None
