"""Reserved names, and the normalisation of class, domain and group names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.errors import ShiftgraphError

UNKNOWN = "unknown"  # The label of an image that belongs to none of the classes.
AUTO = "auto"  # As `domain`, it asks the model to infer each image's domain.
DEFAULT_DOMAIN = "default"
EMPTY = "empty"  # The label of a camera-trap frame that shows nothing.
TRAINING_SPLITS = {"train", "training"}
HELD_OUT_SPLITS = {"test", "testing", "val", "valid", "validation"}
SPLITS = TRAINING_SPLITS | HELD_OUT_SPLITS

# After `normalise_name`. CVAT writes `no_label`, and FiftyOne `_unlabeled`.
_UNLABELLED_NAMES = {"unlabelled", "unlabeled", "no label"}
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


@dataclass(frozen=True)
class Vocabulary:
    """The class and domain names of a model, or of the other sources in the same call.

    Attributes:
        domain_is_given: The caller named one domain for all of the data.
    """

    classes: frozenset[str] = frozenset()
    domains: frozenset[str] = frozenset()
    domain_is_given: bool = False


def cell_to_text(value: object) -> str:
    """Return a cell as text: "" if it is missing, and "7" for 7.0.

    pandas converts an integer column with missing values to floats, hence the second rule.
    """
    if isinstance(value, str):
        return value
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def clean_name(value: object) -> str | None:
    """Return `value` in NFC without invisible characters or extra whitespace, or None if empty."""
    return None if value is None else _remove_invisible_differences(cell_to_text(value)) or None


@lru_cache(maxsize=4096)
def _remove_invisible_differences(name: str) -> str:
    name = name.encode("utf-8", "backslashreplace").decode()  # File names may be arbitrary bytes.
    name = unicodedata.normalize("NFC", name.replace("\u200b", "").replace("\ufeff", ""))
    return " ".join(name.split())


@lru_cache(maxsize=4096)
def normalise_name(name: str) -> str:
    """Return a comparison key that ignores case, character width, `_` and a final full stop."""
    return unicodedata.normalize("NFKC", name).casefold().replace("_", " ").removesuffix(".")


def is_unlabelled(name: str) -> bool:
    """Return whether a label or directory name means "no label"."""
    return normalise_name(name).strip() in _UNLABELLED_NAMES


def to_alphanumeric_key(value: object) -> str:
    """Return the lower-case letters and digits of `value`, for lookup in a fixed list."""
    return re.sub(r"[\W_]", "", cell_to_text(value).casefold())


def split_words(name: str) -> list[str]:
    """Return the lower-case ASCII words and numbers of a snake_case, camelCase or spaced name."""
    return [word.lower() for word in _WORD.findall(name)]


def canonicalise_names(names: Iterable[str | None], known_names: Iterable[str]) -> np.ndarray:
    """Replace each name by the one in `known_names` with the same `normalise_name`, if any."""
    names = list(names)
    distinct_names = {name for name in set(names) if name is not None}
    known_by_key = {normalise_name(name): name for name in known_names} if distinct_names else {}
    replacements: dict[str | None, str] = {
        name: known_by_key.get(normalise_name(name), name) for name in distinct_names
    }
    return to_object_array(map(replacements.get, names))


def merge_spelling_variants(names: np.ndarray) -> np.ndarray:
    """Unify names that differ only in character width or a final full stop, by majority."""
    counts = Counter(names.tolist())
    spelling_by_key: dict[str, str] = {}
    replacements = {}
    for name in sorted(filter(None, counts), key=lambda name: (-counts[name], name)):
        key = name.translate(_FULL_WIDTH_TO_ASCII).removesuffix(".")
        if spelling_by_key.setdefault(key, name) != name:
            replacements[name] = spelling_by_key[key]
    if not replacements:
        return names
    return to_object_array(replacements.get(name, name) for name in names)


def validate_no_name_collisions(category: str, names: Iterable[str]) -> None:
    """Raise if two names have the same `normalise_name`.

    'Cat' and 'cat' are probably one class, but 'A' and 'a' may be two, so neither is assumed.
    """
    name_by_key: dict[str, str] = {}
    for name in sorted(set(names)):
        first_name = name_by_key.setdefault(normalise_name(name), name)
        if first_name != name:
            raise ShiftgraphError(
                f"The {category} names '{first_name}' and '{name}' differ only in letter case or "
                f"punctuation. Use one spelling if they are one {category}, or rename one if not."
            )
