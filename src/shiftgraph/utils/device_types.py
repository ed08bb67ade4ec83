"""The device names and the error that the core and the PyTorch code have in common."""

from shiftgraph.errors import ShiftgraphError

CPU = "cpu"
AUTO = "auto"


class GpuError(ShiftgraphError):
    """The GPU failed or is out of memory. The data and the model are not at fault."""


def normalise_device_name(name: str | None) -> str:
    return str(name or AUTO).strip().lower()
