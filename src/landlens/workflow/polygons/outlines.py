"""Reading the user's corrected polygons, and separating the user's columns from the job's."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import shapely

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.features import Features, compute_footprint
from landlens.geometry.polygon_overlay import retain_polygons
from landlens.io.input_types import VectorInput, is_path
from landlens.io.vector.columns import list_values
from landlens.io.vector.dxf import restore_drawing_polygons
from landlens.io.vector.reader import REJECTED_LAYER, read_polygons, split_layer_path
from landlens.io.vector.writer import VECTOR_DRIVERS
from landlens.workflow.polygons.export import PolygonExport
from landlens.workflow.polygons.provenance import is_signature_column
from landlens.workflow.polygons.schema import (
    ID_FIELD,
    REASON_FIELD,
    SIGNATURE_FIELD,
    SOURCE_FIELD,
    PolygonSchema,
)

_SHAPEFILE_NAME_LENGTH = 10


@dataclass(frozen=True)
class Outlines:
    """The user's polygons, in the map coordinates of the job's grid.

    Attributes
    ----------
    input : path or in-memory vector
        The input, for the job's manifest.
    export : PolygonExport
    features : Features
        Polygons and multipolygons, with their id, category and, from a result, the job's fields.
    user_fields : mapping
        The user's own columns.
    rejected : Features or None
        The rejected candidates that are stored with the polygons.
    non_polygon_count : int
        Number of features that were excluded because they have no area.
    is_batch_scene : bool
        Whether polygons outside the image belong to other scenes.
    """

    input: VectorInput
    export: PolygonExport
    features: Features
    user_fields: Mapping[str, Array]
    rejected: Features | None
    non_polygon_count: int
    is_batch_scene: bool


def open_outlines(
    outlines: VectorInput | None,
    export: PolygonExport,
    encoding: str | None = None,
    *,
    allow_disjoint: bool = False,
) -> Outlines | None:
    """Open an optional `outlines` argument: polygons, or the output directory of a previous run.

    Raises InputError if they cannot be read, or, unless `allow_disjoint`, all miss the grid.
    """
    if outlines is None:
        return None
    if is_path(outlines):
        outlines = find_outlines_file(Path(outlines), export.schema) or outlines
    features = _read_aligned_polygons(outlines, export, encoding, allow_disjoint)
    has_area = shapely.area(features.geometries) > 0
    polygons, user_fields = _split_fields(features.take(has_area), export)
    rejected = None
    if (
        rejected_input := _find_rejected_candidates(outlines)
    ) and SIGNATURE_FIELD in polygons.fields:
        candidates = _read_aligned_polygons(rejected_input, export, encoding, True)
        rejected, _ = _split_fields(
            candidates.take(shapely.area(candidates.geometries) > 0), export
        )
    non_polygon_count = int((~has_area).sum())
    return Outlines(
        outlines, export, polygons, user_fields, rejected, non_polygon_count, allow_disjoint
    )


def find_outlines_file(directory: Path, schema: PolygonSchema) -> Path | None:
    """Return the polygon file in the output directory of a previous run, if there is one."""
    paths = [directory / f"{schema.name}.{suffix}" for suffix in VECTOR_DRIVERS]
    paths = [path for path in paths if path.is_file()]
    if len(paths) > 1:
        raise InputError(
            f"{directory} contains {' and '.join(path.name for path in paths)}. "
            "Set `outlines` to the corrected file."
        )
    return paths[0] if paths else None


def _find_rejected_candidates(outlines: VectorInput) -> str | None:
    """Return the path of the rejected layer in, or beside, the file `outlines`."""
    import pyogrio

    if not is_path(outlines):
        return None
    file = Path(split_layer_path(outlines)[0])
    if file.suffix.lower() == ".gpkg":
        has_layer = REJECTED_LAYER in pyogrio.list_layers(file)[:, 0]
        return f"{file}:{REJECTED_LAYER}" if has_layer else None
    sibling = file.with_stem(REJECTED_LAYER)
    return os.fspath(sibling) if sibling.is_file() else None


def _read_aligned_polygons(
    vector: VectorInput, export: PolygonExport, encoding: str | None, allow_disjoint: bool
) -> Features:
    features, grid = read_polygons(vector, encoding=encoding), export.grid
    if Path(features.name).suffix.lower() == ".dxf":
        features = restore_drawing_polygons(features, Path(features.name))
    if not len(features):
        return replace(features, crs=grid.crs)
    # A drawing that CAD software saved under another name has lost its .prj file.
    for crs in (export.out_crs, export.drawing_crs) if features.crs is None else ():
        if crs is not None:
            candidate = replace(features, crs=crs).to_crs(grid.crs)
            if shapely.intersects(compute_footprint(grid), candidate.geometries).any():
                features = candidate
                break
    aligned = features.align_to_grid(grid, allow_disjoint=allow_disjoint)
    return replace(aligned, geometries=retain_polygons(aligned.geometries), crs=grid.crs)


def _split_fields(features: Features, export: PolygonExport) -> tuple[Features, dict[str, Array]]:
    """Return `features` with the job's fields under their full names, and the user's columns."""
    schema = export.schema
    retained_names = [ID_FIELD, *([schema.category_field] if schema.category_field else [])]
    stale_names: list[str] = []
    # In any other file, a column such as "source" or "confidence" is the user's.
    if any(
        name.casefold() == SIGNATURE_FIELD and is_signature_column(values)
        for name, values in features.fields.items()
    ):
        retained_names += [SIGNATURE_FIELD, *schema.model_fields, *schema.derived_fields]
        stale_names += [SOURCE_FIELD, export.overlap_field, export.area_field]
        if _is_rejection_reason(features):
            retained_names.append(REASON_FIELD)
    full_names = {
        name[:length].casefold(): name
        for name in [*retained_names, *stale_names]
        for length in (_SHAPEFILE_NAME_LENGTH, None)
    }
    job_fields: dict[str, Array] = {}
    user_fields: dict[str, Array] = {}
    for name, values in features.fields.items():
        full_name = full_names.get(name.casefold())
        if full_name is None or full_name in job_fields:
            user_fields[name] = values
        elif full_name in retained_names:
            job_fields[full_name] = values
    return replace(features, fields=job_fields), user_fields


def _is_rejection_reason(features: Features) -> bool:
    """Return whether the column "reason" is that of a rejected layer, not one of the user's."""
    return REJECTED_LAYER in (split_layer_path(features.name)[1], Path(features.name).stem)


def parse_identifiers(column: Array) -> list[Any]:
    """Return integers if all identifiers are integral, otherwise text, and None for nulls."""
    values = [None if str(value).strip() == "" else value for value in list_values(column)]
    texts = [None if value is None else str(value) for value in values]
    # Leading zeros belong to a text identifier.
    if all(text is None or re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.0)?", text) for text in texts):
        return [None if text is None else int(text.removesuffix(".0")) for text in texts]
    return texts
