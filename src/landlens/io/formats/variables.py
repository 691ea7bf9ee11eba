"""Conventions that apply to the variables of MATLAB, HDF5 and NetCDF files alike."""

import re
from collections.abc import Mapping, Sequence

from landlens.errors import InputError, format_list

WAVELENGTH_NAME_PATTERN = re.compile(r"wave_?len|wavelength|lambda|wl$|wvl", re.IGNORECASE)

_COORDINATE_NAME_PATTERN = re.compile(
    r"(nav_)?(lat|lon|latitude|longitude)s?|[xy]c|.*_(bnds|bounds)", re.IGNORECASE
)


def is_coordinate_variable(path: str) -> bool:
    """Return whether the variable at `path` is named like positions or cell bounds."""
    return _COORDINATE_NAME_PATTERN.fullmatch(path.rpartition("/")[2]) is not None


def create_selection_error(
    name: str, shapes: Mapping[str, Sequence[int]], requested: str | None = None
) -> InputError:
    """Return the error for a file in which `requested`, or None, does not identify one image."""
    if not shapes:
        return InputError(f"{name} contains no image: no numeric array has two or three axes.")
    paths = sorted(shapes, key=lambda path: -len(shapes[path]))
    candidates = format_list([f"{path} ({' x '.join(map(str, shapes[path]))})" for path in paths])
    cause = "contains several images" if requested is None else f"has no image named {requested!r}"
    return InputError(f"{name} {cause}. Select one, as in {name}:{paths[0]}, from: {candidates}.")
