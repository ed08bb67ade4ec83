"""COCO Camera Traps JSON, and plain COCO, which lacks only the locations and sequences."""

from collections import defaultdict
from typing import Any

from shiftgraph.data.formats.raw_table import RawTable, build_frame_from_records
from shiftgraph.data.names import cell_to_text

_HEADER_BY_ROLE = {
    "path": "file_name",
    "domain": "location",
    "label": "category",
    "group": "seq_id",
}


def read_coco(document: dict[str, Any]) -> RawTable:
    """Return one row for each image, with the categories of its annotations as its labels."""
    # Some published files write an id as a number in one list and as a string in another.
    name_by_id = {
        cell_to_text(category["id"]): category["name"]
        for category in document.get("categories", [])
    }
    labels_by_image = defaultdict(list)
    for annotation in document.get("annotations", []):
        label = name_by_id[cell_to_text(annotation["category_id"])]
        labels_by_image[cell_to_text(annotation["image_id"])].append(label)
    frame = build_frame_from_records(
        [
            image | {"category": labels_by_image[cell_to_text(image["id"])]}
            for image in document["images"]
        ]
    )
    roles = {role: header for role, header in _HEADER_BY_ROLE.items() if header in frame}
    return RawTable(frame, "a COCO table", roles, needs_path_search=True)
