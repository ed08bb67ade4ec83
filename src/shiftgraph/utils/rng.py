"""Random draws that never use PyTorch's global generator, which belongs to the host program."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# What layers call to initialise their weights, and torchvision's transforms to draw parameters.
_RANDOM_FUNCTIONS = {
    *(torch.rand, torch.randn, torch.randint, torch.randperm),
    *(Tensor.uniform_, Tensor.normal_, Tensor.bernoulli_),
    *(nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_),
}


class LocalGeneratorMode(TorchFunctionMode):
    """A context that passes `generator` to the random functions that are called without one.

    It is for library code that accepts no generator, and affects only the current thread.
    """

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _RANDOM_FUNCTIONS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self.generator}
        return function(*args, **kwargs)


def create_generator(seed: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def draw_seed(generator: torch.Generator) -> int:
    return int(torch.randint(2**31, (), generator=generator))


def draw_beta(alpha: float, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Sample Beta(alpha, alpha) with NumPy, since PyTorch's distributions accept no generator."""
    values = np.random.default_rng(draw_seed(generator)).beta(alpha, alpha, shape)
    return torch.from_numpy(values).float()
