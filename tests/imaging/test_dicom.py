"""Each file is constructed so that the standard displays it as GREY or RGB."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

from shiftgraph.imaging.dicom import open_dicom
from shiftgraph.imaging.loading import is_image_file

from .image_files import (
    GREY,
    GREY_12_BIT,
    RGB,
    X,
    assert_same_pixels,
    get_error_message,
    write_dicom,
    write_encapsulated_dicom,
)


def make_sequence(**elements):
    item = Dataset()
    item.update(elements)
    return [item]


def make_lookup_table(entries, first_value, bits, dtype="<u2"):
    (item,) = make_sequence(LUTDescriptor=[len(entries), first_value, bits])
    item.add_new("LUTData", "OW", np.asarray(entries).astype(dtype).tobytes())
    return [item]


def decode_full_size(path):
    return np.asarray(open_dicom(path.read_bytes()).decode()).astype(int)


def test_dicom_decodes_monochrome_inverted_and_rgb(tmp_path):
    assert_same_pixels(write_dicom(tmp_path, GREY_12_BIT), GREY)
    assert_same_pixels(write_dicom(tmp_path, 4095 - GREY_12_BIT, "MONOCHROME1"), GREY)
    assert_same_pixels(write_dicom(tmp_path, RGB, "RGB", 8), RGB)


@pytest.mark.parametrize(
    "syntax", [uid.RLELossless, uid.JPEG2000Lossless, uid.DeflatedExplicitVRLittleEndian]
)
def test_dicom_decodes_compressed_transfer_syntaxes(tmp_path, syntax):
    assert_same_pixels(write_dicom(tmp_path, GREY_12_BIT, syntax=syntax), GREY)


def test_dicom_decodes_lossless_jpeg_12_bit_jpeg_and_jpeg_ls(tmp_path):
    encode_jpeg = imagecodecs.jpeg8_encode
    for values, syntax, codestream in [
        (
            GREY_12_BIT,
            uid.JPEGLosslessSV1,
            encode_jpeg(GREY_12_BIT, lossless=True, bitspersample=12),
        ),
        (RGB, uid.JPEGLosslessSV1, encode_jpeg(RGB, lossless=True)),
        (GREY_12_BIT, uid.JPEGExtended12Bit, encode_jpeg(GREY_12_BIT, 98, bitspersample=12)),
        (GREY_12_BIT, uid.JPEGLSLossless, imagecodecs.jpegls_encode(GREY_12_BIT)),
        (RGB, uid.JPEGLSLossless, imagecodecs.jpegls_encode(RGB)),
    ]:
        path = write_encapsulated_dicom(tmp_path, values, syntax, codestream)
        assert_same_pixels(path, RGB if values is RGB else GREY, tolerance=1)


def test_unsupported_transfer_syntax_is_named(tmp_path):
    path = write_encapsulated_dicom(tmp_path, RGB, uid.MPEG2MPML, b"video")
    assert "MPEG2" in get_error_message(path)


def test_multi_frame_dicom_is_rejected(tmp_path):
    path = write_dicom(tmp_path, np.stack([GREY, GREY]), bits=8)
    assert "2 pages or frames" in get_error_message(path)


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_first_window_applies_after_rescale(tmp_path, dtype):
    stored = GREY.astype(dtype) + 500  # From 0 to 510 after the rescale.
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1000}
    path = write_dicom(tmp_path, stored, WindowCenter=[510, 9], WindowWidth=[1020, 9], **rescale)
    assert_same_pixels(path, GREY // 2)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize(("slope", "intercept"), [(1, -1024), (-0.5, 900), (0.37, -700.123)])
def test_window_matches_formula_of_standard(tmp_path, function, slope, intercept):
    centre, width, values = 40, 400, GREY_12_BIT * float(slope) + intercept
    expected_fraction = {
        "LINEAR": (values - (centre - 0.5)) / (width - 1) + 0.5,
        "LINEAR_EXACT": (values - centre) / width + 0.5,
        "SIGMOID": 1 / (1 + np.exp(-4 * (values - centre) / width)),
    }[function]
    window = {"WindowCenter": centre, "WindowWidth": width, "VOILUTFunction": function}
    path = write_dicom(
        tmp_path, GREY_12_BIT, RescaleSlope=slope, RescaleIntercept=intercept, **window
    )
    assert np.abs(decode_full_size(path) - 255 * expected_fraction.clip(0, 1)).max() < 0.51


@pytest.mark.parametrize("centre", [128, 30000])
def test_window_that_misses_all_values_is_ignored(tmp_path, centre):
    path = write_dicom(tmp_path, GREY_12_BIT + 1000, bits=16, WindowCenter=centre, WindowWidth=256)
    np.testing.assert_array_equal(decode_full_size(path), GREY)


@pytest.mark.parametrize("intercept", [0.1, 0.7, -1024.3])
def test_rescale_without_window_keeps_brightness(tmp_path, intercept):
    dark = GREY_12_BIT // 2
    path = write_dicom(tmp_path, dark, RescaleSlope=1, RescaleIntercept=intercept)
    assert_same_pixels(path, GREY // 2)
    path = write_dicom(tmp_path, dark, RescaleSlope=-1, RescaleIntercept=intercept)
    assert_same_pixels(path, 255 - GREY // 2)


def test_voi_and_modality_lookup_tables_apply(tmp_path):
    ramp = np.arange(4096)
    for elements, expected in [
        ({"VOILUTSequence": make_lookup_table(ramp // 16, 0, 8)}, GREY),
        ({"VOILUTSequence": make_lookup_table(ramp // 16, 0, 8, "u1")}, GREY),
        ({"VOILUTSequence": make_lookup_table(ramp // 4, 0, 12)}, GREY // 4),
        ({"VOILUTSequence": make_lookup_table(ramp[::-1], 0, 12)}, 255 - GREY),
        ({"VOILUTSequence": make_lookup_table(ramp, 2**16 - 1024, 12), "RescaleSlope": 1}, GREY),
        ({"ModalityLUTSequence": make_lookup_table(ramp * 16, 0, 16)}, GREY),
    ]:
        path = write_dicom(tmp_path, GREY_12_BIT, RescaleIntercept=-1024, **elements)
        assert_same_pixels(path, expected)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_excluded_from_range(tmp_path, photometric):
    values = (GREY if photometric == "MONOCHROME2" else 255 - GREY).astype(np.int16) * 4
    is_padding = (X > 20) & (X < 30)
    values[is_padding] = (X - 32000)[is_padding]
    path = write_dicom(tmp_path, values, photometric, 16)
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "SS", -32000)
    dataset.add_new("PixelPaddingRangeLimit", "SS", -31000)
    dataset.save_as(path)
    np.testing.assert_array_equal(decode_full_size(path), np.where(is_padding, 0, GREY))


def test_per_frame_functional_group_overrides_shared_one(tmp_path):
    path = write_dicom(
        tmp_path,
        GREY + np.uint16(1000),
        SharedFunctionalGroupsSequence=make_sequence(
            PixelValueTransformationSequence=make_sequence(RescaleSlope=1, RescaleIntercept=-1000),
            FrameVOILUTSequence=make_sequence(WindowCenter=9, WindowWidth=9),
        ),
        PerFrameFunctionalGroupsSequence=make_sequence(
            FrameVOILUTSequence=make_sequence(WindowCenter=128, WindowWidth=256)
        ),
    )
    np.testing.assert_array_equal(decode_full_size(path), GREY)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("bits", [8, 16])
def test_palette_applies_in_either_byte_order(tmp_path, byte_order, bits):
    path = write_dicom(tmp_path, GREY, "PALETTE COLOR", 8)
    dataset, ramp = pydicom.dcmread(path), np.arange(256)
    for colour, entries in {"Red": ramp, "Green": ramp // 2, "Blue": 255 - ramp}.items():
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        data = (entries << bits - 8).astype(f"{byte_order}u2").tobytes()
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", data)
    if byte_order == ">":
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    pydicom.dcmwrite(
        path, dataset, implicit_vr=False, little_endian=byte_order == "<", force_encoding=True
    )
    assert_same_pixels(path, np.dstack([GREY, GREY // 2, 255 - GREY]), tolerance=1)


@pytest.mark.parametrize("start", ["magic", "file meta", "explicit", "implicit"])
def test_dicom_without_preamble_is_recognised_and_decoded(tmp_path, start):
    path = write_dicom(tmp_path, GREY_12_BIT)
    if start in ("magic", "file meta"):
        path.write_bytes(path.read_bytes()[128 if start == "magic" else 132 :])
    else:
        dataset = Dataset(pydicom.dcmread(path))
        pydicom.dcmwrite(path, dataset, implicit_vr=start == "implicit", little_endian=True)
    assert is_image_file(str(path))
    assert_same_pixels(path, GREY)
