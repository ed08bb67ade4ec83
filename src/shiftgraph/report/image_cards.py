"""Captioned thumbnails, embedded in the page as data URLs."""

import os
from base64 import b64encode
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import ImageSource, choose_reader_count, get_image_sources
from shiftgraph.imaging.thumbnails import encode_jpeg_preview
from shiftgraph.utils.parallel import map_in_threads

_THUMBNAIL_SIZE = 128  # Pixels on the longer side.
_JPEG_QUALITY = 75


@dataclass(frozen=True)
class ImageCard:
    """`path` is empty for a row without a file, and `image_url` is None without a thumbnail."""

    path: str
    name: str
    captions: list[str]
    image_url: str | None


@dataclass
class CardFactory:
    """Creates every image of a page, so that `include_thumbnails=False` excludes them all."""

    include_thumbnails: bool
    has_images: bool = False

    def create_cards(self, table: pd.DataFrame, *captions: pd.Series) -> list[ImageCard]:
        """Return a card for each row, with a line from each of `captions`, matched by index.

        `table` has the columns `path` and `image`, and is indexed by row number from 0.
        """
        sources = get_image_sources(table)
        thread_count = choose_reader_count(sources, os.cpu_count() or 1)
        image_urls = map_in_threads(self.encode_thumbnail, sources, thread_count)
        return [
            ImageCard(
                path or "",
                os.path.basename(path) if path else f"row {index + 1}",
                [caption[index] for caption in captions],
                image_url,
            )
            for index, path, image_url in zip(table.index, table["path"], image_urls, strict=True)
        ]

    def encode_thumbnail(
        self, source: ImageSource | None, heatmap: np.ndarray | None = None
    ) -> str | None:
        """Return a data URL of `source`, under `heatmap` if given, or None if there is no image."""
        if not self.include_thumbnails or source is None:
            return None
        try:
            jpeg = encode_jpeg_preview(source, _THUMBNAIL_SIZE, _JPEG_QUALITY, heatmap)
        except ShiftgraphError:  # An embeddings file can outlive its images.
            return None
        self.has_images = True
        return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"
