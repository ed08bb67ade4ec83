"""Reading of `domain_classes`: the user's declaration of which classes occur at which sites."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from shiftgraph.data.formats.files import read_named_columns
from shiftgraph.data.names import UNKNOWN, clean_name, normalise_name, to_alphanumeric_key
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.utils.remote_storage import get_path_type

DomainClassesLike: TypeAlias = (
    Mapping[str, Iterable[str]] | pd.DataFrame | str | os.PathLike[str] | None
)

_COLUMN_BY_HEADER = {"domain": "domain", "site": "domain", "label": "label", "class": "label"}
_TABLE_FORM = "`domain_classes=` needs the columns domain and label, with one pair in each row."


def load_domain_classes(
    source: DomainClassesLike, classes: Collection[str], domains: Collection[str]
) -> dict[str, set[str]]:
    """Return domain -> the classes that occur there, spelled as in `classes` and `domains`.

    Args:
        source: A mapping, or a table or its file with the columns domain and label.
        classes, domains: The valid names.

    Raises:
        ShiftgraphError: If a name is not valid, or a domain would have no class.
    """
    if source is None:
        return {}
    class_by_key = {normalise_name(name): name for name in [*classes, UNKNOWN]}
    domain_by_key = {normalise_name(name): name for name in domains}
    declarations: dict[str, set[str]] = {}
    for domain, labels in _list_declarations(source):
        allowed = declarations.setdefault(_resolve_name("site", domain, domain_by_key), set())
        allowed.update(_resolve_name("class", label, class_by_key) for label in labels)
        allowed.discard(UNKNOWN)  # which is possible at every domain
    for domain, allowed in declarations.items():
        if not allowed:
            raise ShiftgraphError(
                f"`domain_classes=` lists no class for the site '{domain}'. List at least one, or "
                "leave the site out to allow every class."
            )
    return declarations


def _list_declarations(source: DomainClassesLike) -> list[tuple[Any, Iterable[Any]]]:
    if isinstance(source, Mapping):
        return [
            (domain, labels if pd.api.types.is_list_like(labels) else [labels])
            for domain, labels in source.items()
        ]
    if isinstance(source, str | os.PathLike):
        path = os.path.expanduser(source)
        if get_path_type(path) != "file":
            raise ShiftgraphError(f"There is no file '{path}'. {_TABLE_FORM}")
        source = read_named_columns(path, [("domain", "site"), ("label", "class")])
    if not isinstance(source, pd.DataFrame):
        raise ShiftgraphError("`domain_classes=` must be a mapping, a DataFrame or a file's path.")
    columns = [_COLUMN_BY_HEADER.get(to_alphanumeric_key(header)) for header in source.columns]
    if columns.count("domain") != 1 or columns.count("label") != 1:
        raise ShiftgraphError(_TABLE_FORM)
    pairs = source.iloc[:, [columns.index("domain"), columns.index("label")]].to_numpy(object)
    return [(domain, [label]) for domain, label in pairs if clean_name(domain) or clean_name(label)]


def _resolve_name(category: str, value: object, name_by_key: Mapping[str, str]) -> str:
    name = clean_name(value)
    if name is None:
        raise ShiftgraphError(f"A {category} name in `domain_classes=` is empty. Fill it in.")
    if normalise_name(name) not in name_by_key:
        hint = "Correct it in `domain_classes=`, which may name only what the model's data has."
        raise build_not_found_error(category, name, name_by_key.values(), hint)
    return name_by_key[normalise_name(name)]
