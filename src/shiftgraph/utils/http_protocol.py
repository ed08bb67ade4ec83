"""uvicorn's HTTP/1.1 protocol, with a limit on open connections and timeouts for stalled ones."""

import asyncio
import json
import sys
from dataclasses import dataclass, field
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

_MAX_CONNECTIONS = 512
_OVERLOAD_BODY = json.dumps(
    {"detail": "The server has too many open connections. Try again in a second."}
).encode()
_OVERLOAD_RESPONSE = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(_OVERLOAD_BODY), _OVERLOAD_BODY)
)


def _choose_max_connections() -> int:
    """Leave at least half of the process's file descriptors for other uses."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptor_limit == resource.RLIM_INFINITY:
        return _MAX_CONNECTIONS
    return min(_MAX_CONNECTIONS, descriptor_limit // 2)


@dataclass(frozen=True)
class ConnectionLimits:
    """The limits that apply before and between requests.

    Attributes:
        max_connections: Open at one time.
        header_timeout_seconds: From a connection's opening, or a later request's first byte, to
            the end of the headers. It also bounds the unread body of a rejected request.
        idle_timeout_seconds: Between requests, and while a client does not read its response. It
            exceeds the time for which clients reuse a connection (60 s in .NET).
    """

    max_connections: int = field(default_factory=_choose_max_connections)
    header_timeout_seconds: float = 10
    idle_timeout_seconds: float = 120


class LimitedH11Protocol(H11Protocol):
    """Enforces `limits` on one connection.

    uvicorn's only timeout starts after a response and ends at the next byte, and its
    `limit_concurrency` closes no connection. Here a connection over the limit replaces one that has
    no request in progress, so that stalled clients cannot lock others out. If every connection has
    one, it gets status 503.
    """

    def __init__(self, *arguments: Any, limits: ConnectionLimits, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._limits = limits
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._is_reading_headers = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        has_capacity = len(self.connections) < self._limits.max_connections
        is_accepted = has_capacity or self._evict_waiting_connection()
        super().connection_made(transport)
        if is_accepted:
            self._start_header_timer()
        else:
            self.logger.warning("Over %d open connections.", self._limits.max_connections)
            self.connections.discard(self)
            transport.write(_OVERLOAD_RESPONSE)
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_read_timeout(None)
        self._cancel_write_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._update_read_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_read_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        timeout = self._limits.idle_timeout_seconds
        self._write_timer = self.loop.call_later(timeout, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_write_timer()

    def _update_read_timer(self) -> None:
        unparsed_bytes, _ = self.conn.trailing_data
        if self.cycle is not None and not self.cycle.response_complete:
            self._set_read_timeout(None)  # The application times out the request's body.
        elif self.conn.their_state in (h11.IDLE, h11.MUST_CLOSE) and not unparsed_bytes:
            self._set_read_timeout(self._limits.idle_timeout_seconds)
        elif not self._is_reading_headers:  # Further bytes do not extend the deadline.
            self._start_header_timer()

    def _start_header_timer(self) -> None:
        self._set_read_timeout(self._limits.header_timeout_seconds)
        self._is_reading_headers = True

    def _set_read_timeout(self, seconds: float | None) -> None:
        if self._read_timer is not None:
            self._read_timer.cancel()
        self._read_timer, self._is_reading_headers = None, False
        if seconds is not None:
            self._read_timer = self.loop.call_later(seconds, self.transport.abort)

    def _cancel_write_timer(self) -> None:
        if self._write_timer is not None:
            self._write_timer.cancel()

    def _evict_waiting_connection(self) -> bool:
        """Close the waiting connection that is nearest to its timeout. Return whether one was."""
        deadlines = {
            connection: connection._read_timer.when()
            for connection in self.connections
            if isinstance(connection, LimitedH11Protocol) and connection._read_timer is not None
        }
        if not deadlines:
            return False
        evicted = min(deadlines, key=deadlines.__getitem__)
        self.connections.discard(evicted)
        evicted.transport.abort()
        return True
