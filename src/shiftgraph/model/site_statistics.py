"""The .site format: one domain's sufficient statistics, which are shared in place of its images.

It is a safetensors file of the float32 arrays count, mean and root (the scatter factor). Its
metadata entry shiftgraph_site is JSON with the keys format, site, classes and encoder.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from shiftgraph.data.embeddings import EncoderId, validate_same_encoder
from shiftgraph.data.names import AUTO, UNKNOWN, clean_name
from shiftgraph.data.sources import SITE_SUFFIX, Data, flatten_sources
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.limits import validate_feature_count
from shiftgraph.methods.training_state import SufficientStatistics
from shiftgraph.methods.training_state.membership import has_same_samples
from shiftgraph.utils.input_guard import register_inputs
from shiftgraph.utils.progress import logger

FORMAT_VERSION = 1
MIN_IMAGES_PER_CLASS = 5  # The mean of fewer is too close to each of them.

_METADATA_KEY = "shiftgraph_site"


@dataclass(frozen=True, eq=False)
class SiteStatistics:
    """The contents of a .site file."""

    site: str
    encoder_id: EncoderId
    statistics: SufficientStatistics

    @property
    def counts(self) -> dict[str, int]:
        """Class -> number of images."""
        return self.statistics.class_counts


def serialize_site(contents: SiteStatistics) -> bytes:
    statistics = contents.statistics
    metadata = {
        "format": FORMAT_VERSION,
        "site": contents.site,
        "classes": list(statistics.labels),
        "encoder": contents.encoder_id.to_dict(),
    }
    arrays = {
        "count": statistics.counts.astype(np.float32),
        "mean": statistics.means,
        "root": statistics.scatter_factor,
    }
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(metadata)})


def read_site_file(file: str | os.PathLike[str]) -> SiteStatistics:
    """Read and validate a .site file.

    Raises:
        ShiftgraphError: If it is absent, damaged or of a newer format.
    """
    path = Path(file).expanduser()
    if not path.is_file():
        siblings = path.parent.glob(f"*{SITE_SUFFIX}")
        raise build_not_found_error("file", file, siblings, "A .site file must be on this machine.")
    try:
        with safe_open(path, "np") as opened:
            metadata = json.loads(opened.metadata()[_METADATA_KEY])
            if metadata["format"] > FORMAT_VERSION:
                raise ShiftgraphError(f"{file} is from a newer shiftgraph. Upgrade to use it.")
            counts, means, factor = (opened.get_tensor(key) for key in ("count", "mean", "root"))
        if not all(a.dtype == np.float32 and np.isfinite(a).all() for a in (counts, means, factor)):
            raise ValueError("its arrays are not all finite float32")
        labels = np.array(metadata["classes"], object)
        statistics = SufficientStatistics(labels, counts.astype(np.int64), means, factor)
        _validate_contents(metadata["site"], statistics)
        return SiteStatistics(
            metadata["site"], EncoderId.from_dict(metadata["encoder"]), statistics
        )
    except ShiftgraphError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise ShiftgraphError(
            f"{file} is damaged, or is not a .site file ({str(error)[:100]}). "
            "Make it again with `shiftgraph share`."
        ) from error


def split_site_files(data: Data) -> tuple[list[SiteStatistics], list | None]:
    """Return the contents of the .site files in `data`, and its other sources or None.

    Raises:
        ShiftgraphError: If two different files are of one site.
    """
    by_site: dict[str, SiteStatistics] = {}
    other_sources = []
    for source in flatten_sources(data):
        if not (isinstance(source, str | os.PathLike) and _is_site_file(source)):
            other_sources.append(source)
            continue
        register_inputs([source])
        contents = read_site_file(source)
        first = by_site.setdefault(contents.site, contents)
        if first is contents:
            continue
        validate_same_encoder(contents.encoder_id, first.encoder_id)
        has_same_shape = first.statistics.means.shape == contents.statistics.means.shape
        if not (has_same_shape and has_same_samples(first.statistics, contents.statistics)):
            raise ShiftgraphError(
                f"Two different files are of the site '{contents.site}'; {source} is one. Give "
                "only the newer. If they are two sites, share each again with its own `domain=`."
            )
        logger.warning("The site '%s' is given twice, and counts once.", contents.site)
    return list(by_site.values()), other_sources or None


def _is_site_file(source: str | os.PathLike[str]) -> bool:
    return Path(source).suffix.lower() == SITE_SUFFIX and not Path(source).expanduser().is_dir()


def _validate_contents(site: str, statistics: SufficientStatistics) -> None:
    """The file comes from another party, and one invalid value would corrupt the joint model."""
    class_count, feature_count = statistics.means.shape
    names = [site, *statistics.labels]
    if not all(isinstance(name, str) and name and name == clean_name(name) for name in names):
        raise ValueError("it has an invalid name")
    distinct_class_count = len(set(statistics.labels) - {UNKNOWN})
    if site == AUTO or not 0 < distinct_class_count == len(statistics.labels) == class_count:
        raise ValueError("its names do not match its arrays")
    if statistics.counts.shape != (class_count,) or statistics.counts.min() < MIN_IMAGES_PER_CLASS:
        raise ValueError("its counts are invalid")
    factor_shape = (min(feature_count, statistics.degrees_of_freedom), feature_count)
    if statistics.scatter_factor.shape != factor_shape:
        raise ValueError("its scatter factor has the wrong shape")
    validate_feature_count(feature_count)
