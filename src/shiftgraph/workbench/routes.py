"""The HTTP routes. All lie under an access token, and images are requested by index, not path."""

import json
from collections.abc import Iterable
from importlib.resources import files
from secrets import compare_digest
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftgraph.data.csv_export import encode_csv
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.thumbnails import encode_jpeg_preview
from shiftgraph.utils import http_server
from shiftgraph.workbench.events import LabelSource
from shiftgraph.workbench.heatmaps import create_heatmap_preview
from shiftgraph.workbench.label_store import LabelChange
from shiftgraph.workbench.output_tables import build_results_table
from shiftgraph.workbench.search import ImageQuery, find_images, find_similar_images
from shiftgraph.workbench.serializers import (
    serialize_event,
    serialize_heatmap,
    serialize_images,
    serialize_model_report,
    serialize_status,
    serialize_task,
)
from shiftgraph.workbench.session import Session
from shiftgraph.workbench.spreadsheet_export import encode_xlsx
from shiftgraph.workbench.tasks import TaskKind

_MAX_IMAGES_PER_REQUEST = 5000
_THUMBNAIL_SIZE = 384  # Pixels on the longer side.
_LARGE_VIEW_SIZE = 2048
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_TABLE_ENCODERS = {"csv": encode_csv, "xlsx": encode_xlsx}
_DEFAULT_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

ImageIds = Annotated[list[int], Body(embed=True, max_length=_MAX_IMAGES_PER_REQUEST)]


class LabelChangeRequest(BaseModel):
    """The JSON form of a `LabelChange`."""

    id: int
    label: str | None
    previous_label: str | None
    source: LabelSource


LabelChangeRequests = Annotated[
    list[LabelChangeRequest], Body(embed=True, min_length=1, max_length=_MAX_IMAGES_PER_REQUEST)
]


def create_app(session: Session, access_token: str) -> ASGIApp:
    """Return the application that serves `session` at /ACCESS_TOKEN/."""
    app = http_server.create_base_app("shiftgraph workbench", openapi_url=None)
    app.add_exception_handler(ShiftgraphError, _handle_rejected_request)
    _add_query_routes(app, session)
    _add_mutation_routes(app, session)
    _add_file_routes(app, session)
    return AccessTokenMiddleware(app, access_token)


class AccessTokenMiddleware:
    """Serves an app at /ACCESS_TOKEN/, which other users of this machine cannot guess."""

    def __init__(self, app: ASGIApp, access_token: str) -> None:
        self._app = app
        self._access_token = access_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_default_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _DEFAULT_HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request_token, slash, _ = scope["path"].removeprefix("/").partition("/")
        handler = self._app
        if not compare_digest(request_token.encode(errors="replace"), self._access_token.encode()):
            hint = "Open the whole address that `shiftgraph label` printed. Each start has its own."
            handler = PlainTextResponse(hint, 403)
        elif not slash:
            handler = RedirectResponse(f"/{self._access_token}/")
        mounted_scope = {**scope, "root_path": f"/{self._access_token}"}
        await handler(mounted_scope, receive, send_with_default_headers)


