"""MegaDetector's batch output: a JSON file with the bounding boxes of each image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from shiftgraph.imaging.crops import Box

DEFAULT_THRESHOLD = 0.2  # The value that MegaDetector 5 recommends.


@dataclass(frozen=True)
class Detection:
    """One bounding box, with the detector's category id and confidence."""

    box: Box
    category: str
    confidence: float


@dataclass(frozen=True)
class DetectorOutput:
    """The content of one file.

    Attributes:
        paths: The path of each image.
        detections: The boxes of each image, or None if the detector failed on it.
        recommended_threshold: The minimum confidence that the file recommends.
    """

    paths: list[str]
    detections: list[list[Detection] | None]
    recommended_threshold: float

    def with_paths(self, paths: list[str]) -> "DetectorOutput":
        """Return a copy whose images have the resolved `paths`."""
        return replace(self, paths=paths)

    def select_confident(self, threshold: float | None) -> Iterator[tuple[str, list[Detection]]]:
        """Yield each image with its boxes that reach `threshold`, most confident first."""
        min_confidence = self.recommended_threshold if threshold is None else threshold
        for path, detections in zip(self.paths, self.detections, strict=True):
            if detections is not None:
                confident = [
                    detection for detection in detections if detection.confidence >= min_confidence
                ]
                yield path, sorted(confident, key=lambda detection: -detection.confidence)


def may_be_megadetector(file_start: bytes) -> bool:
    """Return whether the first bytes of a JSON file have MegaDetector's keys."""
    return all(key in file_start for key in (b'"images"', b'"file"', b'"detections"'))


def is_megadetector(document: dict[str, Any]) -> bool:
    """Return whether a JSON object with `images` is MegaDetector's output, as opposed to COCO."""
    return "detection_categories" in document or any(
        "detections" in image for image in document["images"]
    )


def parse_megadetector(document: dict[str, Any]) -> DetectorOutput:
    """Parse a document for which `is_megadetector` is true. Any classifier results are ignored."""
    metadata = document.get("info", {}).get("detector_metadata") or {}
    return DetectorOutput(
        paths=[image["file"] for image in document["images"]],
        detections=[_parse_detections(image.get("detections")) for image in document["images"]],
        recommended_threshold=float(metadata.get("typical_detection_threshold", DEFAULT_THRESHOLD)),
    )


def _parse_detections(records: list[dict[str, Any]] | None) -> list[Detection] | None:
    if records is None:
        return None
    detections = []
    for record in records:
        box = Box(*map(float, record["bbox"]))
        if not all(-1 <= value <= 2 for value in box):
            raise ValueError(f"the bbox {record['bbox']} is not in fractions of the image's size")
        detections.append(Detection(box, str(record["category"]), float(record["conf"])))
    return detections
