"""A published encoder -> its configuration and weights at one image size."""

import hashlib
from functools import lru_cache, partial
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from shiftgraph.encoding import dinov2
from shiftgraph.encoding.config import TEXTURE_SUFFIX, TEXTURE_WEIGHT_PREFIX, EncoderConfig
from shiftgraph.encoding.sources import WeightsSource, find_weights_source
from shiftgraph.encoding.weights import EncoderWeights, serialize_arrays
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.extras import require_extra
from shiftgraph.utils.progress import logger

_MAX_IMAGE_SIZE = 4096


def load_pretrained(
    name: str, image_size: int | None, exact_size: bool, allow_download: bool
) -> tuple[EncoderConfig, EncoderWeights, str]:
    """Return the configuration, the weights and the SHA-256 of the published file.

    The arguments are those of `Encoder.from_pretrained`.
    """
    if image_size is not None and not 0 < image_size <= _MAX_IMAGE_SIZE:
        raise ShiftgraphError(f"`image_size={image_size}` must be from 1 to {_MAX_IMAGE_SIZE}.")
    source = find_weights_source(name.removesuffix(TEXTURE_SUFFIX), allow_download)
    image_size = image_size or source.default_image_size
    config = _create_config(source, image_size, texture=name.endswith(TEXTURE_SUFFIX))
    if config.is_dinov2 and _has_plain_dinov2_weights(source):
        weights = EncoderWeights(partial(_convert_dinov2_weights, source.file, config))
        patch_size = dinov2.PATCH_SIZE
    else:
        require_extra("torch", f"The encoder {name}")
        from shiftgraph.encoding.pytorch.timm_loading import load_timm_weights

        weights, patch_size = load_timm_weights(name, source, config)
    rounded_size = max(round(image_size / patch_size), 1) * patch_size
    if rounded_size != image_size and not exact_size:
        logger.warning("Using %d px: at %d, %s would miss an edge.", rounded_size, image_size, name)
        return load_pretrained(name, rounded_size, True, allow_download)
    status = source.file.stat()
    change_time_ns = max(status.st_ctime_ns, status.st_mtime_ns)
    return config, weights, _hash_file(source.file.resolve(), status.st_size, change_time_ns)


def _create_config(source: WeightsSource, image_size: int, texture: bool) -> EncoderConfig:
    arguments = dict(source.arguments)
    if source.timm_config.get("fixed_input_size"):
        arguments["img_size"] = image_size
    mean, std = list(source.timm_config["mean"]), list(source.timm_config["std"])
    return EncoderConfig(
        source.architecture, arguments, image_size, mean, std, texture=texture, allow_int8=True
    )


def _has_plain_dinov2_weights(source: WeightsSource) -> bool:
    """Return whether the file holds exactly timm's float32 weights, so NumPy can load it."""
    if source.file.suffix != ".safetensors":
        return False
    try:
        with safe_open(source.file, "np") as file:
            names = set(file.keys())
            dtypes = {file.get_slice(name).get_dtype() for name in names}
    except SafetensorError as error:
        raise ShiftgraphError(
            f"{source.file} is damaged or incomplete ({error}). Delete it, and copy or download it "
            "again."
        ) from error
    return names == dinov2.list_weight_names(source.architecture) and dtypes == {"F32"}


def _convert_dinov2_weights(file: Path, config: EncoderConfig) -> bytes:
    arrays = load_file(file)
    grid_side = config.image_size // dinov2.PATCH_SIZE
    arrays["pos_embed"] = dinov2.resize_position_embeddings(arrays["pos_embed"], grid_side)
    prefix = TEXTURE_WEIGHT_PREFIX if config.texture else ""
    return serialize_arrays({prefix + name: array for name, array in arrays.items()})


@lru_cache(maxsize=8)
def _hash_file(file: Path, byte_count: int, change_time_ns: int) -> str:
    """Return the SHA-256. The other arguments expire the memoised result when `file` changes."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
