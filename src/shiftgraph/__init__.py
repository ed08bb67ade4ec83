"""One image classifier for many sites: every class at every site, and `unknown` for the rest."""

import os

import lazy_loader

__version__ = "0.4.0"

# Both libraries read these as they are imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The public names are in __init__.pyi. PyTorch takes seconds, and `--help` must not wait for it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
