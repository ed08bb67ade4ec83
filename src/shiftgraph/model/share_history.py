"""Protection against differencing: two .site files must not differ by only a few images.

Subtracting the class sums of two files gives the sum of the images by which they differ. So
`share` keeps a record of each file that it writes in the cache directory, and compares a new
file with those records and with the .site files beside it.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from shiftgraph.data.sources import SITE_SUFFIX
from shiftgraph.encoding.cache import get_cache_directory
from shiftgraph.errors import ShiftgraphError
from shiftgraph.model.site_statistics import MIN_IMAGES_PER_CLASS, SiteStatistics, read_site_file
from shiftgraph.utils.atomic_write import PathOrUrl, write_atomically
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import is_url

# k independent images change a class sum by k total variances, and k near-duplicates by k squared.
# So a difference of this size is of at least `MIN_IMAGES_PER_CLASS` images, even if they are equal.
MIN_CHANGED_IMAGES = MIN_IMAGES_PER_CLASS**2
_MAX_ROUNDING_CHANGE = 0.1  # in images

# Class -> (its number of images, its mean embedding)
_ClassMeans = dict[str, tuple[int, np.ndarray]]


def validate_difference(contents: SiteStatistics, output_path: PathOrUrl) -> None:
    """Raise if `contents` has a class that differs by a few images from an earlier file's."""
    revealing_files = {
        path: classes
        for path, earlier in _iterate_earlier_files(contents, output_path)
        if (classes := _find_revealing_classes(contents, earlier))
    }
    if revealing_files:
        classes = sorted(set().union(*revealing_files.values()))
        raise ShiftgraphError(
            f"The images of {format_list(classes)} differ by fewer than about "
            f"{MIN_CHANGED_IMAGES} from those in an earlier file of the site '{contents.site}', "
            "and anyone with both files could subtract them to reveal those images. To withdraw "
            f"images, ask each recipient to run `model.forget(domain={contents.site!r})` and to "
            "delete the file. To add images, wait until each class that changes has "
            f"{MIN_CHANGED_IMAGES} more. If the earlier file was never sent, delete "
            f"{format_list(revealing_files)}."
        )


def record_shared_file(contents: SiteStatistics) -> None:
    """Store the counts and class means of a file that is being written."""
    arrays = {}
    for name, (count, mean) in _get_class_means(contents).items():
        arrays[f"count.{name}"], arrays[f"mean.{name}"] = np.array(count), mean
    content = safetensors.numpy.save(arrays)
    content_hash = hashlib.sha256(content).hexdigest()[:12]
    path = get_cache_directory() / f"{_get_record_prefix(contents)}{content_hash}.safetensors"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except (OSError, ShiftgraphError) as error:
        logger.warning(
            "Could not record this file in the cache (%s). Keep it in the directory where you "
            "write the site's later files, so that they are compared with it.",
            error,
        )


def _find_revealing_classes(contents: SiteStatistics, earlier: _ClassMeans) -> list[str]:
    """Return the classes whose estimated number of changed images is small but not zero."""
    variance = max(contents.statistics.total_variance, float(np.finfo(np.float32).tiny))
    changed_counts: dict[str, float] = {}
    total_count = 0
    for name, (count, mean) in _get_class_means(contents).items():
        if name not in earlier:
            continue
        earlier_count, earlier_mean = earlier[name]
        # The offsets of the changed images from the class mean sum to this vector.
        offset_sum = min(count, earlier_count) * (mean.astype(np.float64) - earlier_mean)
        estimated_count = float(offset_sum @ offset_sum) / variance
        changed_counts[name] = max(estimated_count, abs(count - earlier_count))
        total_count += count + earlier_count
    # Between two files with no image in common, every image has changed.
    if sum(changed_counts.values()) >= total_count / 2:
        return []
    return [
        name
        for name, changed_count in changed_counts.items()
        if _MAX_ROUNDING_CHANGE < changed_count < MIN_CHANGED_IMAGES
    ]


def _iterate_earlier_files(
    contents: SiteStatistics, output_path: PathOrUrl
) -> Iterator[tuple[Path, _ClassMeans]]:
    """Yield the records and .site files of the same site and encoder as `contents`."""
    prefix = _get_record_prefix(contents)
    for path in sorted(get_cache_directory().glob(f"{prefix}*.safetensors")):
        arrays = safetensors.numpy.load(path.read_bytes())
        names = [key.removeprefix("mean.") for key in arrays if key.startswith("mean.")]
        yield path, {name: (int(arrays[f"count.{name}"]), arrays[f"mean.{name}"]) for name in names}
    if is_url(output_path):
        return
    for path in sorted(Path(output_path).expanduser().parent.glob(f"*{SITE_SUFFIX}")):
        with suppress(ShiftgraphError, OSError):  # not a readable .site file
            earlier = read_site_file(path)
            if _get_record_prefix(earlier) == prefix:
                yield path, _get_class_means(earlier)


def _get_class_means(contents: SiteStatistics) -> _ClassMeans:
    statistics = contents.statistics
    counts_and_means = zip(statistics.counts.tolist(), statistics.means, strict=True)
    return dict(zip(statistics.labels, counts_and_means, strict=True))


def _get_record_prefix(contents: SiteStatistics) -> str:
    identity = (contents.site, contents.encoder_id.fingerprint, contents.statistics.feature_count)
    return f"shared-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}-"
