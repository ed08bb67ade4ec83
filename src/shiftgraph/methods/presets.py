"""Presets: the encoder and the settings of each method's paper."""

from dataclasses import dataclass, field
from typing import Any

from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.base import Method
from shiftgraph.methods.registry import create_method, get_method_name


@dataclass(frozen=True)
class Preset:
    """Defaults for the `encoder` and `fine_tune` arguments of `fit`, and for method settings."""

    encoder: str | None = None
    fine_tune: bool = False
    settings: dict[str, Any] = field(default_factory=dict)

    def apply(self, method: Method) -> Method:
        """Return a copy of `method` with these settings, except where it has a non-default one."""
        if not self.settings:
            return method
        current, defaults = method.get_params(), type(method)().get_params()
        overrides = {
            name: value for name, value in self.settings.items() if current[name] == defaults[name]
        }
        return create_method(method, overrides)


_COMMON_SETTINGS = {"start": "random", "batch_norm": "trained"}
# Shen et al. (2022), as in the authors' code.
_BASELINE_SETTINGS = _COMMON_SETTINGS | {
    "width": None,
    "steps": 10_000,
    "schedule": "halving",
    "learning_rate": 1e-4,
    "encoder_learning_rate": 1e-4,
}
_ASSOCIATION_GRAPH_SETTINGS = _BASELINE_SETTINGS | {
    "graph_learning_rate": None,
    "layers": 4,
    "symmetric": True,
    "instance_task_edges": "similarity",
    "alpha_p": 8**0.5,
}
# Lal et al. (2021), as printed.
_DEGAA_SETTINGS = _COMMON_SETTINGS | {
    "width": 1024,
    "layers": 9,
    "heads": 4,
    "refresh": 10_000,
    "optimizer": "sgd",
    "learning_rate": 1e-3,
    "encoder_learning_rate": 1e-3,
    "classifiers": "separate",
    "label_smoothing": 0.0,
    "attention_scaling": False,
    "lof": "targets",
    "outlier_vote": 0.0,
    # The paper gives no lengths for its stages.
    "episodes": 1000,
    "warm_up": 2000,
    "steps": 50_000,
}
# By class name, because importing these classes would import PyTorch. Subclasses inherit a preset.
_PAPER_PRESETS = {
    "ERM": Preset("resnet18.tv_in1k", fine_tune=True, settings=_BASELINE_SETTINGS),
    "AssociationGraph": Preset(
        "resnet18.tv_in1k", fine_tune=True, settings=_ASSOCIATION_GRAPH_SETTINGS
    ),
    "DEGAA": Preset("resnet50.tv_in1k", fine_tune=True, settings=_DEGAA_SETTINGS),
}


def get_preset(name: str | None, method: str | Method | None) -> Preset:
    """Return the preset `name` of `method`. If `name` is None, return one that changes nothing.

    Raises:
        ShiftgraphError: There is no such preset, or none for this method.
    """
    if name is None:
        return Preset()
    if name != "paper":
        raise build_not_found_error("preset", name, ["paper"])
    instance = create_method(method)
    for base_class in type(instance).__mro__:
        if (
            base_class.__module__.startswith("shiftgraph.")
            and base_class.__name__ in _PAPER_PRESETS
        ):
            return _PAPER_PRESETS[base_class.__name__]
    raise ShiftgraphError(
        f"The method {get_method_name(instance)} has no paper preset. Leave out `preset=`, or use "
        '`method="association-graph"`, `method="degaa"` or `method="erm"`.'
    )
