"""Device selection that imports PyTorch only where there may be a GPU."""

import os
import platform
import shutil
import sys
from functools import cache

from shiftgraph.errors import build_not_found_error
from shiftgraph.utils.device_types import AUTO, CPU, normalise_device_name
from shiftgraph.utils.extras import format_install_command, has_extra, require_extra
from shiftgraph.utils.progress import logger


def resolve_device(name: str | None) -> str:
    """Return "cpu", "cuda:N" or "mps". None and "auto" select the fastest usable device.

    Raises:
        ShiftgraphError: The device does not exist, or it needs the `torch` extra.
    """
    name = normalise_device_name(name)
    if name == CPU or (name == AUTO and not (_may_have_gpu() and has_extra("torch"))):
        return CPU
    if name.startswith(("cuda", "gpu", "mps")):
        require_extra("torch", f"`device={name!r}`")
    elif not has_extra("torch"):
        raise build_not_found_error("device", name, [AUTO, CPU])
    from shiftgraph.utils.torch_devices import resolve_torch_device

    return str(resolve_torch_device(name))


@cache
def warn_unused_gpu() -> None:
    """Warn, once per process, if there is an NVIDIA GPU. Call it when "auto" selected the CPU."""
    if not _has_nvidia_gpu():
        return
    if has_extra("torch"):
        cause = "PyTorch cannot use it. Check the driver, and that PyTorch was built with CUDA"
    else:
        cause = f"PyTorch is not installed. To use it: {format_install_command('torch')}"
    logger.warning("This machine's NVIDIA GPU is unused, because %s", cause)


def _has_nvidia_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # Native Linux has the device file. Windows and WSL have only the driver's command.
    return os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi") is not None


def _may_have_gpu() -> bool:
    """Return False only if asking PyTorch, whose import takes seconds, would find no GPU."""
    is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    has_amd_gpu = os.path.exists("/dev/kfd")
    return "torch" in sys.modules or is_apple_silicon or has_amd_gpu or _has_nvidia_gpu()
