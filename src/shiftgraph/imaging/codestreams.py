"""Reads the dimensions of a JPEG, JPEG-LS or JPEG 2000 codestream without decoding it.

A decoder allocates by these, and not by the dimensions of the TIFF or DICOM file around them.
"""

import struct
from typing import NamedTuple

JPEG_SIGNATURE = b"\xff\xd8\xff"

# ITU-T T.81, table B.1, and SOF55 of T.87 (JPEG-LS).
_START_OF_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_STANDALONE_MARKERS = {0x00, 0x01, *range(0xD0, 0xDA)}
_FILL_BYTE = 0xFF
_JPEG_2000_SOC_SIZ = b"\xff\x4f\xff\x51"  # ITU-T T.800, A.4.1 and A.5.1.


class FrameHeader(NamedTuple):
    """A codestream's dimensions. `size_offset` is the byte offset at which they are stored."""

    height: int
    width: int
    component_count: int
    size_offset: int

    @property
    def sample_count(self) -> int:
        """The number of samples that the codestream decodes to."""
        return self.height * self.width * self.component_count


def read_jpeg_header(content: bytes) -> FrameHeader | None:
    """Return the frame header of a JPEG or JPEG-LS codestream, or None if it has none."""
    offset = 0
    # Like libjpeg, skip any bytes between marker segments.
    while 0 <= (offset := content.find(b"\xff", offset)) <= len(content) - 10:
        marker, length, _, height, width, components = struct.unpack_from(
            ">xBHBHHB", content, offset
        )
        if marker in _START_OF_FRAME_MARKERS:
            return FrameHeader(height, width, components, size_offset=offset + 5)
        if marker == _FILL_BYTE:
            offset += 1
        else:
            offset += 2 if marker in _STANDALONE_MARKERS else 2 + length
    return None


def read_codestream_header(content: bytes) -> FrameHeader | None:
    """Return the dimensions of any of the three formats, or None if `content` has none."""
    if content.startswith(JPEG_SIGNATURE[:2]):
        return read_jpeg_header(content)
    start = content.find(_JPEG_2000_SOC_SIZ)  # It may be inside a JP2 container.
    if start < 0 or len(content) < start + 42:
        return None
    right, bottom, left, top, components = struct.unpack_from(">4I16xH", content, start + 8)
    return FrameHeader(abs(bottom - top), abs(right - left), components, size_offset=start + 8)
