"""Label Studio's JSON export: a list of tasks, each with `data` and `annotations`."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from shiftgraph.data.formats.raw_table import RawTable, build_frame_from_records
from shiftgraph.imaging.loading import has_image_extension

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio prepends it to an uploaded file's name.
_INTERNAL_URL = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/(?:\d+/)?|local-files/?\?d=)(.+)")


def get_stored_name(cell: str) -> str | None:
    """Return the file name in a URL that is internal to Label Studio, or None for other text."""
    match = _INTERNAL_URL.fullmatch(cell)
    return unquote(match[1]) if match else None


def is_label_studio(records: list[dict[str, Any]]) -> bool:
    """Return whether `records` are tasks, as opposed to the rows of a plain table."""
    return bool(records) and all(isinstance(record.get("data"), dict) for record in records)


def read_label_studio(tasks: list[dict[str, Any]]) -> RawTable:
    """Return one row for each task, with a column for each data field and each question."""
    answers = [_collect_answers(task) for task in tasks]
    records = [task["data"] | answer for task, answer in zip(tasks, answers, strict=True)]
    image_fields = [
        key for key, value in tasks[0]["data"].items() if has_image_extension(str(value))
    ]
    return RawTable(
        frame=build_frame_from_records(records),
        format_name="a Label Studio table",
        header_by_role={"path": image_fields[0]} if len(image_fields) == 1 else {},
        needs_path_search=True,
        annotation_headers=sorted({question for answer in answers for question in answer}),
    )


def _collect_answers(task: dict[str, Any]) -> dict[str, list[str]]:
    """Return the labels for each question. Skipped annotations and predictions do not count."""
    completed = [
        annotation
        for annotation in task.get("annotations", [])
        if not annotation.get("was_cancelled")
    ]
    ground_truth = [annotation for annotation in completed if annotation.get("ground_truth")]
    labels_by_question: dict[str, list[str]] = defaultdict(list)
    for annotation in ground_truth or completed:
        for result in annotation["result"]:
            result_type = result["type"]
            if result_type == "taxonomy":
                branches = result["value"][result_type]
                labels_by_question[result["from_name"]] += map(" > ".join, branches)
            elif result_type == "choices" or result_type.endswith("labels"):
                labels_by_question[result["from_name"]] += result["value"].get(result_type, [])
    return labels_by_question