def _add_query_routes(app: FastAPI, session: Session) -> None:
    @app.get("/api/status")
    def get_status() -> Response:
        return _create_json_response(serialize_status(session))

    @app.get("/api/evaluation")
    def get_model_report() -> Response:
        return _create_json_response(serialize_model_report(session))

    @app.post("/api/images")
    def get_images(ids: ImageIds) -> Response:
        _validate_image_ids(session, ids)
        return _create_json_response(serialize_images(session, ids))

    @app.get("/api/find")
    def search_images(query: Annotated[ImageQuery, Depends()]) -> Response:
        indices, is_pending = find_images(session, query)
        return _create_json_response({"ids": indices.tolist(), "is_pending": is_pending})

    @app.get("/api/similar/{image_id}")
    def get_similar_images(image_id: int) -> Response:
        _validate_image_ids(session, [image_id])
        indices = find_similar_images(session, image_id)
        return _create_json_response(serialize_images(session, indices.tolist()))

    @app.get("/api/heatmap/{image_id}")
    def get_heatmap(image_id: int) -> Response:
        _validate_image_ids(session, [image_id])
        preview = create_heatmap_preview(session, image_id, _LARGE_VIEW_SIZE)
        return _create_json_response({"heatmap": serialize_heatmap(preview) if preview else None})

    @app.post("/api/next")
    def get_next_task(
        skipped_ids: ImageIds, kind: Annotated[TaskKind | None, Body()] = None
    ) -> Response:
        _validate_image_ids(session, skipped_ids)
        task, is_pending = session.get_next_task(kind, skipped_ids)
        serialized_task = serialize_task(session, task) if task else None
        return _create_json_response({"task": serialized_task, "is_pending": is_pending})


def _add_mutation_routes(app: FastAPI, session: Session) -> None:
    store = session.store

    @app.post("/api/label")
    def change_labels(changes: LabelChangeRequests) -> Response:
        _validate_image_ids(session, (change.id for change in changes))
        event = store.change_labels(
            [
                LabelChange(change.id, change.label, change.previous_label, change.source)
                for change in changes
            ]
        )
        return _create_json_response(serialize_event(session, event))

    @app.post("/api/rename")
    def rename_class(
        old_name: Annotated[str, Body()],
        new_name: Annotated[str, Body()],
        allow_merge: Annotated[bool, Body()],
    ) -> Response:
        event = store.rename_class(old_name, new_name, allow_merge)
        return _create_json_response(serialize_event(session, event))

    @app.post("/api/undo")
    def undo_event() -> Response:
        return _create_json_response(serialize_event(session, store.undo()))

    @app.post("/api/redo")
    def redo_event() -> Response:
        return _create_json_response(serialize_event(session, store.redo()))


def _add_file_routes(app: FastAPI, session: Session) -> None:
    static_directory = files(__package__) / "static"
    static_files = {file.name: file.read_bytes() for file in static_directory.iterdir()}

    @app.get("/image/{image_id}")
    def get_image_preview(image_id: int, large: bool = False) -> Response:
        _validate_image_ids(session, [image_id])
        path = session.dataset.paths[image_id]
        if path is None:
            raise ShiftgraphError("This row has features, but no image file.")
        # The file is decoded and encoded again, so that nothing but an image can be sent.
        jpeg = encode_jpeg_preview(path, _LARGE_VIEW_SIZE if large else _THUMBNAIL_SIZE)
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @app.get("/download/results.{extension}")
    def download_results(extension: str) -> Response:
        if extension not in _TABLE_ENCODERS:
            raise HTTPException(404)
        if not session.jobs.are_labels_restored:
            raise ShiftgraphError("Your earlier labels are still being loaded. Try again shortly.")
        table = build_results_table(session.store, session.model_state)
        headers = {"Content-Disposition": f'attachment; filename="results.{extension}"'}
        return Response(_TABLE_ENCODERS[extension](table), 200, headers, _MEDIA_TYPES[extension])

    @app.get("/")
    @app.get("/{name}")
    async def get_static_file(name: str = "index.html") -> Response:
        if name not in static_files:
            raise HTTPException(404)
        return Response(static_files[name], media_type=_MEDIA_TYPES[name.rpartition(".")[2]])


def _validate_image_ids(session: Session, ids: Iterable[int]) -> None:
    if not all(0 <= image_id < len(session.dataset) for image_id in ids):
        raise HTTPException(404, "There is no such image.")


def _create_json_response(content: Any, status_code: int = 200) -> Response:
    # `JSONResponse` encodes UTF-8, which fails on a file name that is not valid Unicode.
    return Response(json.dumps(content), status_code, media_type="application/json")


def _handle_rejected_request(_: Request, error: Exception) -> Response:
    return _create_json_response({"detail": str(error)}, 409)
