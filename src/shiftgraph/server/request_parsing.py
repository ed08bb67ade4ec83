"""Reads the files in a request body, in bounded memory and without writing to disk."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from shiftgraph.server.limits import MEBIBYTE, Limits, RequestError

# An upload that has paused for this long is aborted if another one needs its memory.
_STALL_SECONDS = 1
_MAX_DOMAIN_BYTES = 4096


@dataclass(frozen=True)
class UploadedFile:
    name: str | None  # The client's name for it, which is never opened. None for a plain body.
    content: bytes


@dataclass(frozen=True)
class RequestContent:
    files: list[UploadedFile]
    domains: list[str]  # The values of a form's `domain` field.


class UploadReader:
    """Reads request bodies, and enforces the limits on all of them. For the event loop only."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.pending_image_count = 0
        self._buffered_bytes = 0
        self._last_chunk_times: dict[asyncio.Timeout, float] = {}  # By each upload's timeout.

    @asynccontextmanager
    async def read_request(self, request: Request) -> AsyncIterator[RequestContent]:
        """Yield the request's files, which count against the limits until the block ends.

        Raises:
            RequestError: The body is malformed, exceeds a limit or times out.
        """
        self._validate_body_size(int(request.headers.get("content-length", 0)))
        self._validate_capacity(1)
        parser = _create_parser(request.headers.get("content-type"), self._limits.max_files)
        try:
            await self._read_body(request, parser)
            content = parser.finish()
            self._validate_capacity(len(content.files))
            self.pending_image_count += len(content.files)
            try:
                yield content
            finally:
                self.pending_image_count -= len(content.files)
        finally:
            self._buffered_bytes -= parser.byte_count

    async def _read_body(self, request: Request, parser: "_BodyParser") -> None:
        limits, loop = self._limits, asyncio.get_running_loop()
        deadline = loop.time() + limits.upload_timeout_seconds
        timeout = asyncio.timeout(limits.read_timeout_seconds)
        try:
            async with timeout:
                async for chunk in request.stream():
                    parser.byte_count += len(chunk)
                    self._buffered_bytes += len(chunk)
                    self._last_chunk_times[timeout] = now = loop.time()
                    self._validate_body_size(parser.byte_count)
                    is_full = self._buffered_bytes > limits.max_buffered_bytes
                    if is_full and not self._abort_stalled_uploads(now):
                        raise _build_overload_error()
                    parser.write(chunk)
                    timeout.reschedule(min(now + limits.read_timeout_seconds, deadline))
        except (TimeoutError, ClientDisconnect):
            raise RequestError(408, "The upload stopped before its end. Send it again.") from None
        finally:
            self._last_chunk_times.pop(timeout, None)

    def _abort_stalled_uploads(self, now: float) -> bool:
        """Expire the timeouts of the stalled uploads, and return whether there were any."""
        stalled_timeouts = [
            timeout
            for timeout, last_chunk_time in self._last_chunk_times.items()
            if now - last_chunk_time > _STALL_SECONDS
        ]
        for timeout in stalled_timeouts:
            if not timeout.expired():
                timeout.reschedule(now)
        return bool(stalled_timeouts)

    def _validate_body_size(self, byte_count: int) -> None:
        if byte_count > self._limits.max_body_bytes:
            limit = f"{self._limits.max_body_bytes / MEBIBYTE:g} MiB"
            raise RequestError(413, f"The request is over {limit}. Send fewer or smaller images.")

    def _validate_capacity(self, image_count: int) -> None:
        if self.pending_image_count + image_count > self._limits.max_pending_images:
            raise _build_overload_error()


class _BodyParser:
    """Parses a body that is one file, whatever its Content-Type."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._chunks: list[bytes] = []

    def write(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def finish(self) -> RequestContent:
        if not self.byte_count:
            raise _build_no_image_error()
        return RequestContent([UploadedFile(None, self._pop_content())], [])

    def _pop_content(self) -> bytes:
        content, self._chunks = b"".join(self._chunks), []
        return content


class _FormParser(_BodyParser):
    """Parses a multipart form. Starlette's parser would write files over 1 MB to disk."""

    def __init__(self, boundary: bytes, max_files: int) -> None:
        super().__init__()
        self._max_files = max_files
        self._content = RequestContent([], [])
        self._is_complete = False
        self._header_name, self._header_value = bytearray(), bytearray()
        self._content_disposition = b""
        callbacks: Any = {
            "on_header_field": lambda data, start, end: self._header_name.extend(data[start:end]),
            "on_header_value": lambda data, start, end: self._header_value.extend(data[start:end]),
            "on_header_end": self._finish_header,
            "on_part_data": lambda data, start, end: self._chunks.append(data[start:end]),
            "on_part_end": self._finish_part,
            "on_end": self._mark_complete,
        }
        self._parser = MultipartParser(boundary, callbacks)

    def write(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError:
            raise _build_malformed_form_error() from None

    def finish(self) -> RequestContent:
        if not self._is_complete:
            raise _build_malformed_form_error()
        if not self._content.files:
            raise _build_no_image_error()
        # The parser's callbacks form a reference cycle, which must not keep the files in memory.
        content, self._content = self._content, RequestContent([], [])
        return content

    def _finish_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._content_disposition = bytes(self._header_value)
        self._header_name.clear()
        self._header_value.clear()

    def _finish_part(self) -> None:
        _, parameters = parse_options_header(self._content_disposition)
        field_name, file_name = parameters.get(b"name"), parameters.get(b"filename")
        self._content_disposition = b""
        files, domains = self._content.files, self._content.domains
        if field_name == b"domain" and file_name is None and not domains:
            domains.append(self._pop_content()[:_MAX_DOMAIN_BYTES].decode(errors="replace"))
        elif file_name is None:
            raise RequestError(
                400, "The form may hold files, each with a file name, and one `domain`."
            )
        elif len(files) == self._max_files:
            raise RequestError(413, f"The request has over {self._max_files} files. Send fewer.")
        else:
            files.append(UploadedFile(file_name.decode(errors="replace"), self._pop_content()))

    def _mark_complete(self) -> None:
        self._is_complete = True


def _create_parser(content_type: str | None, max_files: int) -> _BodyParser:
    media_type, parameters = parse_options_header(content_type)
    if not media_type.lower().startswith(b"multipart/"):
        return _BodyParser()
    try:
        return _FormParser(parameters[b"boundary"], max_files)
    except (KeyError, FormParserError):
        raise _build_malformed_form_error() from None


def _build_overload_error() -> RequestError:
    return RequestError(503, "The server has too many images waiting. Try again in a second.")


def _build_no_image_error() -> RequestError:
    return RequestError(400, "The request has no image. Send one as the body, or several as files.")


def _build_malformed_form_error() -> RequestError:
    return RequestError(400, "The body is not the multipart form that its Content-Type declares.")
