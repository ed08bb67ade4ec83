"""Selection of the fastest precision at which a network still gives its float32 embeddings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from shiftgraph.encoding.pytorch.optimization import convert_to_float16, optimize_for_inference
from shiftgraph.encoding.runtime import get_requested_precision
from shiftgraph.utils.torch_devices import has_bfloat16

_MIN_PROBE_COSINE = 0.9995  # half the deviation from float32 that a real image may have
# Early filters take small differences of large, smooth values, which bfloat16 rounds away. How
# many convolutions must stay in float32 depends on the weights, so each count is tried in turn.
_FLOAT32_CONVOLUTION_COUNTS = (1, 12, 48)


@dataclass(frozen=True)
class InferenceVariant:
    """One way to run a network. `convert` takes the network and an example of its input."""

    name: str
    convert: Callable[[nn.Module, Tensor], nn.Module]


@dataclass(frozen=True)
class SelectedVariant:
    name: str
    network: nn.Module
    rejection_reasons: dict[str, str]  # by the name of each faster variant
    has_conversion_error: bool  # a variant that this hardware supports raised an exception


def list_variants(device: torch.device) -> list[InferenceVariant]:
    """Return the variants that `device` supports, fastest first."""
    float32 = InferenceVariant("float32", partial(optimize_for_inference, dtype=torch.float32))
    if get_requested_precision() == "float32":
        return [float32]
    # Float16 is closer to float32 than bfloat16 is, but some networks overflow in it.
    variants = [] if device.type == "cpu" else [InferenceVariant("float16", convert_to_float16)]
    if has_bfloat16(device):
        for count in _FLOAT32_CONVOLUTION_COUNTS:
            name = "bfloat16" if count == 1 else f"bfloat16 after {count} float32 convolutions"
            convert = partial(
                optimize_for_inference, dtype=torch.bfloat16, float32_convolution_count=count
            )
            variants.append(InferenceVariant(name, convert))
    return [*variants, float32]


@torch.no_grad()
def select_variant(
    network: nn.Module, probes: Tensor, variants: Iterable[InferenceVariant]
) -> SelectedVariant:
    """Return the first variant that agrees with `network` on `probes`, or else `network` itself.

    The selection depends on the probes alone, so no image's embedding depends on another image.
    """
    rejection_reasons, has_conversion_error = {}, False
    with torch.autocast(probes.device.type, enabled=False):
        expected = network(probes)
        for variant in variants:
            try:
                converted = variant.convert(network, probes[:1])
                cosine = torch.cosine_similarity(converted(probes).float(), expected).min()
            except Exception as error:  # some of timm's many architectures cannot be converted
                reason = str(error).partition("\n")[0]
                rejection_reasons[variant.name] = f"{type(error).__name__}: {reason}"
                has_conversion_error = True
                continue
            if cosine >= _MIN_PROBE_COSINE:
                return SelectedVariant(
                    variant.name, converted, rejection_reasons, has_conversion_error
                )
            rejection_reasons[variant.name] = f"its cosine to float32 is only {cosine:.4f}"
    return SelectedVariant("unoptimised float32", network, rejection_reasons, has_conversion_error)
