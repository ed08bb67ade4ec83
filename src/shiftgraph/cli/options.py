"""The arguments and options that several commands share, and their parsers."""

import os
import sys
from ast import literal_eval
from typing import Annotated, Any

from typer import Argument, Option

from shiftgraph.defaults import DEFAULT_ENCODER, DEFAULT_IMAGE_SIZE
from shiftgraph.errors import ShiftgraphError

Data = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Directories (SITE/CLASS/image), tables, exports or images."),
]
ModelDirectory = Annotated[str, Argument(metavar="MODEL", help="A directory written by `fit`.")]
ModelOutput = Annotated[
    str, Option("--output", "-o", metavar="DIRECTORY", help="Where to write the model.")
]
CsvOutput = Annotated[
    str | None,
    Option("--output", "-o", metavar="FILE", help="A CSV file. Default: standard output."),
]
DefaultDomain = Annotated[
    str | None, Option(metavar="NAME", help="The site of the images that have none.")
]
DomainOverride = Annotated[
    str | None,
    Option(metavar="NAME", help="The site of all the images, or `auto` to infer it from each."),
]
DomainClassesFile = Annotated[
    str | None,
    Option(metavar="FILE", help="A table of domain,label: the only classes that occur at a site."),
]
EncoderName = Annotated[
    str | None,
    Option(metavar="NAME", help=f"A timm model or a directory. Default: {DEFAULT_ENCODER}."),
]
ImageSize = Annotated[
    int | None,
    Option(
        min=1, help=f"Pixels on a side. Default: {DEFAULT_IMAGE_SIZE}, or the encoder's fixed size."
    ),
]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="Where to encode: cpu, cuda, cuda:N or mps. Default: the fastest."),
]
FineTune = Annotated[bool, Option("--fine-tune", help="Train the encoder too. Slow without a GPU.")]
Seed = Annotated[int | None, Option(help="The random seed. Default: 0.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A hyperparameter of the method. Repeatable."),
]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Encode on this Ray cluster; `local` starts one.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON instead of text.")]

_JSON_LITERALS = {"true": True, "false": False, "null": None}


def parse_pairs(option: str, pairs: list[str] | None, syntax: str, example: str) -> dict[str, str]:
    """Parse the KEY=VALUE arguments of `option`. `syntax` and `example` are for the error."""
    value_by_key = {}
    for pair in pairs or []:
        key, separator, value = pair.partition("=")
        if not separator:
            raise ShiftgraphError(f"Write {option} {pair} as {syntax}, such as {option} {example}.")
        value_by_key[key.strip()] = value.strip()
    return value_by_key


def parse_renamings(option: str, pairs: list[str] | None, names: list[str]) -> dict[str, str]:
    """Parse OLD=NEW arguments, in which OLD is one of `names` and so may itself contain "="."""
    new_names: dict[str, str] = {}
    for pair in pairs or []:
        old_name = max((name for name in names if pair.startswith(f"{name}=")), key=len, default="")
        if old_name:
            new_name = pair.removeprefix(f"{old_name}=")
        else:
            ((old_name, new_name),) = parse_pairs(option, [pair], "OLD=NEW", "old=new").items()
        if new_names.setdefault(old_name, new_name) != new_name:
            raise ShiftgraphError(f"{option} gives '{old_name}' two new names. Keep one.")
    return new_names


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `--set` arguments. A value is a Python or JSON literal, or else a string."""
    settings = {}
    for key, value in parse_pairs("--set", pairs, "KEY=VALUE", "layers=2").items():
        try:
            settings[key] = literal_eval(value)
        except (ValueError, SyntaxError):
            settings[key] = _JSON_LITERALS.get(value.lower(), value)
    return settings


def allow_local_methods(method_names: list[str]) -> None:
    """Let a `module:Class` name be imported from the working directory, as `python -m` would."""
    if any(":" in name for name in method_names):
        sys.path.append(os.getcwd())
