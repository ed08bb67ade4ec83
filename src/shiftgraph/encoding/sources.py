"""An encoder's name -> its architecture and a weights file on this machine."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftgraph.defaults import DEFAULT_IMAGE_SIZE
from shiftgraph.encoding import dinov2
from shiftgraph.encoding.hub import CONFIG_FILE, WEIGHT_FILES, fetch_hub_file
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.utils.extras import require_extra

_HUB_PREFIXES = ("hf-hub:", "hf_hub:", "timm/")
_DIRECTORY_PREFIX = "local-dir:"
_PUBLISHED_DINOV2_NAMES = {f"{name}.lvd142m" for name in dinov2.DIMENSIONS_BY_ARCHITECTURE}
_DINOV2_TIMM_CONFIG = {"fixed_input_size": True, "mean": dinov2.MEAN, "std": dinov2.STD}


@dataclass(frozen=True)
class WeightsSource:
    """A published weights file, and the network that it belongs to."""

    file: Path
    architecture: str
    arguments: dict[str, Any]  # timm's `model_args`
    timm_config: dict[str, Any]  # timm's `pretrained_cfg`

    @property
    def default_image_size(self) -> int:
        # DINOv2 is listed at 518 px, but had nearly all of its training at 224.
        if not self.timm_config.get("fixed_input_size") or "dinov2" in self.architecture:
            return DEFAULT_IMAGE_SIZE
        size = self.arguments.get("img_size") or self.timm_config["input_size"][1:]
        return size if isinstance(size, int) else max(size)


def find_weights_source(name: str, allow_download: bool = True) -> WeightsSource:
    """Locate an encoder's files. DINOv2 is found without importing timm.

    Args:
        name: A timm model, `hf-hub:OWNER/REPOSITORY[@REVISION]` or a directory in timm's format.
        allow_download: If False, use only files that are already on this machine.
    """
    directory_name = name.removeprefix(_DIRECTORY_PREFIX)
    if not allow_download and directory_name.replace("\\", "/").startswith("//"):
        # Merely testing a UNC path makes Windows connect to its host.
        raise ShiftgraphError(f"The encoder {name} is on another machine. Name it in `encoder=`.")
    directory = Path(directory_name).expanduser()
    if (directory / CONFIG_FILE).is_file():
        return _read_directory(directory)
    if name in _PUBLISHED_DINOV2_NAMES:
        file = fetch_hub_file(f"timm/{name}", WEIGHT_FILES[:1], allow_download)
        return WeightsSource(file, _remove_tag(name), {}, _DINOV2_TIMM_CONFIG)
    if name.startswith(_HUB_PREFIXES) and not directory.is_dir():
        repository = name.split(":")[-1]
        config_file = fetch_hub_file(repository, [CONFIG_FILE], allow_download)
        return _read_config(config_file, fetch_hub_file(repository, WEIGHT_FILES, allow_download))
    return _find_in_timm_registry(name, directory, allow_download)


def _find_in_timm_registry(name: str, directory: Path, allow_download: bool) -> WeightsSource:
    require_extra("torch", f"The encoder {name}")
    import timm

    if directory.is_dir() and not timm.is_model(name):
        return _read_directory(directory)
    try:
        timm_config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        timm_config = None
    if timm_config is None or not timm_config.hf_hub_id:
        hint = "Give a name from timm.list_pretrained(), or a directory that holds an encoder."
        raise build_not_found_error("pretrained encoder", name, timm.list_pretrained(), hint)
    file_names = [timm_config.hf_hub_filename] if timm_config.hf_hub_filename else WEIGHT_FILES
    file = fetch_hub_file(timm_config.hf_hub_id, file_names, allow_download)
    return WeightsSource(file, _remove_tag(name), {}, timm_config.to_dict())


def _read_directory(directory: Path) -> WeightsSource:
    weights_files = [directory / name for name in WEIGHT_FILES if (directory / name).is_file()]
    if not weights_files or not (directory / CONFIG_FILE).is_file():
        raise ShiftgraphError(
            f"{directory} is not an encoder. It needs timm's {CONFIG_FILE} and {WEIGHT_FILES[0]}."
        )
    return _read_config(directory / CONFIG_FILE, weights_files[0])


def _read_config(config_file: Path, weights_file: Path) -> WeightsSource:
    try:
        config = json.loads(config_file.read_text(encoding="utf-8"))
        architecture = config["architecture"]
        defaults = _get_default_timm_config(architecture)
    except ShiftgraphError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ShiftgraphError(
            f"{config_file} does not name a timm architecture. Use an encoder in timm's format."
        ) from error
    # An older config.json is flat: it is the `pretrained_cfg` itself.
    timm_config = defaults | config.get("pretrained_cfg", config)
    arguments = config.get("model_args") or {}
    return WeightsSource(weights_file, _remove_tag(architecture), arguments, timm_config)


def _get_default_timm_config(architecture: str) -> dict[str, Any]:
    if _remove_tag(architecture) in dinov2.DIMENSIONS_BY_ARCHITECTURE:
        return _DINOV2_TIMM_CONFIG
    require_extra("torch", f"The encoder {architecture}")
    import timm

    timm_config = timm.get_pretrained_cfg(architecture, allow_unregistered=False)
    return timm_config.to_dict() if timm_config else {}


def _remove_tag(name: str) -> str:
    """Return the architecture of a timm name, which is ARCHITECTURE[.TAG]."""
    return name.partition(".")[0]
