"""The class prior that a policy assumes, which users give as `mix`."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from shiftgraph.data.formats.files import read_named_columns
from shiftgraph.data.names import (
    UNKNOWN,
    canonicalise_names,
    cell_to_text,
    clean_name,
    to_alphanumeric_key,
)
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.utils.formatting import format_list

UNIFORM_PRIOR = "even"
MODEL_PRIOR = "site"
ALL_DOMAINS = ""  # the key of a prior that applies to every domain without its own

DomainPriors = dict[str, dict[str, float]]  # by domain or ALL_DOMAINS, then by class
ClassPriorLike: TypeAlias = str | os.PathLike[str] | Mapping[str, float] | pd.DataFrame | None

_COLUMN_SYNONYMS = {"site": "domain", "class": "label"}
_FORMAT_HINT = "A mix has the columns label and share, and may have domain. `count` writes one."


def parse_class_prior(
    mix: ClassPriorLike, classes: Sequence[str], domains: Sequence[str]
) -> str | DomainPriors | None:
    """Return `mix` as None, a keyword, or priors that sum to 1 in each domain.

    Raises:
        ShiftgraphError: If `mix` is unreadable, names what the model lacks, or omits a class.
    """
    if mix is None or (isinstance(mix, str) and mix in (UNIFORM_PRIOR, MODEL_PRIOR)):
        return mix
    if isinstance(mix, Mapping):
        table = pd.DataFrame({"label": list(mix), "share": list(mix.values())})
    else:
        table = mix if isinstance(mix, pd.DataFrame) else _read_prior_table(Path(mix).expanduser())
    table = table.rename(columns=to_alphanumeric_key).rename(columns=_COLUMN_SYNONYMS)
    if not {"label", "share"} <= set(table.columns) or table.columns.has_duplicates or table.empty:
        raise ShiftgraphError(
            f"`mix=` has the columns {format_list(table.columns)}. {_FORMAT_HINT}"
        )

    weights_by_domain: DomainPriors = {}
    for row in table.to_dict("records"):
        if clean_name(row["label"]) in (UNKNOWN, None):
            continue
        domain_name = clean_name(row.get("domain"))
        domain = resolve_name("site", domain_name, domains) if domain_name else ALL_DOMAINS
        weights = weights_by_domain.setdefault(domain, {})
        class_name = resolve_name("class", row["label"], classes)
        weight = parse_fraction(cell_to_text(row["share"]))
        if class_name in weights or not 0 <= weight < math.inf:
            raise ShiftgraphError(
                f"`mix=` gives {class_name} the share '{cell_to_text(row['share'])}'. Give each "
                "class one number, 0 or more, for a site."
            )
        weights[class_name] = weight
    return {
        domain: _normalise_weights(weights, domain, classes)
        for domain, weights in (weights_by_domain or {ALL_DOMAINS: {}}).items()
    }


def compute_assumed_prior(
    mix: str | DomainPriors | None,
    default_prior: np.ndarray,
    is_allowed: np.ndarray,
    classes: Sequence[str],
    domains: Sequence[str],
) -> np.ndarray:
    """Return the prior that `mix` states, shape (n_domains, n_classes).

    A domain or class that `mix` does not name keeps its `default_prior`. A cell that is false in
    the mask `is_allowed` gets no probability from `mix`.
    """
    prior = default_prior.astype(np.float64)
    if mix == UNIFORM_PRIOR:
        return is_allowed / is_allowed.sum(axis=1, keepdims=True)
    if not isinstance(mix, dict):
        return prior
    for domain, domain_prior, allowed in zip(domains, prior, is_allowed, strict=True):
        stated = mix.get(domain, mix.get(ALL_DOMAINS, {}))
        is_stated = np.array([name in stated for name in classes])
        weights = (
            np.array([stated[name] for name in classes if name in stated]) * allowed[is_stated]
        )
        if weights.any():
            domain_prior[is_stated] = weights / weights.sum() * domain_prior[is_stated].sum()
    return prior


def parse_fraction(text: str) -> float:
    """Return the number in `text`, written as 0.95, 0,95 or 95%. Return NaN for anything else."""
    text = text.strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        return math.nan
    return number / 100 if text.endswith("%") else number


def resolve_name(category: str, name: object, known_names: Sequence[str]) -> str:
    """Return the model's spelling of a class or site `name`, or raise if the model lacks it."""
    canonical_name = canonicalise_names([clean_name(name)], known_names)[0]
    if canonical_name not in known_names:
        raise build_not_found_error(category, cell_to_text(name), known_names)
    return canonical_name


def _normalise_weights(
    weights: dict[str, float], domain: str, classes: Sequence[str]
) -> dict[str, float]:
    omitted_classes = [name for name in classes if name not in weights]
    total = sum(weights.values())
    if omitted_classes or not total:
        location = f" at {domain}" if domain else ""
        raise ShiftgraphError(
            f"`mix=` gives no share to {format_list(omitted_classes or classes)}{location}. Give "
            "every class one, and 0 to those that never occur."
        )
    return {name: weight / total for name, weight in weights.items()}


def _read_prior_table(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise ShiftgraphError(
            f"`mix=` must be '{UNIFORM_PRIOR}', '{MODEL_PRIOR}' or a CSV file. There is no {path}."
        )
    return read_named_columns(str(path), [("label", "class"), ("share",)], [("domain", "site")])
