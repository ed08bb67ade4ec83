"""The methods: scikit-learn estimators that take and return arrays.

This package exports what a custom method needs. See docs/methods.md.
"""

import lazy_loader

# Lazy, so that importing a light submodule does not import scikit-learn. See __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
