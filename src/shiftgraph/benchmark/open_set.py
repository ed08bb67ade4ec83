"""Open-set protocols: the unlabelled target domains may hold classes that no source labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.benchmark.category_shift import list_classes
from shiftgraph.benchmark.open_set_splits import ClassPartitioner, iterate_open_set_splits
from shiftgraph.benchmark.protocol import SplitProtocol
from shiftgraph.benchmark.split import Split, is_in_cells
from shiftgraph.errors import ShiftgraphError, build_not_found_error

_SEED_COUNT = 3
_CALTECH_CLASSES = list_classes("office-caltech")
_VISDA_KNOWN_CLASSES = ["bicycle", "bus", "car", "motorcycle", "train", "truck"]
_OFFICE_31_DOMAINS = ("amazon", "dslr", "webcam")
_OFFICE_HOME_CASES = ("1S1T", "3S1T", "1S3T", "2S2T")
# A known class of Office-31 -> the unknown class that it most resembles.
_SIMILAR_CLASSES = {
    "bottle": "mug",
    "desktop_computer": "speaker",
    "file_cabinet": "bookcase",
    "laptop_computer": "monitor",
    "mobile_phone": "phone",
    "paper_notebook": "ring_binder",
    "pen": "ruler",
    "printer": "projector",
    "punchers": "stapler",
}


def _partition_by_count(known_count: int, unknown_count: int) -> ClassPartitioner:
    """The first `known_count` classes are known, and the others unknown."""

    def partition_classes(classes: list[str]) -> tuple[list[str], list[str]]:
        if len(classes) != known_count + unknown_count:
            raise ShiftgraphError(
                f"This protocol needs {known_count + unknown_count} classes, but `data` has "
                f"{len(classes)}."
            )
        return classes[:known_count], classes[known_count:]

    return partition_classes


def _partition_by_name(
    known_classes: list[str], unknown_count: int | None = None
) -> ClassPartitioner:
    """The last `unknown_count` of the other classes are unknown, or by default all of them."""

    def partition_classes(classes: list[str]) -> tuple[list[str], list[str]]:
        for name in known_classes:
            if name not in classes:
                hint = "This protocol needs it."
                raise build_not_found_error("class in the data called", name, classes, hint)
        other_classes = [name for name in classes if name not in known_classes]
        return known_classes, other_classes[-unknown_count:] if unknown_count else other_classes

    return partition_classes


def _iterate_combined_splits(table: pd.DataFrame, case: str, seed: int) -> Iterator[Split]:
    """Combine category shift, an unlabelled domain and unknown classes on Office-31.

    Two domains each label a different half of the 20 known classes, and the third labels none.
    The three splits rotate these roles. A random half of every cell, of the 11 unknown classes
    too, is unlabelled and scored. The other half is used only where the domain labels the class.
    """
    known_classes, _ = _partition_by_count(20, 11)(sorted(set(table["label"])))
    shuffled = table.sample(frac=1, random_state=np.random.default_rng(seed))
    is_train = shuffled.groupby(["domain", "label"]).cumcount() % 2 == 0
    test = shuffled[~is_train]
    for rotation in range(len(_OFFICE_31_DOMAINS)):
        first_domain, second_domain, _ = np.roll(_OFFICE_31_DOMAINS, -rotation).tolist()
        cells = [(first_domain, name) for name in known_classes[:10]]
        cells += [(second_domain, name) for name in known_classes[10:]]
        yield Split(shuffled[is_train & is_in_cells(shuffled, cells)], test).add_unlabelled(test)


def _build_protocol(
    partition_classes: ClassPartitioner,
    cases: Sequence[str],
    printed_metrics: Sequence[str] = ("OS*", "UNK", "HOS", "false_unknown"),
    source_domain: str | None = None,
    **fields: Any,
) -> SplitProtocol:
    return SplitProtocol(
        iterate_splits=partial(
            iterate_open_set_splits, partition_classes, source_domain=source_domain
        ),
        cases=cases,
        printed_metrics=printed_metrics,
        seed_count=_SEED_COUNT,
        includes_unlabelled=True,
        **fields,
    )


_build_office_31_protocol = partial(_build_protocol, domains=_OFFICE_31_DOMAINS)
_build_closed_set_protocol = partial(
    _build_protocol, lambda classes: (classes, []), printed_metrics=("accuracy", "false_unknown")
)

PROTOCOLS = {
    "office31-10-11": _build_office_31_protocol(
        _partition_by_name(_CALTECH_CLASSES, 11), ["1S1T"], published={"1S1T": "HOS 91.7 (OVANet)"}
    ),
    "office31-10-21": _build_office_31_protocol(
        _partition_by_name(_CALTECH_CLASSES),
        ["1S1T"],
        published={"1S1T": "HOS 96.48 (UniOT, CLIP-L)"},
    ),
    "office31-20-11": _build_office_31_protocol(
        _partition_by_count(20, 11), ["2S1T", "1S2T"], published={"2S1T": "HOS 80.3 (HyMOS)"}
    ),
    "office31-look-alike": _build_office_31_protocol(
        _partition_by_name(list(_SIMILAR_CLASSES)),
        ["1S1T"],
        classes=[*_SIMILAR_CLASSES, *_SIMILAR_CLASSES.values()],
    ),
    "office31-closed": _build_closed_set_protocol(["1S1T"], domains=_OFFICE_31_DOMAINS),
    "office31-combined": SplitProtocol(
        iterate_splits=_iterate_combined_splits,
        cases=["all"],
        printed_metrics=("H", "OS*", "UNK", "HOS"),
        seed_count=_SEED_COUNT,
        domains=_OFFICE_31_DOMAINS,
        includes_unlabelled=True,
    ),
    "office-caltech-5-5": _build_protocol(
        _partition_by_count(5, 5),
        ["2S2T"],
        domains=(*_OFFICE_31_DOMAINS, "caltech"),
        classes=_CALTECH_CLASSES,
    ),
    "pacs-4-3": _build_protocol(_partition_by_count(4, 3), ["2S2T"]),
    "pacs-closed": _build_closed_set_protocol(["1S1T", "2S2T"]),
    "skin-4-2": _build_protocol(
        _partition_by_name(["bcc", "bkl", "mel", "nv"]), ["2S1T"], classes=list_classes("skin")
    ),
    "office-home-25-40": _build_protocol(
        _partition_by_count(25, 40), _OFFICE_HOME_CASES, published={"1S1T": "HOS 70.7 (ANNA)"}
    ),
    "office-home-45-20": _build_protocol(
        _partition_by_count(45, 20), _OFFICE_HOME_CASES, published={"3S1T": "HOS 67.2 (HyMOS)"}
    ),
    "visda-6-6": _build_protocol(
        _partition_by_name(_VISDA_KNOWN_CLASSES),
        ["1S1T"],
        source_domain="train",
        domains=("train", "validation"),
        published={"1S1T": "HOS 75.4 (OSBP)"},
    ),
    "domainnet-150-195": _build_protocol(
        _partition_by_count(150, 195),
        ["1S1T", "5S1T", "1S5T", "3S3T"],
        published={"1S1T": "HOS 72.64 (UniOT, DINOv2-L)"},
    ),
}
