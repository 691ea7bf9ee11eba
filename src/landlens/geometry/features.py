"""Geometries with attributes, and their transformation between CRSs and grids."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.crs import is_same_crs, transform_points
from landlens.geometry.grid import Grid


@dataclass(frozen=True, eq=False)
class Features:
    """A columnar table of features.

    Attributes
    ----------
    geometries : ndarray of shapely.Geometry, shape (feature_count,)
    fields : mapping of str to ndarray, shape (feature_count,)
        Attribute columns.
    crs : rasterio.crs.CRS or None
        If None, the coordinates are assumed to be in the CRS of the image.
    name : str
        Path or description of the input, for error messages.
    """

    geometries: Array
    fields: Mapping[str, Array]
    crs: CRS | None = None
    name: str = ""

    def __len__(self) -> int:
        return len(self.geometries)

    @classmethod
    def concatenate(cls, batches: Sequence[Features]) -> Features:
        """Concatenate one or more batches that have the same fields and CRS."""
        fields = {
            name: np.concatenate([batch.fields[name] for batch in batches])
            for name in batches[0].fields
        }
        return cls(np.concatenate([batch.geometries for batch in batches]), fields, batches[0].crs)

    def take(self, selection: Array) -> Features:
        """Return the features selected by an index array or a Boolean mask."""
        fields = {name: values[selection] for name, values in self.fields.items()}
        return replace(self, geometries=self.geometries[selection], fields=fields)

    def merge_largest(self, batch: Features, field: str, count: int = 8) -> Features:
        """Merge with `batch` and return the top `count` features by `field` (stable sort)."""
        candidates = Features.concatenate([self, batch]) if self else batch
        return candidates.take(np.argsort(-candidates.fields[field], kind="stable")[:count])

    def to_crs(self, crs: CRS | None) -> Features:
        """Transform the features to `crs`. Geometries outside its domain become empty."""
        if is_same_crs(self.crs, crs):
            return self
        # Straight edges are curved in another CRS, so edges over about 1 km are subdivided.
        max_length = 0.01 if self.crs is not None and self.crs.is_geographic else 1000.0
        max_length = max(max_length, np.nanmax(shapely.length(self.geometries), initial=0) / 1e4)
        densified = shapely.segmentize(self.geometries, max_length)
        points, geometry_indices = shapely.get_coordinates(densified, return_index=True)
        transformed = np.column_stack(transform_points(points[:, 0], points[:, 1], self.crs, crs))
        is_outside_domain = ~np.isfinite(transformed).all(axis=1)
        transformed[is_outside_domain] = 0
        geometries = shapely.set_coordinates(densified, transformed)
        geometries[geometry_indices[is_outside_domain]] = shapely.Polygon()
        return replace(self, geometries=repair_geometries(geometries), crs=crs)

    def align_to_grid(self, grid: Grid, *, allow_disjoint: bool = False) -> Features:
        """Transform the features to the map coordinates of `grid`.

        Raises InputError if no feature intersects the grid, unless `allow_disjoint` is set.
        """
        if self.crs is not None and not grid.is_georeferenced and not self._is_pixel_geojson():
            raise InputError(
                f"{self.name} has a CRS but the image is not georeferenced. "
                "Georeference the image, or provide geometries in pixel coordinates with no CRS."
            )
        aligned = self.to_crs(grid.crs)
        if not grid.is_georeferenced and self._is_y_up_drawing():
            scale = 1 / get_drawing_scale(grid)
            geometries = shapely.transform(aligned.geometries, lambda points: scale * points)
            aligned = replace(aligned, geometries=geometries)
        if allow_disjoint or shapely.intersects(compute_footprint(grid), aligned.geometries).any():
            return aligned
        crs_hint = "has the correct CRS" if self.crs else "declares its CRS (it declares none)"
        raise InputError(
            f"No feature of {self.name} overlaps the image. "
            f"Check that it covers the same area and {crs_hint}."
        )

    def compute_fingerprint(self) -> str:
        """Return a hash of the geometries, attributes and CRS."""
        columns = {name: values.tolist() for name, values in self.fields.items()}
        digest = hashlib.sha256(repr((self.crs, columns)).encode())
        digest.update(b"".join(shapely.to_wkb(self.geometries)))
        return digest.hexdigest()

    def _is_y_up_drawing(self) -> bool:
        """Return whether this is a DXF with negative y, which pixel coordinates never have."""
        is_dxf = Path(self.name).suffix.lower() == ".dxf"
        return is_dxf and shapely.get_coordinates(self.geometries)[:, 1].sum() < 0

    def _is_pixel_geojson(self) -> bool:
        """Return whether this is GeoJSON in pixel coordinates, which GDAL reports as degrees."""
        if Path(self.name).suffix.lower() not in (".geojson", ".json"):
            return False
        return bool(np.ptp(shapely.get_coordinates(self.geometries), axis=0).min() >= 2)


def repair_geometries(geometries: Array) -> Array:
    """Make invalid geometries valid, in place, and return the array."""
    is_invalid = ~shapely.is_valid(geometries)
    geometries[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
    return geometries


def compute_footprint(grid: Grid) -> shapely.Polygon:
    """Return the polygon that `grid` covers, in its map coordinates."""
    return shapely.Polygon(np.column_stack(grid.sample_boundary(2)))


def get_drawing_scale(grid: Grid) -> Array:
    """Return the (x, y) factors from pixel to CAD coordinates: y up, and metres if known."""
    return np.array([1, -1]) * (grid.metres_per_unit or 1.0)


def transform_to_pixels(geometries: Array, grid: Grid) -> Array:
    """Transform geometries from the map coordinates of `grid` to its pixel coordinates."""
    return shapely.transform(geometries, grid.to_pixels, interleaved=False)


def transform_to_map(geometries: Array, grid: Grid) -> Array:
    """Transform geometries from the pixel coordinates of `grid` to its map coordinates."""
    return shapely.transform(geometries, grid.to_map, interleaved=False)
