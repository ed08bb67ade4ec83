"""Camtrap DP: a `datapackage.json` that names tables of deployments, media and observations."""

import os
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from shiftgraph.data.formats.raw_table import RawTable
from shiftgraph.data.names import EMPTY
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.remote_storage import is_url, join_path, open_local_copy

DESCRIPTOR_NAME = "datapackage.json"

_LABEL_HEADER = "scientificName"
_EVENT_HEADER = "eventID"
# For an observation without a scientific name. `unknown` means "not identifiable", so it is absent.
_LABEL_BY_OBSERVATION_TYPE = {"blank": EMPTY, "human": "human", "vehicle": "vehicle"}


def is_camtrap_dp(document: dict[str, Any]) -> bool:
    """Return whether a JSON object is the descriptor of a Camtrap DP package."""
    resources = document.get("resources")
    return isinstance(resources, list) and {"media", "observations"} <= {
        resource.get("name") for resource in resources
    }


def read_camtrap_dp(descriptor: dict[str, Any], descriptor_path: str) -> RawTable:
    """Return one row for each still image, with its deployment as domain and its event as group.

    An image takes the labels of its own observations, or else those of the event that spans it.
    Observations that a machine classified are not labels.
    """
    tables = {
        resource["name"]: _read_resource(resource["path"], descriptor_path)
        for resource in descriptor["resources"]
        if resource.get("name") in ("deployments", "media", "observations")
    }
    media = tables["media"]
    if "fileMediatype" in media:
        media = media[~media["fileMediatype"].str.startswith(("video/", "audio/"))]

    media_observations, event_observations = defaultdict(list), defaultdict(list)
    for observation in tables["observations"].to_dict("records"):
        if observation.get("mediaID") and observation.get("observationLevel") != "event":
            media_observations[observation["mediaID"]].append(observation)
        else:
            event_observations[observation["deploymentID"]].append(observation)
    spanning_events = _find_spanning_events(media, event_observations)

    labels, event_ids = [], []
    for index, media_id in media["mediaID"].items():
        direct, inherited = media_observations[media_id], spanning_events[index]
        labels.append(_list_labels(direct) or _list_labels(inherited))
        event_ids.append(
            next(filter(None, (row.get("eventID") for row in direct + inherited)), None)
        )
    frame = media.astype(object).assign(**{_LABEL_HEADER: labels, _EVENT_HEADER: event_ids})
    if "locationName" in tables.get("deployments", ()):
        deployments = tables["deployments"]
        locations = dict(zip(deployments["deploymentID"], deployments["locationName"], strict=True))
        frame["locationName"] = frame["deploymentID"].map(locations)
    roles = {
        "path": "filePath",
        "domain": "deploymentID",
        "label": _LABEL_HEADER,
        "group": _EVENT_HEADER,
    }
    return RawTable(frame, "a Camtrap DP table", roles)


def _read_resource(relative_path: str, descriptor_path: str) -> pd.DataFrame:
    parts = PurePosixPath(relative_path.replace("\\", "/")).parts
    if is_url(relative_path) or os.path.isabs(relative_path) or ".." in parts:
        raise ShiftgraphError(
            f"{descriptor_path} names the table {relative_path}, which is outside the package. "
            "Copy it beside the descriptor, and write its relative path."
        )
    with open_local_copy(join_path(os.path.dirname(descriptor_path), relative_path)) as file:
        frame = pd.read_csv(file, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    return frame.set_axis(frame.index + 2)  # The row numbers that a spreadsheet shows.


def _find_spanning_events(
    media: pd.DataFrame, observations_by_deployment: dict[str, list[Any]]
) -> dict[Any, list[Any]]:
    """Return, for each index of `media`, the event observations whose interval includes it."""
    events: dict[Any, list[Any]] = defaultdict(list)
    if not observations_by_deployment:
        return events

    def parse_times(texts: Any) -> Any:
        return pd.to_datetime(texts, utc=True, format="ISO8601")

    for deployment, timestamps in parse_times(media["timestamp"]).groupby(media["deploymentID"]):
        observations = observations_by_deployment.get(str(deployment), [])
        timestamps = timestamps.dropna().sort_values()
        starts = timestamps.searchsorted(parse_times([row["eventStart"] for row in observations]))
        ends = timestamps.searchsorted(
            parse_times([row["eventEnd"] for row in observations]), "right"
        )
        for observation, start, end in zip(observations, starts, ends, strict=True):
            for index in timestamps.index[start:end]:
                events[index].append(observation)
    return events


def _list_labels(observations: list[Any]) -> list[str]:
    labels = (
        row.get(_LABEL_HEADER) or _LABEL_BY_OBSERVATION_TYPE.get(row.get("observationType"))
        for row in observations
        if row.get("classificationMethod") != "machine"
    )
    return list(filter(None, labels))
