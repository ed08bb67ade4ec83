"""Parquet: a plain table, embeddings, or a Hugging Face data set with embedded images."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow.parquet import ParquetFile

from shiftgraph.data.column_inference import get_header_role
from shiftgraph.data.dataframes import to_object_array, to_object_series

_EMBEDDING_BATCH_SIZE = 4096


def read_parquet(file: Path) -> pd.DataFrame:
    """Read `file`, with Hugging Face class indices replaced by their names."""
    with ParquetFile(file, pre_buffer=False, buffer_size=2**20) as parquet:
        schema = parquet.schema_arrow
        embedding_names = [name for name in schema.names if get_header_role(name) == "embedding"]
        other_names = [name for name in schema.names if name not in embedding_names]
        frame = pd.read_parquet(file, columns=other_names)
        for name in embedding_names:
            # Reading the whole column at once takes four times its size in memory.
            batches = parquet.iter_batches(_EMBEDDING_BATCH_SIZE, columns=[name])
            frame[name] = to_object_array(
                row for batch in batches for row in batch[0].to_numpy(zero_copy_only=False)
            )
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in metadata.get("info", {}).get("features", {}).items():
        if (class_names := _get_class_names(feature)) is not None:
            name_by_index = dict(enumerate(class_names))  # -1, for no label, is absent.
            labels = (_look_up_classes(cell, name_by_index) for cell in frame[name])
            frame[name] = to_object_series(labels, frame.index)
    return frame


def _get_class_names(feature: Any) -> list[str] | None:
    """Return the names of a `ClassLabel` feature or of a list of them, and None for any other."""
    if isinstance(feature, list) and len(feature) == 1:
        return _get_class_names(feature[0])
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel":
        return feature["names"]
    return _get_class_names(feature.get("feature"))


def _look_up_classes(cell: Any, name_by_index: dict[int, str]) -> Any:
    if isinstance(cell, np.ndarray | list):
        return [_look_up_classes(item, name_by_index) for item in cell]
    return name_by_index.get(cell)
