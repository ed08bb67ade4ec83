"""The server's resource limits, and the exception that rejects a request."""

from dataclasses import dataclass
from typing import Any

MEBIBYTE = 2**20

# Attribute -> its key under `limits` in the /model response.
_RESPONSE_KEYS = {
    "max_body_bytes": "body_bytes",
    "max_files": "files",
    "max_pixels": "pixels",
    "max_decoded_bytes": "decoded_bytes",
    "max_pending_images": "waiting_images",
    "max_buffered_bytes": "held_bytes",
    "decoding_budget_bytes": "decoding_bytes",
    "read_timeout_seconds": "silent_seconds",
    "upload_timeout_seconds": "upload_seconds",
}


@dataclass(frozen=True)
class Limits:
    """The limits on one request or image, and on all requests together.

    Attributes:
        max_body_bytes: The size of one request. The default holds a 20-megapixel BMP.
        max_files: The number of files in one request.
        max_pixels: The pixel count of one image.
        max_decoded_bytes: One decoded image's size. The default holds `max_pixels` at 8 bits.
        max_pending_images: The images that await a response, over all requests.
        max_buffered_bytes: The size of the bodies in memory, over all requests.
        decoding_budget_bytes: The working memory of the images that are decoded in parallel.
        read_timeout_seconds: The longest pause in an upload.
        upload_timeout_seconds: The longest upload.
    """

    max_body_bytes: int = 64 * MEBIBYTE
    max_files: int = 128
    max_pixels: int = 120_000_000
    max_decoded_bytes: int = 512 * MEBIBYTE
    max_pending_images: int = 512
    max_buffered_bytes: int = 512 * MEBIBYTE
    decoding_budget_bytes: int = 1024 * MEBIBYTE
    read_timeout_seconds: float = 20
    upload_timeout_seconds: float = 300

    def to_dict(self) -> dict[str, int | float]:
        """Return the limits under their keys in the /model response."""
        return {key: getattr(self, attribute) for attribute, key in _RESPONSE_KEYS.items()}


class RequestError(Exception):
    """Rejects a request with an HTTP status. `detail` names the cause and the remedy."""

    def __init__(self, status_code: int, detail: str, **extra_fields: Any) -> None:
        super().__init__(detail)
        self.status_code = status_code
        self.body = {"detail": detail, **extra_fields}
