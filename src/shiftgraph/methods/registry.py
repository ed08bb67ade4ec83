"""Lookup of method classes by name, and of names by class."""

import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from shiftgraph.defaults import DEFAULT_METHOD, METHODS
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.base import Method
from shiftgraph.methods.settings import validate_settings


def create_method(
    method: str | Method | None, settings: Mapping[str, Any] | None = None, seed: int | None = None
) -> Method:
    """Return a new, unfitted method.

    Args:
        method: A built-in method's name, `package.module:Class`, or an instance to clone. None
            gives the default method. The benchmark also passes plain scikit-learn classifiers.
        settings: Values for `set_params`. A hyphen in a key is read as an underscore.
        seed: Overrides the `seed` setting, if the method has one.

    Raises:
        ShiftgraphError: The method or a setting does not exist, or a value is invalid.
    """
    from sklearn.base import clone

    method = DEFAULT_METHOD if method is None else method
    template = _import_method_class(method) if isinstance(method, str) else method
    estimator: Any = template() if isinstance(template, type) else clone(template, safe=False)
    valid_keys = estimator.get_params().keys() if hasattr(estimator, "get_params") else set()
    settings = {key.replace("-", "_"): value for key, value in (settings or {}).items()}
    if invalid_keys := sorted(settings.keys() - valid_keys):
        category = f"setting of {get_method_name(estimator)} called"
        raise build_not_found_error(category, invalid_keys[0], valid_keys)
    if seed is not None and "seed" in valid_keys:
        settings["seed"] = seed
    if settings:
        estimator.set_params(**settings)
    if isinstance(estimator, Method):
        validate_settings(estimator)
    return estimator


def get_method_name(method: object) -> str:
    """Return a built-in method's name, or `package.module:Class` for any other object."""
    import_path = _get_import_path(type(method))
    for name, relative_path in METHODS.items():
        module, class_name = relative_path.split(":")
        # A package in METHODS may re-export the class from one of its modules.
        if re.fullmatch(rf"shiftgraph\.methods\.{module}(\.\w+)?:{class_name}", import_path):
            return name
    return import_path


def get_saved_method_class(name: str) -> type[Method]:
    """Return the class that a model file names. A file never causes a third-party import."""
    if name in METHODS:
        return _import_method_class(name)
    for subclass in _iterate_subclasses(Method):
        if _get_import_path(subclass) == name:
            return subclass
    raise ShiftgraphError(
        f"The model uses the method {name}, which is not part of this shiftgraph. "
        "Import the module that defines it before loading, or upgrade shiftgraph."
    )


def _import_method_class(name: str) -> type[Method]:
    if name not in METHODS and ":" not in name:
        raise build_not_found_error("method", name, METHODS)
    import_path = f"shiftgraph.methods.{METHODS[name]}" if name in METHODS else name
    module, _, class_name = import_path.partition(":")
    try:
        return getattr(import_module(module), class_name)
    except ShiftgraphError:  # A built-in method's missing extra, whose message has the remedy.
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise ShiftgraphError(
            f"Cannot import the method {name} ({error}). Write it as package.module:Class, and "
            "install the package or run from its directory."
        ) from error


def _get_import_path(method_class: type) -> str:
    return f"{method_class.__module__}:{method_class.__name__}"


def _iterate_subclasses(base_class: type[Method]) -> Iterator[type[Method]]:
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)
