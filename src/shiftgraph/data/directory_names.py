"""What a directory's name suggests: a site, a group, a data split, or a camera's own storage."""

import re
from collections.abc import Callable, Collection
from typing import Literal

from shiftgraph.data.names import HELD_OUT_SPLITS, SPLITS, TRAINING_SPLITS, split_words

_WRAPPER_NAME = "images"  # As in DOMAIN/images/CLASS, the layout of Office-31.
# The DCF standard's DCIM, and the directories that common cameras create inside it.
_CAMERA_DIRECTORY = re.compile(
    r"(?i:DCIM)|[1-9]\d\d(MEDIA|RECNX|EK\d\d\d|_BTCF|STLTH|CANON|NIKON|APPLE|ANDRO|GOPRO|MSDCF"
    r"|OLYMP|_PANA|_FUJI)"
)
_SITE_WORDS = {"site", "clinic", "hospital", "lab", "factory", "centre", "center", "station"}
_SITE_WORDS |= {"location", "facility", "north", "south", "east", "west"}
# These words also name objects, so they suggest a site only before a number or a letter.
_NUMBERED_SITE = re.compile(
    rf"({'|'.join(_SITE_WORDS)}|line|cam|camera|trap|plant|farm|field|plot|scanner|device|machine"
    r"|store|branch|ward|room|zone|area|region|loc|ct)( ?\d+[a-z]?| [a-z])"
)
_NUMBERED_GROUP = re.compile(
    r"(p|pt|pat|patient|sub|subject|participant|donor|case|study|slide|specimen|lot|batch|wafer"
    r"|seq|sequence|series|burst|video|session|visit|day|run|id)[\W_]?\d",
    re.IGNORECASE,
)
_NUMBERED_CLASS = re.compile(r"class|grade|type|label|category|level|stage", re.IGNORECASE)


def is_wrapper_directory(name: str) -> bool:
    """Return whether `name` conventionally holds images without saying anything about them."""
    return name.strip().casefold() == _WRAPPER_NAME


def is_camera_directory(name: str) -> bool:
    """Return whether a camera creates directories called `name`."""
    return _CAMERA_DIRECTORY.fullmatch(name) is not None


def get_split_type(name: str) -> Literal["training", "held out"] | None:
    """Return the type of data split that a word of `name` names, as in `seg_train` or `val2017`."""
    words = set(split_words(name))
    if words & TRAINING_SPLITS:
        return "training"
    return "held out" if words & HELD_OUT_SPLITS else None


def are_split_names(names: Collection[str]) -> bool:
    """Return whether `names` has both types of split, several split names, or only split names.

    One such name among others is not enough, since a train is also a vehicle.
    """
    exact_count = sum(name.casefold() in SPLITS for name in names)
    has_both_types = {"training", "held out"} <= set(map(get_split_type, names))
    return has_both_types or exact_count > 1 or 0 < exact_count == len(names)


def are_domain_names(names: Collection[str]) -> bool:
    """Return whether at least half of `names` are like `clinic_b`, `line1` or `NorthRidge`."""
    return _is_true_for_half(_is_domain_name, names)


def are_group_names(names: Collection[str]) -> bool:
    """Return whether at least half of `names` are like `P01`, `patient_7` or `lot3`."""
    return _is_true_for_half(_NUMBERED_GROUP.match, names)


def are_identifiers(names: Collection[str]) -> bool:
    """Return whether at least half of `names` contain a digit, other than as in `grade2`."""
    return _is_true_for_half(
        lambda name: re.search(r"\d", name) and not _NUMBERED_CLASS.match(name), names
    )


def _is_true_for_half(predicate: Callable[[str], object], names: Collection[str]) -> bool:
    return bool(names) and 2 * sum(bool(predicate(name)) for name in names) >= len(names)


def _is_domain_name(name: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return bool(_SITE_WORDS & set(words) or _NUMBERED_SITE.fullmatch(" ".join(words)))
