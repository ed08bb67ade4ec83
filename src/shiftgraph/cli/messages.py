"""Rewrites the Python parameters in a library message as command-line options.

The library writes a parameter in backticks, in Python syntax:

    `domain="auto"`               --domain auto
    `groups_per_site=True`        --groups-per-site
    `images=`                     --images
    `columns={"label": "dx"}`     --column label=dx
    `data`                        DATA
    `forget(domain="a")`          `shiftgraph forget --domain a`

Other text is unchanged. That includes the user's own text: anything in quotes, and a span that is
part of a longer word such as a path.
"""

import ast
import logging
import re
import shlex
from collections.abc import Iterator
from functools import cache
from typing import Any

from typer import Typer
from typer.main import get_command

# The Python names that differ from the command's.
_OPTION_BY_PARAMETER = {
    "cases": "--case",
    "classes": "--class",
    "columns": "--column",
    "domains": "--domain",
    "keep_megabytes": "--keep-limit",
    "methods": "--method",
    "output_directory": "--output",
    "settings": "--set",
}
_COMMAND_BY_FUNCTION = {
    "doubtful_labels": "label-issues",
    "export_onnx": "export",
    "run_benchmark": "benchmark",
    "run_workbench": "label",
    "with_policy": "policy",
    "write_report": "report",
}
_FIXED_TRANSLATIONS = {"data": "DATA", "data=": "DATA", "thumbnails=False": "--no-images"}

_QUOTED_TEXT_OR_SPAN = re.compile(
    r"""
      (?<![^\s(=])'[^\n]*?'(?![^\s.,;:)])     # A quoted name, but not an apostrophe in a word.
    | (?<![^\s(])`(?P<span>(?:[^`'"\n]|'[^'\n]*'|"[^"\n]*")+)`(?=[.,;:)]*(?:\s|$))
    """,
    re.VERBOSE,
)

_registered_apps: list[Typer] = []


def register_app(app: Typer) -> None:
    """Make the commands and options of `app` the targets of `translate_message`."""
    _registered_apps.append(app)
    _get_command_line_names.cache_clear()


def translate_message(message: str) -> str:
    """Return `message` with each backticked Python parameter replaced by its option."""

    def translate_match(match: re.Match[str]) -> str:
        return (match["span"] and _translate_span(match["span"])) or match[0]

    return _QUOTED_TEXT_OR_SPAN.sub(translate_match, message) if "`" in message else message


class TranslatingFormatter(logging.Formatter):
    """Applies `translate_message` to each log record."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return translate_message(super().formatMessage(record))


def _translate_span(span: str) -> str | None:
    """Return the command-line form of the text between two backticks, or None if it has none."""
    command_names, option_by_parameter = _get_command_line_names()
    if span in _FIXED_TRANSLATIONS:
        return _FIXED_TRANSLATIONS[span]
    if span.isidentifier():  # A single word, such as `group`, is usually a column name.
        return option_by_parameter.get(span) if "_" in span else None
    if span.endswith("="):
        return option_by_parameter.get(span[:-1])

    is_keyword_argument = re.match(r"\w+=", span) is not None
    try:
        call = ast.parse(f"f({span})" if is_keyword_argument else span, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if not isinstance(call, ast.Call):
        return None
    words = [_format_value(argument).upper() for argument in call.args]
    for keyword in call.keywords:
        if keyword.arg not in option_by_parameter:
            return None
        words += _format_option(option_by_parameter[keyword.arg], keyword.value)
    if is_keyword_argument:
        return " ".join(words)
    function_name = ast.unparse(call.func).rpartition(".")[2]
    command_name = _COMMAND_BY_FUNCTION.get(function_name, function_name)
    if command_name not in command_names:
        return None
    return f"`{' '.join(['shiftgraph', command_name, *words])}`"


def _format_option(option: str, value: ast.expr) -> Iterator[str]:
    """Yield `option` with its value, once for each element of a dictionary or list."""
    match value:
        case ast.Constant(value=True):
            yield option
        case ast.Constant(value=False | None):
            yield f"no {option}"
        case ast.Dict(keys=keys, values=values):
            for key, element in zip(keys, values, strict=True):
                yield f"{option} {_format_value(key)}={_format_value(element)}"
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            for element in elements:
                yield f"{option} {_format_value(element)}"
        case _:
            yield f"{option} {_format_value(value)}"


def _format_value(value: ast.expr | None) -> str:
    match value:
        case None | ast.Constant(value=None):
            return ""
        case ast.Constant(value=str(text)):
            return text if text.isalnum() else shlex.quote(text)
        case _:
            return ast.unparse(value)


@cache
def _get_command_line_names() -> tuple[set[str], dict[str, str]]:
    """Return the names of the commands, and the option for each Python parameter name."""
    commands: dict[str, Any] = {}
    for app in _registered_apps:
        commands |= get_command(app).commands  # type: ignore[attr-defined]
    option_by_parameter = {
        option.removeprefix("--").replace("-", "_"): option
        for command in commands.values()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--")
    }
    return set(commands), option_by_parameter | _OPTION_BY_PARAMETER
