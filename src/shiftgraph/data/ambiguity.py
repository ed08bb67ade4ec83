"""The rule for all inference about DATA: use the only plausible interpretation, or else ask."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shiftgraph.errors import ShiftgraphError


@dataclass(frozen=True)
class Interpretation:
    """One plausible way to read a directory or a table.

    Attributes:
        options: The keyword arguments that select it, such as `{"layout": "domain/class"}`.
        summary: Its result, with counts.
    """

    options: dict[str, Any]
    summary: str

    def format_options(self) -> str:
        """Return `options` as Python keyword arguments in backticks."""
        arguments = (f"`{name}={_format_literal(value)}`" for name, value in self.options.items())
        return " and ".join(arguments)


class AmbiguousInputError(ShiftgraphError):
    """DATA has several plausible interpretations. Repeat the call with the options of one.

    Attributes:
        question: What is ambiguous.
        interpretations: The alternatives.
    """

    def __init__(self, question: str, interpretations: Sequence[Interpretation]) -> None:
        super().__init__(question, interpretations)
        self.question = question
        self.interpretations = list(interpretations)

    def __str__(self) -> str:
        lines = [
            f"  {choice.format_options()}: {choice.summary}" for choice in self.interpretations
        ]
        return "\n".join([f"{self.question} Choose one:", *lines])


def _format_literal(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_format_literal(key)}: {_format_literal(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
