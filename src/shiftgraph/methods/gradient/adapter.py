"""A trained PyTorch module behind the NumPy `Network` interface."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from shiftgraph.methods.gradient.saved_keys import get_saved_key
from shiftgraph.methods.network import Network, NetworkOutput
from shiftgraph.utils.array_math import is_symbolic


@dataclass(frozen=True, eq=False)
class TorchNetwork(Network):
    """Runs a module that maps (features, domain indices) to a `ModuleOutput`.

    Attributes:
        module: Converted in place to float64, in which the order of a sum, and so the batch size,
            cannot change a prediction.
        infers_domain: Whether the module takes -1 for a domain that was not given, in place of
            the domain classifier's prediction.
    """

    module: nn.Module
    infers_domain: bool = False

    def __post_init__(self) -> None:
        self.module.cpu().double().eval().requires_grad_(False)

    @classmethod
    def from_state(
        cls, module: nn.Module, arrays: Mapping[str, np.ndarray], infers_domain: bool = False
    ) -> Self:
        """Load the result of `to_arrays` into an untrained `module` of the same architecture.

        Raises:
            KeyError: An array is missing.
            RuntimeError: An array has the wrong shape.
        """
        module.load_state_dict(
            {path: torch.tensor(arrays[get_saved_key(path)]) for path in module.state_dict()}
        )
        return cls(module, infers_domain)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the module's tensors under their saved keys, with real numbers as float32."""
        return {
            get_saved_key(path): (tensor.float() if tensor.is_floating_point() else tensor).numpy()
            for path, tensor in self.module.state_dict().items()
        }

    def map_arrays(self, function: Callable[[np.ndarray], Any]) -> Self:
        """Return this network unchanged, because its state is in tensors."""
        return self

    def forward(
        self, features: np.ndarray, domain_indices: np.ndarray, domain_is_given: np.ndarray
    ) -> NetworkOutput:
        if self.infers_domain:
            domain_indices = np.where(domain_is_given, domain_indices, -1)
        if is_symbolic(features):
            return self._trace(features, domain_indices)
        with torch.inference_mode():
            output = self.module(
                torch.tensor(features, dtype=torch.float64),
                torch.tensor(domain_indices, dtype=torch.int64),
            )
        return NetworkOutput(*(tensor.numpy() for tensor in output))

    def _trace(self, features: Any, domain_indices: Any) -> NetworkOutput:
        """Append the module to the ONNX graph of these symbolic arrays."""
        from shiftgraph.utils.torch_onnx import export_module  # imports the onnx package

        module = deepcopy(self.module).float()
        inputs = {"features": features, "domain_indices": domain_indices}
        examples = {name: torch.tensor(array.example) for name, array in inputs.items()}
        example_outputs = [tensor.numpy() for tensor in module(*examples.values())]
        model = export_module(module, examples, ["logits", "unknown_score", "output_features"])
        return NetworkOutput(*features.apply_model(model, inputs, example_outputs))
