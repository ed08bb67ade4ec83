"""Decodes uploaded files on worker threads, within a memory budget that all requests share."""

import asyncio
import io
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock

from PIL import Image

from shiftgraph.imaging.decoding import Resized, decode_image, describe_decode_error, open_image
from shiftgraph.imaging.encoded_image import EncodedImage, ImageTooLargeError
from shiftgraph.server.limits import MEBIBYTE, Limits

_TEXT_PAYLOAD = re.compile(
    rb"""
    (?:\xef\xbb\xbf)? \s{0,64}
    (?:
        \{\s{0,64}["}] | \[\s{0,64}[{\["\d]                 # JSON.
      | (?:\w{1,64}=)? "? (?:                               # Perhaps a form field or a string:
            data(?::|%3A)                                   # a data URL,
          | /9j/ | %2F9j | iVBOR | Qk[0-3] | SUk[qr] | TU0A | R0lG | UklG  # or a base64 image.
        )
    )
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class DecodeFailure:
    message: str
    is_too_large: bool


class ImageDecoder:
    """Budgets each image's memory from its header, before decoding it.

    Images that fit in `Limits.decoding_budget_bytes` are decoded in parallel. The others queue for
    one overflow thread, so they neither starve nor block small images. Memory is therefore at most
    the budget plus that of one image.
    """

    def __init__(self, limits: Limits, thread_count: int) -> None:
        self._limits = limits
        self._parallel_pool = ThreadPoolExecutor(thread_count)
        self._overflow_pool = ThreadPoolExecutor(1)
        self._free_bytes = limits.decoding_budget_bytes
        self._lock = Lock()

    async def decode_file(
        self, content: bytes, size: int, resize: Callable[[Image.Image, int], Resized]
    ) -> Resized | DecodeFailure:
        """Return `resize` of the upright RGB image and `size`, or why it cannot be decoded."""
        run = asyncio.get_running_loop().run_in_executor
        try:
            pixels = await run(
                self._parallel_pool, self._decode_within_budget, content, size, resize
            )
            if pixels is None:
                # The header is read again, because a parsed one can hold megabytes of metadata.
                return await run(
                    self._overflow_pool, self._decode_unbudgeted, content, size, resize
                )
        except Exception as error:  # The decoders share no exception type.
            return DecodeFailure(
                describe_decode_error(error), isinstance(error, ImageTooLargeError)
            )
        return pixels

    def close(self) -> None:
        self._parallel_pool.shutdown(cancel_futures=True)
        self._overflow_pool.shutdown(cancel_futures=True)

    def _decode_within_budget(
        self, content: bytes, size: int, resize: Callable[[Image.Image, int], Resized]
    ) -> Resized | None:
        """Return the pixels, or None without decoding if the image does not fit in the budget."""
        encoded = self._read_header(content, size)
        with self._lock:
            # Taking at most half of the free memory leaves some for smaller images.
            if encoded.peak_memory_bytes > self._free_bytes / 2:
                return None
            self._free_bytes -= encoded.peak_memory_bytes
        try:
            return decode_image(encoded, size, resize)
        finally:
            with self._lock:
                self._free_bytes += encoded.peak_memory_bytes

    def _decode_unbudgeted(
        self, content: bytes, size: int, resize: Callable[[Image.Image, int], Resized]
    ) -> Resized:
        return decode_image(self._read_header(content, size), size, resize)

    def _read_header(self, content: bytes, size: int) -> EncodedImage:
        encoded = open_image(io.BytesIO(content), size, self._limits.max_pixels)
        if encoded.decoded_bytes > self._limits.max_decoded_bytes:
            raise ImageTooLargeError(
                f"the decoded image is over the limit of "
                f"{self._limits.max_decoded_bytes / MEBIBYTE:g} MiB; shrink it or cut it into tiles"
            )
        return encoded


def is_text_payload(content: bytes) -> bool:
    """Return whether `content` starts as JSON, a data URL or an image in base64."""
    return _TEXT_PAYLOAD.match(content) is not None
