"""The images that are open in the workbench, and their embeddings as they are computed."""

import hashlib
import os
import unicodedata
from functools import cached_property

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.detections import EMPTY
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import get_encoder_id
from shiftgraph.data.extra_columns import get_extra_columns
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import compute_digest
from shiftgraph.model.embedding import embed_samples
from shiftgraph.utils.remote_storage import to_absolute_path


class ImageDataset:
    """A sample table whose rows are addressed by index. One thread embeds while others read.

    Attributes, each of shape (n_images,) unless stated:
        paths: Absolute paths or URLs. None for a row that has only features.
        domains, groups, initial_labels: As the data gives them.
        is_domain_inferred: Whether the domain is only the name of the row's directory or table.
        has_detector_label: Whether the initial label only says that a detector found nothing.
        domain_indices: Indices into `domain_names`, which is sorted.
        features: Shape (n_images, n_features), valid where `is_embedded`.
        is_processed: Whether the image has an embedding or an entry in `errors`.
        errors: Why the image could not be read, or None.
    """

    def __init__(
        self, table: pd.DataFrame, encoder: Encoder | None, groups_per_site: bool = False
    ) -> None:
        """Wrap a table without embedding it.

        Args:
            table: From `load_training_samples`.
            encoder: None for custom features.
            groups_per_site: Whether the table's groups are qualified by their domain.
        """
        if table["image"].notna().any():
            raise ShiftgraphError(
                "The workbench needs image files, so that labels.csv can name them. "
                "Save the images to a directory, and give that as `data`."
            )
        self.encoder = encoder
        self.groups_per_site = groups_per_site
        self.encoder_id = get_encoder_id(table) if encoder is None else encoder.encoder_id
        self.paths = to_object_array(path and to_absolute_path(path) for path in table["path"])
        self.domains = table["domain"].to_numpy(object)
        self.groups = table["group"].to_numpy(object)
        self.initial_labels = table["label"].to_numpy(object)
        self.is_domain_inferred = table["domain_inferred"].to_numpy(bool)
        is_empty_frame = table["no_detection"].notna() & (table["label"] == EMPTY)
        self.has_detector_label = is_empty_frame.to_numpy(bool)
        self.domain_indices, self.domain_names = pd.factorize(self.domains, sort=True)
        self.features = np.empty((len(table), 0), np.float32)
        self.is_embedded = np.zeros(len(table), bool)
        self.is_processed = np.zeros(len(table), bool)
        self.errors = np.full(len(table), None)
        self._table = table
        self._digests = table["digest"].to_numpy(object, copy=True)
        self._supplied_embeddings = table["embedding"].to_numpy(object)
        self._is_precomputed = np.where(table["embedding"].notna(), True, np.array(None))

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def extra_columns(self) -> pd.DataFrame:
        """The data's own columns, such as a time or a part number."""
        return get_extra_columns(self._table)

    def embed_images(self, indices: np.ndarray) -> list[str | None]:
        """Compute the images' embeddings and return their content keys.

        Other threads ignore the embeddings until `mark_processed` is called.
        """
        samples = embed_samples(self._table.iloc[indices], self.encoder, self.encoder_id)
        self.encoder_id = self.encoder_id.merge_precisions([samples.encoder_id])
        if samples.readable.any():
            if not self.features.shape[1]:
                self.features = np.zeros((len(self), samples.x.shape[1]), np.float32)
            samples.validate_feature_count(self.features.shape[1], self.encoder_id)
            self.features[indices] = samples.x
        self._digests[indices] = samples.digest
        self.errors[indices] = samples.error
        return [self._get_known_content_key(index) for index in indices]

    def mark_processed(self, indices: np.ndarray) -> None:
        self.is_embedded[indices] = pd.isna(self.errors[indices])
        self.is_processed[indices] = True

    def get_samples(self, indices: np.ndarray, labels: np.ndarray | None = None) -> EmbeddedSamples:
        """Return the embedded images at `indices`. `labels` has shape (n_images,)."""
        columns = {
            "path": self.paths,
            "domain": self.domains,
            "group": self.groups,
            "digest": self._digests,
            "is_precomputed": self._is_precomputed,
            **({} if labels is None else {"label": labels}),
        }
        selected_columns = {name: values[indices] for name, values in columns.items()}
        return EmbeddedSamples.from_arrays(
            self.features[indices], self.encoder_id, **selected_columns
        )

    def compute_content_key(self, index: int) -> str | None:
        """Return the hash of an image without embedding it, or None if it cannot be read."""
        return self._get_known_content_key(index) or compute_digest(self.paths[index] or "")

    def read_file_size(self, index: int) -> int | None:
        try:
            return os.path.getsize(self.paths[index] or "")
        except (OSError, ValueError):
            return None

    def get_name(self, index: int) -> str:
        """Return the image's path without the directories that all paths share."""
        path = self.paths[index]
        return path[self._common_prefix_length :] if path else f"row {index + 1}"

    def match_names(self, query: str) -> np.ndarray:
        """Return the mask of images whose file or group name contains every word of `query`."""
        words = _normalise_for_search(query).split()
        return np.array([all(word in text for word in words) for text in self._search_texts])

    @cached_property
    def _common_prefix_length(self) -> int:
        # `commonpath` would reject URLs beside local paths.
        prefix = os.path.commonprefix([path for path in self.paths if path])  # noqa: RUF071
        return max(prefix.rfind("/"), prefix.rfind(os.sep)) + 1

    @cached_property
    def _search_texts(self) -> list[str]:
        return [
            _normalise_for_search(f"{self.get_name(index)} {group or ''}")
            for index, group in enumerate(self.groups)
        ]

    def _get_known_content_key(self, index: int) -> str | None:
        """Return the file's digest, or for features that came without one, their own hash."""
        embedding = self._supplied_embeddings[index]
        if self._digests[index] is None and embedding is not None:
            return hashlib.sha256(np.asarray(embedding, "<f4").tobytes()).hexdigest()
        return self._digests[index]


def _normalise_for_search(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
