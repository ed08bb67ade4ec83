"""Recognises segmentation masks stored beside their images, which are not samples."""

import os
import re
from collections import defaultdict

import numpy as np
from PIL import Image

from shiftgraph.data.directory_scan import PathParts
from shiftgraph.data.names import to_alphanumeric_key
from shiftgraph.imaging.loading import load_pixels

_MASK_DIRECTORY_KEYS = {"mask", "masks", "groundtruth", "gt", "segmentation", "segmentations"}
_MASK_SUFFIX = re.compile(r"[_-](mask|gt|segmentation)(_\d+)?$", re.IGNORECASE)
_MAX_MASK_GREY_LEVELS = 16
_PROBE_FILE_COUNT = 3
_PROBE_SIZE = 64


def find_masks(files: list[tuple[str, PathParts]]) -> set[str]:
    """Return the paths of the masks among image `files`.

    A mask is in a directory such as `masks`, or has a suffix such as `_mask`, and is named after
    another image. `mask` may also be a class, so a set of such files must have further evidence:
    subdirectories that mirror those of the images, or pixels with only a few grey levels.
    """
    candidates_by_location: dict[PathParts, list[tuple[str, PathParts]]] = defaultdict(list)
    image_keys = set()
    mask_depths = {
        directories: _find_mask_depth(directories) for directories in _list_parents(files)
    }
    for path, parts in files:
        stem = os.path.splitext(parts[-1])[0]
        if (depth := mask_depths[parts[:-1]]) is not None:
            candidates_by_location[parts[: depth + 1]].append((path, parts))
        elif _MASK_SUFFIX.search(stem):
            candidates_by_location[parts[:-1]].append((path, parts))
        else:
            image_keys |= {(stem,), (*parts[-2:-1], stem)}

    masks = set()
    for location, candidates in candidates_by_location.items():
        # Each key is the image's stem, preceded by the parent directory if the masks have any.
        keys = [
            (*parts[len(location) : -1][-1:], _MASK_SUFFIX.sub("", os.path.splitext(parts[-1])[0]))
            for _, parts in candidates
        ]
        mirrored_count = sum(len(key) > 1 and key in image_keys for key in keys)
        paired_count = sum(key[-1:] in image_keys for key in keys)
        paths = [path for path, _ in candidates]
        if 2 * mirrored_count > len(keys) or (
            2 * paired_count > len(keys) and all(map(_has_mask_pixels, paths[:_PROBE_FILE_COUNT]))
        ):
            masks.update(paths)
    return masks


def _list_parents(files: list[tuple[str, PathParts]]) -> set[PathParts]:
    return {parts[:-1] for _, parts in files}


def _find_mask_depth(directories: PathParts) -> int | None:
    keys = enumerate(map(to_alphanumeric_key, directories))
    return next((depth for depth, key in keys if key in _MASK_DIRECTORY_KEYS), None)


def _has_mask_pixels(path: str) -> bool:
    def resize_nearest(image: Image.Image, size: int) -> np.ndarray:
        return np.asarray(image.resize((size, size), Image.Resampling.NEAREST))

    pixels = load_pixels(path, _PROBE_SIZE, resize_nearest)
    if isinstance(pixels, str):
        return False
    is_grey = bool((pixels == pixels[..., :1]).all())
    return is_grey and len(np.unique(pixels)) <= _MAX_MASK_GREY_LEVELS
