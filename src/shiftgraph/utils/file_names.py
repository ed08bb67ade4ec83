"""Converts arbitrary text to a file name that is valid on Linux, macOS and Windows."""

import hashlib
import os
import re
from collections.abc import Callable

# The usual limit is 255 bytes. The remainder is for a hash and an extension.
MAX_NAME_BYTES = 200

_UNSAFE_CHARACTER = re.compile(
    r"""
      [\x00-\x1f/\\:*?"<>|]                            # Forbidden on Windows.
    | ^\.                                              # Hidden, or a relative path.
    | [. ]\Z                                           # Dropped by Windows.
    | ^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).   # Starts a Windows device name.
    """,
    re.IGNORECASE | re.VERBOSE,
)


def percent_encode(character: str) -> str:
    return f"%{ord(character):02X}"


def sanitise_file_name(name: str, encode_character: Callable[[str], str] = percent_encode) -> str:
    """Return `name` as one portable path component. An ordinary name is unchanged.

    Args:
        name: Any text.
        encode_character: Returns the replacement for one unsafe ASCII character. With the default,
            different names give different results.
    """
    escaped_name = name.replace("%", "%25") if encode_character is percent_encode else name
    safe_name = _UNSAFE_CHARACTER.sub(lambda match: encode_character(match[0]), escaped_name)
    return truncate_file_name(safe_name)


def truncate_file_name(name: str, max_bytes: int = MAX_NAME_BYTES) -> str:
    """Return `name`, or if it is over `max_bytes`, that many bytes of it followed by its hash."""
    encoded_name = os.fsencode(name)
    if len(encoded_name) <= max_bytes:
        return name
    return f"{encoded_name[:max_bytes].decode(errors='ignore')}-{compute_short_hash(name)}"


def compute_short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
