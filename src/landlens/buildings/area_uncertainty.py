"""The prediction interval of a building's area."""

from __future__ import annotations

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.geometry.geodesy import get_area_field_name
from landlens.geometry.grid import Grid

INTERVAL_COVERAGE = 0.9
# For a model with too few validation buildings to calibrate: the bundled model's value.
DEFAULT_RANGE_SCALE = 1.37


def get_range_field_names(grid: Grid) -> tuple[str, str]:
    """Return the names of the interval's two fields, which fit a Shapefile's ten characters."""
    unit = get_area_field_name(grid).removeprefix("area_")
    return f"low_{unit}", f"high_{unit}"


def compute_area_uncertainty(polygons: Array, confidence: Array) -> Array:
    """Return the uncalibrated relative uncertainty of `polygons`, given in pixels of the model.

    The first term grows with the fraction of boundary pixels. The second covers low-confidence
    buildings, which may lack or include an entire wing.
    """
    return shapely.length(polygons) / shapely.area(polygons) + (1 - confidence)


def fit_range_scale(areas: Array, reference_areas: Array, uncertainties: Array) -> float:
    """Return the smallest scale whose intervals contain `INTERVAL_COVERAGE` of `reference_areas`.

    An interval is ``area * exp(+/- range_scale * uncertainty)``.
    """
    normalised_errors = np.abs(np.log(reference_areas / areas)) / uncertainties
    return float(np.quantile(normalised_errors, INTERVAL_COVERAGE, method="higher"))
