"""Method settings: dataclass fields that carry a constraint on their values."""

from dataclasses import dataclass, field, fields
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

from shiftgraph.errors import ShiftgraphError, build_not_found_error

_CONSTRAINT = "constraint"


@dataclass(frozen=True)
class _RangeConstraint:
    is_integer: bool
    low: float
    high: float
    allows_none: bool

    def validate(self, name: str, value: Any) -> None:
        if value is None and self.allows_none:
            return
        expected_type = Integral if self.is_integer else Real
        has_expected_type = isinstance(value, expected_type) and not isinstance(value, bool)
        if has_expected_type and isfinite(value) and self.low <= value <= self.high:
            return
        description = "a whole number" if self.is_integer else "a number"
        if self.high == inf:
            description += f" of at least {self.low}"
        else:
            description += f" from {self.low} to {self.high}"
        if self.allows_none:
            description += ", or None"
        raise ShiftgraphError(f"The setting {name} must be {description}, not {value!r}.")


@dataclass(frozen=True)
class _ChoiceConstraint:
    choices: tuple

    def validate(self, name: str, value: Any) -> None:
        if value not in self.choices:
            raise build_not_found_error(f"value of {name} called", value, self.choices)


def integer_setting(
    default: int | None, low: int = 0, high: float = inf, optional: bool = False
) -> Any:
    """Declare an integer setting in [low, high]. If `optional`, it may also be None."""
    constraint = _RangeConstraint(is_integer=True, low=low, high=high, allows_none=optional)
    return field(default=default, metadata={_CONSTRAINT: constraint})


def float_setting(default: float, low: float = 0, high: float = inf, optional: bool = False) -> Any:
    """Declare a finite real-valued setting in [low, high]. If `optional`, it may also be None."""
    constraint = _RangeConstraint(is_integer=False, low=low, high=high, allows_none=optional)
    return field(default=default, metadata={_CONSTRAINT: constraint})


def choice_setting(default: object, *alternatives: object) -> Any:
    """Declare a setting whose value is `default` or one of `alternatives`."""
    constraint = _ChoiceConstraint((default, *alternatives))
    return field(default=default, metadata={_CONSTRAINT: constraint})


def validate_settings(method: Any, name: str | None = None) -> None:
    """Raise `ShiftgraphError` if a setting of `method` is invalid. `name` checks only that one."""
    for setting in fields(method):
        if _CONSTRAINT in setting.metadata and name in (None, setting.name):
            setting.metadata[_CONSTRAINT].validate(setting.name, getattr(method, setting.name))
