"""The request and response bodies, as /openapi.json describes them. Field names are JSON keys."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from shiftgraph.analysis.drift_diagnosis import DriftStatus
from shiftgraph.methods.predictions import Predictions

# One `Prediction`, as JSON values. Skipping validation keeps pydantic off the request's path.
PredictionRow = dict[str, Any]

_HEATMAP_DECIMALS = 3


class Prediction(BaseModel):
    """A row of `shiftgraph predict`. With an `error`, the prediction's fields are null."""

    path: str | None = Field(description="The file's name in the form. Null for a plain body.")
    domain: str | None = Field(description="The site that was given, or else inferred.")
    label: str | None = Field(description="The predicted class, or `unknown`.")
    closest: str | None = Field(description="The most probable class, even for `unknown`.")
    confidence: float | None = Field(description="The probability of `closest`.")
    unknown_score: float | None = Field(description="From 0 to 1: how unlike every class it is.")
    cluster: int | None = Field(description="Equal for `unknown` images that are similar.")
    error: str | None = Field(description="Why the image could not be read.")
    review: bool = Field(False, description="Whether a person should check it. Only with a policy.")
    probabilities: dict[str, float] | None = Field(description="By class name.")
    model: str = Field(description="The version of the model that made the prediction.")
    heatmap: list[list[float]] | None = Field(
        None,
        description="Only with `heatmap=true`. Rows of a grid that spans the upright image, from "
        "the top left. Larger means more evidence, and 1 is the decision threshold.",
    )


class Health(BaseModel):
    status: str
    model: str = Field(description="The version of the model that is being served.")


class ModelInfo(BaseModel):
    model: str = Field(description="Its version, as `shiftgraph inspect MODEL` shows it.")
    classes: list[str]
    domains: list[str] = Field(description="Its sites.")
    encoder: str
    image_size: int
    policy: list[str] = Field(description="What its policy guarantees, if it has one.")
    replacement_refused: str | None = Field(description="Why the last reload failed, if it did.")
    limits: dict[str, int | float]


class SiteDrift(BaseModel):
    domain: str | None = Field(description="The site. Null for the images that named none.")
    images: int = Field(description="How many of its latest images were checked.")
    status: DriftStatus
    alarm: bool = Field(description="Whether the status is `pictures` or `new`.")
    message: str = Field(description="What was found, and what to do.")


class DriftReport(BaseModel):
    model: str
    alarm: bool = Field(description="Whether any site has an alarm.")
    sites: list[SiteDrift] = Field(description="The sites that have sent images.")


class ErrorResponse(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
    domains: list[str] = Field([], description="The model's sites, with status 404.")


_ERROR_DESCRIPTIONS = {
    400: "There is no image, the form is malformed, or a parameter is unknown or invalid.",
    401: "The token is missing or wrong.",
    403: "A web page made the request, or the Host is not this machine.",
    404: "The model has no such site.",
    408: "The upload timed out.",
    413: "Too many bytes, files or pixels.",
    415: "The body is JSON or base64, and not the bytes of an image file.",
    503: "The server is overloaded, or the GPU has failed.",
}
_FILE_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {
    "type": "object",
    "properties": {"files": {"type": "array", "items": _FILE_SCHEMA, "minItems": 1}},
    "description": "The server also accepts files under other names, and a `domain` field.",
    "additionalProperties": False,
    "required": ["files"],
}
PREDICT_REQUEST_BODY = {
    "required": True,
    "description": "One image file as the body, or several as a form.",
    "content": {
        "application/octet-stream": {"schema": _FILE_SCHEMA | {"minLength": 1}},
        "multipart/form-data": {"schema": _FORM_SCHEMA},
    },
}


def describe_errors(*status_codes: int) -> dict[int | str, dict[str, Any]]:
    """Return FastAPI's `responses` argument for these error statuses."""
    return {
        status_code: {"model": ErrorResponse, "description": _ERROR_DESCRIPTIONS[status_code]}
        for status_code in status_codes
    }


def serialize_predictions(
    predictions: Predictions, classes: list[str], model_version: str
) -> list[PredictionRow]:
    """Return a row for each sample. `predictions` must have paths, errors and probabilities."""
    paths, errors, probabilities = predictions.path, predictions.error, predictions.probabilities
    assert paths is not None and errors is not None and probabilities is not None
    rows = []
    for index, is_unknown in enumerate(predictions.is_unknown):
        is_readable = errors[index] is None
        row = {
            "path": paths[index],
            "domain": predictions.domain[index],
            "label": predictions.label[index],
            "closest": predictions.closest[index],
            "confidence": float(predictions.confidence[index]) if is_readable else None,
            "unknown_score": float(predictions.unknown_score[index]) if is_readable else None,
            "cluster": int(predictions.cluster[index]) + 1 if is_unknown else None,
            "error": errors[index],
        }
        if predictions.review is not None:
            row["review"] = bool(predictions.review[index])
        class_probabilities = dict(zip(classes, probabilities[index].tolist(), strict=True))
        row["probabilities"] = class_probabilities if is_readable else None
        row["model"] = model_version
        rows.append(row)
    return rows


def serialize_heatmap(heatmap: np.ndarray | None) -> list[list[float]] | None:
    # A rounded float32 would still be printed with 17 digits.
    return None if heatmap is None else heatmap.astype(float).round(_HEATMAP_DECIMALS).tolist()
