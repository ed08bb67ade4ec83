"""The Typer application. Each command imports what it needs when it runs, so help is fast."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Exit, Option, Typer

import shiftgraph as sg
from shiftgraph.cli import applications, evaluation, inference, training
from shiftgraph.cli.messages import register_app
from shiftgraph.utils.input_guard import protect_inputs

# In the order of `--help`.
_COMMANDS: tuple[Callable[..., None], ...] = (
    applications.demo,
    training.inspect,
    applications.label,
    training.fit,
    training.adapt,
    training.forget,
    training.rename,
    training.share,
    training.embed,
    inference.predict,
    inference.explain,
    inference.policy,
    inference.count,
    inference.export,
    evaluation.evaluate,
    evaluation.crossval,
    evaluation.report,
    evaluation.label_issues,
    applications.serve,
    evaluation.benchmark,
)

app = Typer(
    help=sg.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add_input_protection(command: Callable[..., None]) -> Callable[..., None]:
    """Make `command` fail, before it writes, if its `--output` is a file that it reads."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        with protect_inputs(arguments.get("output")):
            command(**arguments)

    return run_command


for _command in _COMMANDS:
    app.command()(_add_input_protection(_command))
register_app(app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"shiftgraph {sg.__version__}")
        raise Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass
