"""A job's description of its polygons, and the fields that all polygon outputs share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from landlens.io.vector.qgis_style import Colour
from landlens.workflow.zonal_statistics import CoverageColumns

ID_FIELD, SOURCE_FIELD, SIGNATURE_FIELD, ZONE_FIELD = "id", "source", "signature", "zone"
# Why a candidate was rejected; "" for an accepted polygon.
REASON_FIELD = "reason"
# The category of a corrected polygon that has none.
UNCLASSIFIED = "unclassified"


@dataclass(frozen=True, kw_only=True)
class PolygonSchema:
    """What a job's polygons are called, and how they are counted and styled.

    Attributes
    ----------
    name : str
        Stem of the polygon file and of its table, such as "buildings".
    noun : str
        Singular term for one polygon in the report, such as "building".
    map_file : str
        Name of the job's binary raster.
    colour : tuple of int
        RGB colour in the report and in QGIS.
    area_decimals : int
        Decimal places of the area field.
    zone_columns : CoverageColumns
        Column names of zones.csv.
    count_majority : bool
        True to count a polygon in the zone that contains most of it, False to count it in every
        zone that it overlaps.
    seam_tolerance : float
        Half the largest gap, in pixels of the job's nodata raster, between two parts of a polygon
        that a tile edge has cut.
    model_fields : sequence of str
        Numeric fields that describe a detection. They are null for edited and drawn polygons.
    derived_fields : sequence of str
        Other fields that the job recomputes for corrected polygons.
    category_field : str, optional
        Text field by which the totals are split.
    category_colours : mapping
        RGB colour of each category that the job can assign.
    """

    name: str
    noun: str
    map_file: str
    colour: Colour
    area_decimals: int
    zone_columns: CoverageColumns
    count_majority: bool
    seam_tolerance: float
    model_fields: Sequence[str] = ()
    derived_fields: Sequence[str] = ()
    category_field: str | None = None
    category_colours: Mapping[str, Colour] = field(default_factory=dict)
