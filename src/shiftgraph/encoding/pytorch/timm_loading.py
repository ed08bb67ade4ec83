"""Published weights, converted by timm to the names and shapes of its own networks."""

import torch
from safetensors import safe_open
from timm.models import load_state_dict
from torch import Tensor, nn

from shiftgraph.encoding.config import EncoderConfig
from shiftgraph.encoding.pytorch.module import build_timm_network, export_arrays
from shiftgraph.encoding.pytorch.texture import WithTexture
from shiftgraph.encoding.sources import WeightsSource
from shiftgraph.encoding.weights import EncoderWeights
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_list

_MAX_LISTED_NAMES = 3


def load_timm_weights(
    name: str, source: WeightsSource, config: EncoderConfig
) -> tuple[EncoderWeights, int]:
    """Return the weights, and the network's patch size in pixels (1 if it has no patches).

    Raises:
        ShiftgraphError: The file lacks some weights, or the network fails at this image size.
    """
    try:
        network = _load_complete_network(source, config)
        if config.texture:
            network = WithTexture(network)
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, config.image_size, config.image_size))
    except ShiftgraphError:
        raise
    except Exception as error:  # each architecture rejects an image size with its own exception
        reason = str(error).partition("\n")[0]
        raise ShiftgraphError(
            f"The encoder {name} does not run at {config.image_size} px ({reason}). "
            "Try another `image_size=`, and check that its weights file is complete."
        ) from error
    return EncoderWeights.from_arrays(export_arrays(network)), _get_patch_size(network)


def _load_complete_network(source: WeightsSource, config: EncoderConfig) -> nn.Module:
    """Load the network, and check that timm did not leave any weight at its initial value."""
    overlay = {"file": str(source.file), "custom_load": False}
    try:
        network = build_timm_network(config, pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, KeyError) as error:
        if isinstance(error, RuntimeError) and "Missing key" not in str(error):
            raise
        raise _build_mismatch_error(source, "some of its weights") from error
    loaded, file_names = _get_learned_tensors(network), _read_weight_names(source)
    absent_names = [name for name in loaded if name not in file_names]
    if not absent_names:
        return network
    # timm renames the weights of some publishers. A renamed weight differs from its initial value,
    # unless it is a constant.
    initial = _get_learned_tensors(build_timm_network(config))
    unchanged_names = [name for name in absent_names if torch.equal(loaded[name], initial[name])]
    is_any_random = any(loaded[name].unique().numel() > 1 for name in unchanged_names)
    if is_any_random or unchanged_names == absent_names:
        raise _build_mismatch_error(source, format_list(unchanged_names, _MAX_LISTED_NAMES))
    return network


def _get_learned_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and the batch norms' running statistics."""
    statistics = {name: value for name, value in network.named_buffers() if "running_" in name}
    return dict(network.named_parameters()) | statistics


def _read_weight_names(source: WeightsSource) -> set[str]:
    if source.file.suffix != ".safetensors":
        return set(load_state_dict(str(source.file)))
    with safe_open(source.file, "pt") as file:
        return set(file.keys())


def _build_mismatch_error(source: WeightsSource, missing: str) -> ShiftgraphError:
    present = format_list(sorted(_read_weight_names(source)), _MAX_LISTED_NAMES)
    return ShiftgraphError(
        f"{source.file} does not match {source.architecture}: it lacks {missing}, and holds "
        f"{present}. Correct the architecture in config.json, or save the state_dict of the timm "
        "model itself."
    )


def _get_patch_size(network: nn.Module) -> int:
    """Return the first convolution's stride if it cuts the image into patches, and otherwise 1."""
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is None or first.kernel_size != first.stride or first.padding != (0, 0):
        return 1
    return first.stride[0]
