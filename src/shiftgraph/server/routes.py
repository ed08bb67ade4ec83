"""The HTTP routes. A route's `name` is its OpenAPI operation id, and its docstring is public."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import shiftgraph
from shiftgraph.data.names import AUTO, clean_name
from shiftgraph.errors import build_not_found_error
from shiftgraph.server import schemas
from shiftgraph.server.inference_service import InferenceService
from shiftgraph.server.limits import RequestError
from shiftgraph.server.metrics import METRICS_CONTENT_TYPE
from shiftgraph.server.request_parsing import UploadReader
from shiftgraph.utils import http_server
from shiftgraph.utils.device_types import GpuError
from shiftgraph.utils.formatting import format_list

_MAX_LISTED_DOMAINS = 20
_MAX_ECHOED_CHARACTERS = 200
_PARAMETER_HINT = (
    "The only parameters are `domain` and `heatmap`, as in /predict?domain=SITE&heatmap=true."
)
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}
_DomainParameter = Annotated[
    str, Query(description="The images' site. Without it, or with `auto`, it is inferred.")
]
_HeatmapParameter = Annotated[bool, Query(description="Whether to add `heatmap` to each row.")]
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def create_app(
    service: InferenceService, token: str | None = None, is_loopback: bool = True
) -> FastAPI:
    """Return the application.

    Args:
        service: Runs the predictions and the drift checks.
        token: If given, every route but /health and /openapi.json requires it.
        is_loopback: Whether to reject requests with a foreign Host or Origin.
    """

    @asynccontextmanager
    async def run_background_tasks(_: FastAPI) -> AsyncIterator[None]:
        coroutines = service.poll_model_directory(), service.poll_drift()
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        yield
        for task in tasks:
            task.cancel()

    async def require_token(credentials: _Credentials) -> None:
        # Starlette decodes headers as Latin-1, so this restores the client's bytes.
        received_token = credentials.credentials.encode("latin-1") if credentials else b""
        if not hmac.compare_digest(received_token, str(token).encode()):
            raise RequestError(
                401, "Send the server's token in the header `Authorization: Bearer TOKEN`."
            )

    app = http_server.create_base_app(
        "shiftgraph",
        is_loopback=is_loopback,
        version=shiftgraph.__version__,
        lifespan=run_background_tasks,
        responses=schemas.describe_errors(403),
        exception_handlers={
            RequestError: _handle_request_error,
            RequestValidationError: _handle_invalid_parameter,
        },
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )

    @app.get("/health", name="health")
    async def get_health() -> schemas.Health:
        """The server responds only once the model is ready."""
        return schemas.Health(status="ok", model=service.reloader.current.version)

    dependencies = [Depends(require_token)] if token else []
    for router in (_create_prediction_router(service), _create_monitoring_router(service)):
        app.include_router(
            router, dependencies=dependencies, responses=schemas.describe_errors(401)
        )
    return app


def _create_prediction_router(service: InferenceService) -> APIRouter:
    router = APIRouter()
    upload_reader = UploadReader(service.limits)
    service.metrics.pending_images.set_function(lambda: upload_reader.pending_image_count)

    async def predict_request(
        request: Request, include_heatmap: bool
    ) -> list[schemas.PredictionRow]:
        # Ignoring a misspelt `domain` would silently infer the site.
        if request.query_params.keys() - {"domain", "heatmap"}:
            raise RequestError(400, _PARAMETER_HINT)
        query_domains = request.query_params.getlist("domain")
        _resolve_domain(query_domains, service.reloader.current.model.domains)  # Fail early.
        async with upload_reader.read_request(request) as content:
            loaded_model = service.reloader.current
            domain = _resolve_domain(query_domains + content.domains, loaded_model.model.domains)
            try:
                return await service.predict_files(
                    loaded_model, domain, content.files, include_heatmap
                )
            except GpuError as error:
                http_server.request_logger.error("%s", error)
                raise RequestError(503, str(error)) from None

    @router.post(
        "/predict",
        name="predict",
        response_model=list[schemas.Prediction],
        responses=schemas.describe_errors(400, 404, 408, 413, 415, 503),
        openapi_extra={"requestBody": schemas.PREDICT_REQUEST_BODY},
    )
    async def predict_images(
        request: Request, domain: _DomainParameter = AUTO, heatmap: _HeatmapParameter = False
    ) -> Response:
        """A row for each image, in order. An unreadable image has an `error` in its row."""
        start_time = time.perf_counter()
        status_code = 500
        try:
            response = JSONResponse(await predict_request(request, heatmap))
            status_code = response.status_code
        except RequestError as error:
            status_code = error.status_code
            raise
        finally:
            service.metrics.requests.labels(status_code).inc()
        service.metrics.latency.observe(time.perf_counter() - start_time)
        return response

    return router


def _create_monitoring_router(service: InferenceService) -> APIRouter:
    router, reloader = APIRouter(), service.reloader

    @router.get("/model", name="model")
    async def get_model_info() -> schemas.ModelInfo:
        """The model's classes, sites, encoder and policy, and the server's limits."""
        loaded_model = reloader.current
        model = loaded_model.model
        return schemas.ModelInfo(
            model=loaded_model.version,
            classes=model.classes,
            domains=model.domains,
            encoder=Path(model.encoder_id.name).name,
            image_size=loaded_model.encoder.config.image_size,
            policy=model.policy.sentences() if model.policy else [],
            replacement_refused=reloader.reload_error,
            limits=service.limits.to_dict(),
        )

    @router.get("/drift", name="drift")
    async def get_drift_report() -> schemas.DriftReport:
        """Each site's latest images, compared with its training images."""
        sites = [schemas.SiteDrift(**drift.to_dict()) for drift in await service.detect_drift()]
        has_alarm = any(site.alarm for site in sites)
        return schemas.DriftReport(model=reloader.current.version, alarm=has_alarm, sites=sites)

    @router.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """The metrics, in Prometheus's text format."""
        drift_results = await service.detect_drift(allow_stale=True)
        service.metrics.captured_bytes.set(service.capture.total_bytes if service.capture else 0)
        text = service.metrics.render_text(
            reloader.current.version, reloader.reload_error is not None, drift_results
        )
        return Response(text, media_type=METRICS_CONTENT_TYPE)

    return router


def _resolve_domain(requested_names: list[str], model_domains: list[str]) -> str | None:
    """Return the one domain that a request names, or None if each image's is to be inferred."""
    names = {name for name in map(clean_name, requested_names) if name is not None}
    if len(names) > 1:
        raise RequestError(400, "The request names several sites. Send one request for each.")
    name = names.pop() if names else AUTO
    if name == AUTO:
        return None
    if name not in model_domains:
        listed_domains = format_list(model_domains, _MAX_LISTED_DOMAINS)
        hint = f"The model knows {listed_domains}. Give one, or `auto` to infer it."
        error = build_not_found_error("site", name[:_MAX_ECHOED_CHARACTERS], model_domains, hint)
        raise RequestError(404, str(error), domains=model_domains)
    return name


async def _handle_request_error(_: Request, error: RequestError) -> JSONResponse:
    return JSONResponse(error.body, error.status_code, _HEADERS_BY_STATUS.get(error.status_code))


async def _handle_invalid_parameter(request: Request, _: RequestValidationError) -> JSONResponse:
    return await _handle_request_error(request, RequestError(400, _PARAMETER_HINT))
