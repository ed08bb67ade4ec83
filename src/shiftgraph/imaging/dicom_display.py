"""Converts stored DICOM values to what a viewer displays. Section numbers refer to DICOM PS3.3."""

from typing import Any

import numpy as np

from shiftgraph.imaging.bit_depth import convert_to_uint8, scale_to_uint8

_FUNCTIONAL_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_DISPLAY_MACROS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")


def convert_dicom_pixels(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Return uint8 grey or colour pixels for the `stored` values of a pydicom `dataset`."""
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _apply_palette(stored, dataset)
    if stored.ndim == 3:
        return convert_to_uint8(stored, (0, 2**dataset.BitsStored - 1))

    _flatten_functional_groups(dataset)
    is_padding = _find_padding(stored, dataset)
    grey = _convert_to_grey(stored, is_padding, dataset)
    is_inverted = dataset.get("PresentationLUTShape") == "INVERSE"
    if is_inverted or dataset.PhotometricInterpretation == "MONOCHROME1":
        grey = 255 - grey
    return np.where(is_padding, 0, grey)


def _flatten_functional_groups(dataset: Any) -> None:
    """Copy an enhanced file's rescale and window to the top level of `dataset` (C.7.6.16)."""
    groups = [group for name in _FUNCTIONAL_GROUPS for group in (dataset.get(name) or [])[:1]]
    for group in groups:
        for name in _DISPLAY_MACROS:
            for settings in (group.get(name) or [])[:1]:
                dataset.update(settings)


def _find_padding(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Return a mask of the pixels that only pad the image to a rectangle (C.7.5.1.1.2)."""
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if value is None or stored.dtype.kind == "f":
        return np.zeros(stored.shape, bool)
    # The cast repairs a negative value that was written as unsigned.
    bounds = np.array([value, value if limit is None else limit]).astype(stored.dtype)
    return (bounds.min() <= stored) & (stored <= bounds.max())


def _convert_to_grey(stored: np.ndarray, is_padding: np.ndarray, dataset: Any) -> np.ndarray:
    """Apply the value-of-interest (VOI) transform if it shows anything, or else scale by range."""
    values = _apply_modality_transform(stored, dataset)
    grey = _apply_voi_transform(values, dataset)
    if grey is not None and not _removes_all_contrast(grey[~is_padding], stored[~is_padding]):
        return grey
    declared_range = None
    has_few_bits = dataset.get("BitsStored", 32) < 16 and not dataset.PixelRepresentation
    if has_few_bits:
        possible_values = _apply_modality_transform(np.arange(2**dataset.BitsStored), dataset)
        declared_range = possible_values.min(), possible_values.max()
    if is_padding.any():
        values = np.where(is_padding, np.nan, values)
    return convert_to_uint8(values, declared_range)


def _removes_all_contrast(grey: np.ndarray, stored: np.ndarray) -> bool:
    """Return whether a varying image became uniform, as when a window misses all its values."""
    return bool(grey.size) and grey.min() == grey.max() and stored.min() != stored.max()


def _apply_modality_transform(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Convert to the modality's units, such as Hounsfield units (C.11.1)."""
    if tables := dataset.get("ModalityLUTSequence"):
        return _apply_lookup_table(stored, tables[0].LUTDescriptor, tables[0].LUTData, dataset)[0]
    if slope := dataset.get("RescaleSlope"):
        return stored.astype(float) * slope + (dataset.get("RescaleIntercept") or 0)
    return stored


def _apply_voi_transform(values: np.ndarray, dataset: Any) -> np.ndarray | None:
    """Apply the first VOI lookup table, or else the first window (C.11.2), if there is one."""
    table = (dataset.get("VOILUTSequence") or [{}])[0]
    if table.get("LUTData"):
        entries, max_entry = _apply_lookup_table(
            values, table.LUTDescriptor, table.LUTData, dataset
        )
        return scale_to_uint8(entries, 0, max_entry)
    if not dataset.get("WindowWidth") or dataset.get("WindowCenter") is None:
        return None
    centre, width = (
        float(np.ravel(dataset.WindowCenter)[0]),
        float(np.ravel(dataset.WindowWidth)[0]),
    )
    function = dataset.get("VOILUTFunction") or "LINEAR"
    if function == "SIGMOID":
        return scale_to_uint8(np.tanh(2 * (values.astype(float) - centre) / width), -1, 1)
    if function == "LINEAR" and width > 1:
        centre, width = centre - 0.5, width - 1
    return scale_to_uint8((values.astype(float) - centre) / width, -0.5, 0.5)


def _apply_palette(stored: np.ndarray, dataset: Any) -> np.ndarray:
    if "RedPaletteColorLookupTableData" not in dataset:  # The palette is segmented.
        from pydicom.pixels import apply_color_lut

        colours = apply_color_lut(stored, dataset)
        return scale_to_uint8(colours, 0, np.iinfo(colours.dtype).max)
    descriptor = dataset.RedPaletteColorLookupTableDescriptor
    channels = []
    for colour in ("Red", "Green", "Blue", "Alpha"):
        if data := dataset.get(f"{colour}PaletteColorLookupTableData"):
            entries, max_entry = _apply_lookup_table(stored, descriptor, data, dataset)
            channels.append(scale_to_uint8(entries, 0, max_entry))
    return np.dstack(channels)


def _apply_lookup_table(
    values: np.ndarray, descriptor: Any, data: Any, dataset: Any
) -> tuple[np.ndarray, int]:
    """Return the table's entry for each value, and the largest possible entry (C.11.1.1.1).

    pydicom's own functions overflow on 8-bit tables, and ignore a palette's byte order.
    """
    entry_count, first_value, bit_count = descriptor
    entry_count = entry_count % 2**16 or 2**16
    if isinstance(data, bytes):
        is_little_endian = dataset.file_meta.TransferSyntaxUID.is_little_endian
        data = np.frombuffer(data, "<u2" if is_little_endian else ">u2")
    table = np.array(data, ndmin=1).astype("<u2")
    if len(table) == (entry_count + 1) // 2 < entry_count:  # Two entries are packed in each word.
        table, bit_count = table.view(np.uint8), 8
    if first_value >= 2**15 and values.max() < 2**15:  # Negative, but parsed as unsigned.
        first_value -= 2**16
    indices = (np.rint(values.astype(float)) - first_value).clip(0, entry_count - 1).astype(np.intp)
    return table[indices], 2 ** max(bit_count, int(table.max()).bit_length()) - 1
