"""A pydicom plugin that decodes lossless JPEG, 12-bit JPEG and JPEG-LS with imagecodecs."""

from contextlib import suppress
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

from shiftgraph.errors import ShiftgraphError

_JPEG_SYNTAXES = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS_SYNTAXES = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)


def validate_decoder_available(transfer_syntax: uid.UID) -> None:
    """Raise if no installed decoder supports `transfer_syntax`."""
    try:
        decoder = get_decoder(transfer_syntax)
    except NotImplementedError:
        raise ShiftgraphError(
            f"the DICOM file is compressed as {transfer_syntax.name}, which cannot be decoded; "
            "export it uncompressed"
        ) from None
    if not decoder.is_available:
        raise ShiftgraphError(
            f"decoding {transfer_syntax.name} needs the 'dicom' extra; install it"
        )


def is_available(transfer_syntax: str) -> bool:
    """Required by pydicom's plugin interface."""
    return True


def decode_frame(frame: bytes, runner: Any) -> bytes:
    """Decode one frame, and tell pydicom's `runner` how the result is laid out."""
    if runner.transfer_syntax in _JPEG_LS_SYNTAXES:
        values = imagecodecs.jpegls_decode(frame)
    else:
        # Equal colour spaces disable conversion, which pydicom does by the file's own metadata.
        colour_space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(frame, colorspace=colour_space, outcolorspace=colour_space)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    if values.ndim == 3:
        runner.set_option("planar_configuration", int(values.shape[2] != runner.samples_per_pixel))
    return values.tobytes()


for _syntax in (*_JPEG_SYNTAXES, *_JPEG_LS_SYNTAXES):
    with suppress(ValueError):  # Already registered, if this module is reloaded.
        get_decoder(_syntax).add_plugin("shiftgraph", (__name__, "decode_frame"))
