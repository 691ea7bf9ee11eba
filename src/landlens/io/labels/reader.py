"""Opening label rasters and vector labels, and reading them as integer codes."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from landlens import limits
from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.features import Features
from landlens.geometry.grid import Grid, Window
from landlens.io.gdal.file_backend import remove_nodata
from landlens.io.input_types import RasterInput, VectorInput
from landlens.io.inspection import get_input_name
from landlens.io.labels.class_names import normalise_class_name
from landlens.io.reader import open_source
from landlens.io.source import Source, align_source
from landlens.io.vector.rasterised_source import create_rasterised_source
from landlens.io.vector.reader import is_vector_input, read_features, read_polygons

_NULL_TEXTS = {"na", "n/a", "null", "<null>", "nan", "-"}


def open_labels(
    labels: RasterInput | VectorInput,
    image: Source | None = None,
    *,
    class_field: str | None = None,
    encoding: str | None = None,
) -> Source:
    """Open `labels` for `read_label_codes`, aligned with `image`.

    Vector features are rasterised as 1, or as their `class_field` code, on a background of 0.
    """
    if is_vector_input(labels):
        if image is None:
            raise InputError(
                f"{get_input_name(labels)} is vector data. Pass the raster of the same result."
            )
        if class_field is None:
            polygons = read_polygons(labels, include_attributes=False)
            return create_rasterised_source(polygons, image.grid)
        features = read_features(labels, encoding=encoding)
        codes, names = decode_class_field(features, class_field)
        return replace(create_rasterised_source(features, image.grid, codes), class_names=names)
    source = open_source(labels, collar=False)
    if source.band_count > 1 and source.dtype != np.uint8:
        raise InputError(
            f"{source.name} has {source.band_count} bands; expected one band of class codes."
        )
    # gdal_rasterize often tags 0 as nodata, although 0 is the negative class.
    source = remove_nodata(source, only_value=0)
    return source if image is None else align_source(source, image.grid, image.name)


def read_label_codes(labels: Source, grid: Grid, window: Window) -> tuple[Array, Array]:
    """Read integer codes and their valid mask, both of shape (rows, columns)."""
    values, valid = labels.read_stored(grid, window)
    codes = values.max(axis=0)  # A binary mask may be saved as RGB.
    if labels.metadata.format_name == "JPEG":
        return np.where(codes > 127, np.uint8(255), np.uint8(0)), valid
    if len(values) > 1:
        colours = values[:, (values != codes).any(axis=0)]
        if (colours != colours[:, :1]).any():
            raise InputError(
                f"{labels.name} encodes classes as colours; expected one band of class codes."
            )
    if codes.dtype.kind == "f":
        if (codes % 1).any():
            raise InputError(f"{labels.name} has non-integer values; expected class codes.")
        codes = codes.astype(np.int64)
    return codes, valid


def format_field_names(features: Features) -> str:
    """Return a sentence that lists the attribute fields, for an error message."""
    return f"Available fields: {', '.join(features.fields) or 'none'}."


def get_field_texts(features: Features, field: str) -> list[str]:
    """Return each feature's `field` (case-insensitive) as text, with "" for a null value."""
    field_name = next(
        (name for name in features.fields if name.casefold() == field.casefold()), None
    )
    if field_name is None:
        raise InputError(f"{features.name} has no field {field!r}. {format_field_names(features)}")
    texts = [
        "" if value is None or value != value else str(value).strip()
        for value in features.fields[field_name]
    ]
    # A text such as "NA" is null in a numeric field, but may be a class in a text field.
    numeric_texts = ["" if text.casefold() in _NULL_TEXTS else text for text in texts]
    return numeric_texts if _is_integer_field(numeric_texts) else texts


def decode_class_field(features: Features, field: str) -> tuple[Array, dict[int, str]]:
    """Return each feature's class code (0 if null) and, for a text field, the names by code.

    The classes of a text field are numbered from 1 in alphabetical order.
    """
    texts = get_field_texts(features, field)
    if _is_integer_field(texts):
        return np.array([float(text or 0) for text in texts]).astype(np.int32), {}
    keys = {text: normalise_class_name(text) for text in dict.fromkeys(texts) if text}
    first_spellings = {key: text for text, key in reversed(keys.items())}
    limits.CLASSES.validate_count(len(first_spellings), f"The field {field} of {features.name}")
    names = dict(enumerate(sorted(first_spellings.values(), key=str.casefold), 1))
    codes_by_key = {keys[name]: code for code, name in names.items()}
    return np.array([codes_by_key[keys[text]] if text else 0 for text in texts], np.int32), names


def _is_integer_field(texts: list[str]) -> bool:
    return all(re.fullmatch(r"-?\d+(\.0)?", text) for text in set(texts) if text)
