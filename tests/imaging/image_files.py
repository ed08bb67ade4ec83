"""Reference images, and writers for the file formats that the imaging tests decode."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pydicom
import tifffile
from PIL import Image

from shiftgraph.imaging.loading import load_pixels

Y, X = np.mgrid[:48, :64]
GREY = ((3 * X + Y) * 255 / 236).round().astype(np.uint8)
RGB = np.dstack([GREY, (5 * Y).astype(np.uint8), GREY[:, ::-1]])
GREY_12_BIT = GREY * np.uint16(16)


def assert_same_pixels(source, expected, tolerance=2):
    """Assert that both sources decode to pixels whose mean absolute difference is small."""
    actual, expected = (load_pixels(_to_source(image), 32) for image in (source, expected))
    assert not isinstance(actual, str), actual
    assert np.abs(actual.astype(int) - expected).mean() < tolerance


def get_error_message(source):
    message = load_pixels(_to_source(source), 8)
    assert isinstance(message, str)
    return message


def _to_source(source):
    return str(source) if isinstance(source, Path) else source


def save_with_pillow(path, image, **options):
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def write_tiff(directory, values, **options):
    tifffile.imwrite(directory / "image.tif", values, **options)
    return directory / "image.tif"


def encode_png(width, height, bit_depth, scanlines, colour_type=2):
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, bit_depth, colour_type, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(scanlines), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, chunks))


def write_dicom(directory, values, photometric="MONOCHROME2", bits=12, syntax=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    dataset.set_pixel_data(values, photometric, bits)
    dataset.update(elements)
    if syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        dataset.compress(syntax)
    dataset.save_as(directory / "scan", enforce_file_format=True)
    return directory / "scan"


def write_encapsulated_dicom(directory, values, syntax, codestream):
    """Write a file whose header describes `values`, and whose pixel data is `codestream`."""
    photometric, bits = ("RGB", 8) if values.ndim == 3 else ("MONOCHROME2", 12)
    path = write_dicom(directory, values, photometric, bits)
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("PixelData", "OB", pydicom.encaps.encapsulate([codestream]))
    dataset.save_as(path)
    return path
