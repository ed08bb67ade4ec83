"""Conversion of a PyTorch module to an ONNX graph."""

import io
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from shiftgraph.errors import ShiftgraphError

# The oldest opset to which PyTorch can export scaled dot-product attention.
_OPSET_VERSION = 14


def export_module(
    module: nn.Module, example_inputs: Mapping[str, Tensor], output_names: Sequence[str]
) -> onnx.ModelProto:
    """Trace `module`, and return a graph in which the first axis of each input has any size.

    This uses the TorchScript exporter. The `torch.export` one needs opset 18, which older
    runtimes and OpenCV support only in part.

    Raises:
        ShiftgraphError: The module uses an operation that the opset lacks.
    """
    content = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                tuple(example_inputs.values()),
                content,  # type: ignore[arg-type]
                input_names=list(example_inputs),
                output_names=list(output_names),
                dynamic_axes={name: {0: "batch"} for name in (*example_inputs, *output_names)},
                opset_version=_OPSET_VERSION,
                dynamo=False,
            )
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise ShiftgraphError(
            f"PyTorch cannot export this model to ONNX ({reason}). Fit it with another `encoder=`."
        ) from error
    return onnx.load_from_string(content.getvalue())
