"""The names, format and CRS of a job's polygon files."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.geometry.crs import LONLAT, CRSLike, format_crs, is_same_crs, transform_points
from landlens.geometry.geodesy import compute_centre_lonlat, get_area_field_name
from landlens.geometry.grid import Grid
from landlens.io.vector.output_crs import (
    build_area_of_use_warnings,
    describe_transformation,
    parse_output_crs,
    select_file_crs,
)
from landlens.io.vector.reader import REJECTED_LAYER
from landlens.workflow.polygons.schema import PolygonSchema
from landlens.workflow.zonal_statistics import ZONE_POLYGONS_FILE, ZONES_FILE

OVERLAPS_FILE = "overlaps.csv"


@dataclass(frozen=True)
class PolygonExport:
    """The polygon files of one scene.

    Attributes
    ----------
    schema : PolygonSchema
    grid : Grid
        The job's output grid.
    vector_format : str
        Suffix of the polygon file.
    out_crs : CRS or None
        The CRS that the user requested.
    file_crs : CRS or None
        The CRS of the polygon file, which its format may constrain.
    """

    schema: PolygonSchema
    grid: Grid
    vector_format: str
    out_crs: CRS | None
    file_crs: CRS | None

    @classmethod
    def create(
        cls, schema: PolygonSchema, grid: Grid, vector_format: str, out_crs: CRSLike | None
    ) -> PolygonExport:
        """Select the file's CRS. Raises `InputError` if the format, CRS and grid conflict."""
        crs = parse_output_crs(out_crs, grid)
        return cls(schema, grid, vector_format, crs, select_file_crs(vector_format, grid, crs))

    @property
    def polygon_file(self) -> str:
        return f"{self.schema.name}.{self.vector_format}"

    @property
    def rejected_file(self) -> str:
        """The file of the rejected candidates. Only a GeoPackage can hold a second layer."""
        is_layer = self.vector_format == "gpkg"
        return self.polygon_file if is_layer else f"{REJECTED_LAYER}.{self.vector_format}"

    @property
    def table_file(self) -> str:
        return f"{self.schema.name}.csv"

    @property
    def area_field(self) -> str:
        return get_area_field_name(self.grid)

    @property
    def overlap_field(self) -> str:
        """The field with the area that is counted in another polygon."""
        return self.area_field.replace("area", "overlap")

    @property
    def drawing_crs(self) -> CRS | None:
        """The CRS of a DXF that is written without `out_crs`."""
        return select_file_crs("dxf", self.grid, None)

    def compute_position_columns(self, polygons: Array) -> dict[str, Array]:
        """Return the coordinates of a point inside each polygon, as columns of the table."""
        points = shapely.point_on_surface(polygons)
        xs, ys = shapely.get_x(points), shapely.get_y(points)
        if compute_centre_lonlat(self.grid) is None:
            return {"x": xs.round(2), "y": ys.round(2)}
        lons, lats = transform_points(xs, ys, self.grid.crs, LONLAT)
        lons = np.where(np.abs(lons) > 180, (lons + 180) % 360 - 180, lons)
        columns = {"longitude": lons.round(7), "latitude": lats.round(7)}
        if self.out_crs is not None and self.out_crs.is_projected:
            xs, ys = transform_points(xs, ys, self.grid.crs, self.out_crs)
            columns |= {"x": xs.round(2), "y": ys.round(2)}
        return columns

    def describe_crs(self) -> dict[str, str]:
        """Return the report's properties on the CRS of the polygon file."""
        if self.file_crs is None:
            return {}
        properties = {f"CRS of {self.polygon_file}": format_crs(self.file_crs) or ""}
        if not is_same_crs(self.grid.crs, self.file_crs) and (
            accuracy := describe_transformation(self.grid, self.file_crs)
        ):
            properties["Datum transformation"] = accuracy
        return properties

    def build_warnings(self) -> list[str]:
        """Return the warnings about `out_crs`."""
        if self.out_crs is None:
            return []
        warnings = build_area_of_use_warnings(self.out_crs, self.grid)
        if not is_same_crs(self.out_crs, self.file_crs):
            warnings.append(
                f"KML is always in longitude and latitude, so `out_crs` does not apply to "
                f"{self.polygon_file}."
            )
        return warnings


def list_polygon_files(
    name: str, vector_format: str, *, has_zones: bool, has_outlines: bool
) -> list[str]:
    """Return the names of the files that `write_polygon_layer` may write, for a job's manifest."""
    return [
        f"{name}.{vector_format}",
        f"{name}.csv",
        *([] if vector_format == "gpkg" else [f"{REJECTED_LAYER}.{vector_format}"]),
        *([ZONES_FILE, ZONE_POLYGONS_FILE] if has_zones else []),
        *([OVERLAPS_FILE] if has_outlines else []),
    ]
