"""What both servers share: socket binding, the origin check, and graceful shutdown."""

import errno
import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable
from functools import partial
from math import ceil
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.http_protocol import ConnectionLimits, LimitedH11Protocol
from shiftgraph.utils.log_rate_limit import limit_log_rate

LOOPBACK = "127.0.0.1"
_MAX_PORT = 65535
_SHUTDOWN_TIMEOUT_SECONDS = 60  # systemd kills a service 90 s after SIGTERM.
# asyncio accepts this many connections at once, before `ConnectionLimits` applies to any.
_BACKLOG = 128

# For messages that each request can cause.
request_logger = logging.getLogger("shiftgraph.requests")
_RATE_LIMITED_LOGGERS = (
    request_logger.name,
    "asyncio",
    "pydicom",
    "python_multipart.multipart",
    "tifffile",
    "uvicorn.error",
)


def bind_socket(host: str = LOOPBACK, port: int = 0) -> socket.socket:
    """Return a socket that is bound but not listening, so that a busy port fails before loading.

    Port 0 chooses a free one. The caller closes the socket, which is a context manager.

    Raises:
        ShiftgraphError: `host` is not an address of this machine, or `port` cannot be used.
    """
    if not 0 <= port <= _MAX_PORT:
        raise ShiftgraphError(f"There is no port {port}. Give `port=` from 0 to {_MAX_PORT}.")
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), port, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError):
        raise _build_invalid_host_error(host) from None
    family, _, _, _, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    # asyncio sets TCP_NODELAY only on sockets whose protocol is explicitly IPPROTO_TCP.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if os.name == "posix":  # It allows a quick restart. On Windows it would share a busy port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise _build_listen_error(host, port, error) from None
    return listener


def is_loopback(listener: socket.socket) -> bool:
    """Return whether only this machine can reach `listener`."""
    return _is_loopback_host(listener.getsockname()[0])


def get_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_base_app(title: str, *, is_loopback: bool = True, **options: Any) -> FastAPI:
    """Return a FastAPI application that contacts no other address.

    FastAPI's documentation pages load scripts from the internet, and its telemetry would send
    requests to any exporter that the environment names, so both are disabled.

    Args:
        title: The application's name.
        is_loopback: Whether to reject requests with a foreign Host or Origin.
        options: Further arguments of `FastAPI`.
    """
    telemetry: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    app = FastAPI(title=title, docs_url=None, redoc_url=None, telemetry=telemetry, **options)
    if is_loopback:
        app.add_middleware(OriginCheckMiddleware)
    return app


class OriginCheckMiddleware:
    """Rejects the requests that another web page makes a browser send to a loopback port.

    A cross-origin request names that page in Origin, and DNS rebinding names it in Host. Any port
    is accepted in Host, so that an SSH tunnel works.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = _get_rejection_reason(Headers(scope=scope)) if scope["type"] == "http" else None
        handler = JSONResponse({"detail": reason}, 403) if reason else self._app
        await handler(scope, receive, send)


def run_server(app: ASGIApp, listener: socket.socket, on_ready: Callable[[str], object]) -> None:
    """Listen, call `on_ready` with the URL, and serve until Ctrl-C or SIGTERM.

    It returns once the requests in progress are finished. A second Ctrl-C does not wait for them.
    """
    try:
        listener.listen()
    except OSError as error:  # Two processes can both bind a port on which neither listens yet.
        host, port = listener.getsockname()[:2]
        raise _build_listen_error(host, port, error) from None
    server = GracefulServer(app, ConnectionLimits(), lambda: on_ready(get_url(listener)))
    with limit_log_rate(_RATE_LIMITED_LOGGERS):
        server.run([listener])


class GracefulServer(uvicorn.Server):
    """A uvicorn server that enforces `limits`, calls `on_ready`, and returns after a signal."""

    def __init__(
        self, app: ASGIApp, limits: ConnectionLimits, on_ready: Callable[[], object]
    ) -> None:
        create_protocol: Any = partial(LimitedH11Protocol, limits=limits)
        config = uvicorn.Config(
            app,
            http=create_protocol,
            loop="asyncio",
            ws="none",
            backlog=_BACKLOG,
            log_config=None,  # The calling program configures logging.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=ceil(limits.idle_timeout_seconds),
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's handler raises the signal again on exit, which would skip our cleanup."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True


def _get_rejection_reason(headers: Headers) -> str | None:
    host, origin = headers.get("host"), headers.get("origin")
    try:
        # A browser always sends Host. An embedded HTTP/1.0 client may not.
        is_local_host = host is None or _is_loopback_host(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        is_local_host = False
    if not is_local_host:
        return f"This server accepts only the host names localhost and {LOOPBACK}. Use one."
    if origin is not None and origin.lower() != f"http://{host}".lower():
        return "This server rejects requests from other web pages. Call it from a program."
    return None


def _is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _build_listen_error(host: str, port: int, error: OSError) -> ShiftgraphError:
    if error.errno == errno.EADDRNOTAVAIL:
        return _build_invalid_host_error(host)
    cause = "another program uses it" if error.errno == errno.EADDRINUSE else error.strerror
    return ShiftgraphError(
        f"Cannot listen on port {port}: {cause}. Choose another with `port=`, "
        "or give `port=0` for any free one."
    )


def _build_invalid_host_error(host: str) -> ShiftgraphError:
    return ShiftgraphError(
        f"'{host}' is not an address of this machine. Give `host=` one that is, "
        "or 0.0.0.0 for all of them."
    )
