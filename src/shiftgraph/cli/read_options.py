"""The options of every command that reads DATA."""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Annotated, Any

from typer import Option, echo, prompt

from shiftgraph.cli.messages import translate_message
from shiftgraph.cli.options import parse_pairs
from shiftgraph.data.ambiguity import AmbiguousInputError


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `_parse_read_options` to `command`.

    The command declares `**read_options`, which receives the Python keyword argument of each option
    that the user gave. In a terminal, an ambiguity in DATA becomes a question, and the command runs
    again with the answer. Commands read DATA before they write anything.
    """
    command_signature = signature(command)
    shared_parameters = signature(_parse_read_options).parameters

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        shared_arguments = {name: arguments.pop(name) for name in shared_parameters}
        read_options = _parse_read_options(**shared_arguments)
        read_options = {
            name: value
            for name, value in read_options.items()
            if value or isinstance(value, float)  # A threshold of 0 is a value.
        }
        while True:
            try:
                return command(**arguments, **read_options)
            except AmbiguousInputError as error:
                if not _is_interactive():
                    raise
                read_options = _merge_options(read_options, _ask_for_interpretation(error))

    own_parameters = dict(command_signature.parameters)
    del own_parameters["read_options"]
    parameters = [*own_parameters.values(), *shared_parameters.values()]
    run_command.__signature__ = command_signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _is_interactive() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _ask_for_interpretation(error: AmbiguousInputError) -> dict[str, Any]:
    """List the interpretations on standard error, and return the options of the chosen one."""
    echo(translate_message(error.question), err=True)
    choices = dict(enumerate(error.interpretations, start=1))
    for number, choice in choices.items():
        echo(
            f"  {number}. {translate_message(choice.format_options())}: {choice.summary}", err=True
        )
    while (number := prompt(f"Which one? (1-{len(choices)})", type=int, err=True)) not in choices:
        echo(f"{number} is not in the list.", err=True)
    options = translate_message(choices[number].format_options())
    echo(f"To skip this question, add {options}", err=True)
    return choices[number].options


def _merge_options(options: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """Return `options` updated by `answer`, keeping the columns that were already chosen."""
    merged = options | answer
    if "columns" in answer:
        merged["columns"] = options.get("columns", {}) | answer["columns"]
    return merged


def _parse_read_options(
    layout: Annotated[
        str | None,
        Option(
            metavar="LEVELS",
            help="The directory levels, such as domain/class, class/group or split/class. "
            "_ skips one.",
        ),
    ] = None,
    folders: Annotated[
        str | None,
        Option(metavar="classes|domains", help="What X is in DATA/X/image, if that is ambiguous."),
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=HEADER", help="A table's path, domain, label or group. Repeatable."),
    ] = None,
    images: Annotated[
        str | None, Option(metavar="DIRECTORY", help="Where the files that a table lists are.")
    ] = None,
    groups_per_site: Annotated[
        bool, Option("--groups-per-site", help="Each site numbers its own patients or lots.")
    ] = False,
    ignore_odd_labels: Annotated[
        bool,
        Option("--ignore-odd-labels", help="Treat several labels, -1 or an error as no label."),
    ] = False,
    detection_threshold: Annotated[
        float | None,
        Option(
            metavar="CONFIDENCE",
            help="The lowest confidence of a MegaDetector box. Default: the file's own, or 0.2.",
        ),
    ] = None,
) -> dict[str, Any]:
    return {
        "layout": layout,
        "detection_threshold": detection_threshold,
        "folders": folders,
        "columns": parse_pairs("--column", column, "ROLE=HEADER", "label=dx"),
        "images": images,
        "groups_per_site": groups_per_site,
        "ignore_odd_labels": ignore_odd_labels,
    }
