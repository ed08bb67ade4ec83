"""Checks for optional dependencies, with the command that installs them."""

from importlib.util import find_spec

from shiftgraph.errors import ShiftgraphError

_MODULES_BY_EXTRA = {
    "torch": ("torch", "torchvision", "timm"),
    "onnx": ("torch", "torchvision", "timm", "onnxscript"),
    "ray": ("ray",),
}


def has_extra(extra: str) -> bool:
    """Return whether the extra's packages are installed, without importing them."""
    try:
        return all(find_spec(module) for module in _MODULES_BY_EXTRA[extra])
    except ImportError:  # an import hook forbids the package
        return False


def format_install_command(extra: str) -> str:
    """Return the command in double quotes, which POSIX shells and Windows both accept."""
    return f'pip install "shiftgraph[{extra}]"'


def require_extra(extra: str, feature: str) -> None:
    """Raise a ShiftgraphError with the install command unless `extra` is installed.

    Args:
        extra: "torch", "onnx" or "ray".
        feature: What needs the extra, as the subject of a sentence, such as "Fine-tuning".
    """
    if not has_extra(extra):
        raise ShiftgraphError(
            f"{feature} needs the '{extra}' extra. Install it with: {format_install_command(extra)}"
        )
