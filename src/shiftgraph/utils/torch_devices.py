"""PyTorch devices: selection, bfloat16 support and GPU errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.utils.device_types import AUTO, CPU, GpuError, normalise_device_name

# Most of PyTorch's GPU errors are plain RuntimeErrors, identified only by the library they name.
_GPU_LIBRARY_PATTERN = re.compile("CUDA|CUBLAS|cuDNN|CUDNN|MPS backend")


def resolve_torch_device(name: str | None) -> torch.device:
    """Return the device "cpu", "cuda", "cuda:N" or "mps". None and "auto" select the fastest.

    Raises:
        ShiftgraphError: This machine has no such device.
    """
    name = normalise_device_name(name)
    if name == CPU:
        return torch.device(CPU)
    if name == AUTO:
        return get_fastest_device()
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    available_names = [AUTO, CPU]
    if gpu_count:
        available_names += ["cuda", *(f"cuda:{index}" for index in range(gpu_count))]
    if torch.backends.mps.is_available():
        available_names.append("mps")
    if name in available_names:
        return get_fastest_device() if name == "cuda" else torch.device(name)
    if name.startswith(("cuda", "gpu")) and not gpu_count:
        cause = "finds no NVIDIA GPU or driver" if torch.version.cuda else "was built without CUDA"
        raise ShiftgraphError(
            f"The device {name} cannot be used: this PyTorch {cause}. Leave out `device=`."
        )
    raise build_not_found_error("device", name, available_names)


def get_fastest_device() -> torch.device:
    """Return the GPU of this process (its `LOCAL_RANK` under torchrun), or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())))
    return torch.device("mps" if torch.backends.mps.is_available() else CPU)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return "the CPU" if device.type == CPU else "Apple's GPU"


@contextmanager
def translate_gpu_errors() -> Iterator[None]:
    """Raise a GPU failure as GpuError, so that it is not mistaken for bad images or a bad model."""
    try:
        yield
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0][:200]
        is_allocation_error = isinstance(error, torch.OutOfMemoryError)
        if not (is_allocation_error or _GPU_LIBRARY_PATTERN.search(reason)):
            raise
        if is_allocation_error or "out of memory" in reason:
            failure, hint = "ran out of memory", "Stop other programs that use it"
        else:
            failure, hint = "failed", "Check its driver with nvidia-smi"
        raise GpuError(f'The GPU {failure} ({reason}). {hint}, or use `device="cpu"`.') from error


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware supports bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == CPU and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that autocasts to bfloat16 where the hardware supports it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
