"""In-place changes to single layers, for inference."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# The tokens that a last block computes when only the class token is read. A matrix product with
# one row would select a kernel that rounds differently.
LAST_BLOCK_TOKEN_COUNT = 8


def replace_forward(module: nn.Module, forward: Callable[..., Tensor]) -> None:
    """Replace the method and keep the module, whose attributes its parent may read."""
    module.forward = forward


def force_dtype(module: nn.Module, dtype: torch.dtype) -> None:
    """Make `module` compute in bfloat16 or float32, whatever its caller's autocast state."""
    original_forward = module.forward

    def forward(inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            return original_forward(inputs.float())

    replace_forward(module, forward)


def fold_layer_scale(linear: nn.Linear, layer_scale: nn.Module) -> None:
    """Multiply the layer scale's `gamma` into new weights for `linear`, and bypass it."""
    gamma = layer_scale.get_parameter("gamma")
    linear.weight = nn.Parameter(linear.weight * gamma[:, None])
    linear.bias = nn.Parameter(linear.bias * gamma)
    replace_forward(layer_scale, nn.Identity().forward)
