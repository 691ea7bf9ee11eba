"""DXF drawings of polygons: closed polylines with labels, and attributes as extended data."""

from __future__ import annotations

import io
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.features import Features
from landlens.io.vector.columns import list_values

_APPLICATION_ID = "LANDLENS"
# AutoCAD colour index by layer.
_LAYER_COLOURS = {"OUTLINES": 2, "HOLES": 1, "ID": 7, "AREA": 3}
# $INSUNITS by metres per unit: metres, feet and US survey feet.
_UNIT_CODES = {1.0: 6, 0.3048: 2, 0.3048006: 21}
# Above the handles of an empty document's tables and objects.
_FIRST_HANDLE = 0x1000
_MAX_XDATA_STRING_LENGTH, _MAX_XDATA_LENGTH = 250, 15_000
_ENTITIES_HEADER = "  2\nENTITIES\n"


def write_drawing(path: Path, batches: Iterable[Features], metres_per_unit: float | None) -> None:
    """Write polygons with bounded memory, and their CRS, if any, to a .prj file.

    ezdxf writes the document's tables. It would hold all entities in memory, so those are streamed.
    """
    from ezdxf.filemanagement import new as create_document

    document = create_document("R2010", units=_UNIT_CODES.get(round(metres_per_unit or 0, 7), 0))
    document.appids.add(_APPLICATION_ID)
    for name, colour in _LAYER_COLOURS.items():
        document.layers.add(name, color=colour)
    modelspace = document.modelspace()
    handles, bounds = itertools.count(_FIRST_HANDLE), []
    crs: CRS | None = None
    with tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent) as entities:
        for batch in batches:
            crs = batch.crs
            bounds += [shapely.total_bounds(batch.geometries)] if len(batch) else []
            entities.writelines(
                f"0\n{entity_type}\n5\n{next(handles):X}\n330\n{modelspace.layout_key}\n"
                f"100\nAcDbEntity\n8\n{layer}\n{tags}"
                for entity_type, layer, tags in _generate_entities(batch)
            )
        if bounds:
            low, high = np.min(bounds, axis=0)[:2], np.max(bounds, axis=0)[2:]
            modelspace.reset_extents((*low, 0), (*high, 0))
            document.set_modelspace_vport(1.1 * max(high - low), tuple((low + high) / 2))
        document.entitydb.handles.reset(f"{next(handles):X}")
        document.write(template := io.StringIO())
        head, tail = template.getvalue().split(_ENTITIES_HEADER)
        entities.seek(0)
        with path.open("w", encoding="ascii", newline="\n") as stream:
            stream.write(head + _ENTITIES_HEADER)
            shutil.copyfileobj(entities, stream)
            stream.write(tail)
    if crs is not None:
        path.with_suffix(".prj").write_text(crs.to_wkt(), encoding="utf-8")


def restore_drawing_polygons(rings: Features, path: Path) -> Features:
    """Convert the result of `read_polygons` for a DXF to polygons with holes and attributes.

    A ring inside another one is a hole, as in a CAD hatch, unless it has attributes of its own.
    """
    attributes = _read_extended_data(path)
    records = [attributes.get(handle, {}) for handle in rings.fields["EntityHandle"]]
    polygons, is_hole = rings.geometries.copy(), np.zeros(len(rings), bool)
    inner_indices, outer_indices = shapely.STRtree(polygons).query(polygons, "within")
    areas = shapely.area(polygons)
    parents: dict[int, int] = {}
    for pair in np.argsort(-areas[outer_indices], kind="stable"):
        if areas[inner_indices[pair]] < areas[outer_indices[pair]]:
            parents[inner_indices[pair]] = outer_indices[pair]
    for index in sorted(parents, key=lambda index: -areas[index]):
        if not records[index] and not is_hole[parent := parents[index]]:
            is_hole[index] = True
            polygons[parent] = polygons[parent].difference(polygons[index])
    names = dict.fromkeys(name for record in records for name in record)
    fields = {name: np.array([record.get(name) for record in records], object) for name in names}
    return replace(rings, geometries=polygons, fields=fields).take(~is_hole)


def _read_extended_data(path: Path) -> dict[str, dict[str, Any]]:
    """Return the attributes that `write_drawing` stored, by entity handle."""
    from ezdxf.filemanagement import readfile
    from ezdxf.lldxf.const import DXFError

    try:
        return {
            entity.dxf.handle: json.loads(
                "".join(tag.value for tag in entity.get_xdata(_APPLICATION_ID))
            )
            for entity in readfile(path).modelspace()
            if entity.has_xdata(_APPLICATION_ID)
        }
    except (DXFError, ValueError, TypeError, OSError) as error:
        raise InputError(f"{path} is corrupt. Save it again as DXF.") from error


def _generate_entities(batch: Features) -> Iterator[tuple[str, str, str]]:
    """Yield the type, layer and tags of each polyline and label."""
    columns = {name: list_values(values) for name, values in batch.fields.items()}
    parts, feature_indices = shapely.get_parts(batch.geometries, return_index=True)
    rings, part_indices = shapely.get_rings(parts, return_index=True)
    is_exterior = np.diff(part_indices, prepend=-1) > 0
    ring_ends = np.cumsum(shapely.get_num_coordinates(rings))
    ring_points = np.split(shapely.get_coordinates(rings), ring_ends)[:-1]
    for points, index, has_attributes in zip(
        ring_points, feature_indices[part_indices], is_exterior, strict=True
    ):
        vertices = "".join(f"10\n{x:.6f}\n20\n{y:.6f}\n" for x, y in points[:-1].tolist())
        tags = f"100\nAcDbPolyline\n90\n{len(points) - 1}\n70\n1\n{vertices}"
        if has_attributes:
            record = {name: values[index] for name, values in columns.items()}
            yield "LWPOLYLINE", "OUTLINES", tags + _format_extended_data(record)
        else:
            yield "LWPOLYLINE", "HOLES", tags
    yield from _generate_labels(batch.geometries, columns)


def _generate_labels(
    polygons: Array, columns: dict[str, list[Any]]
) -> Iterator[tuple[str, str, str]]:
    area_field = next((name for name in ("area_m2", "area_px") if name in columns), None)
    if area_field is None or "id" not in columns:
        return
    points = shapely.point_on_surface(polygons)
    heights = np.sqrt(shapely.area(polygons)) / 12
    for x, y, height, identifier, area in zip(
        shapely.get_x(points).tolist(),
        shapely.get_y(points).tolist(),
        heights.tolist(),
        columns["id"],
        columns[area_field],
        strict=True,
    ):
        area_text = f"{area:.2f} {area_field.removeprefix('area_')}"
        # Both labels are anchored inside the polygon, by the bottom (1) and by the top (3).
        for layer, text, alignment in (("ID", _escape_text(identifier), 1), ("AREA", area_text, 3)):
            yield (
                "TEXT",
                layer,
                f"100\nAcDbText\n10\n{x:.3f}\n20\n{y:.3f}\n40\n{height:.3g}\n1\n{text}\n72\n1\n"
                f"11\n{x:.3f}\n21\n{y:.3f}\n100\nAcDbText\n73\n{alignment}\n",
            )


def _format_extended_data(record: dict[str, Any]) -> str:
    text = json.dumps(record, separators=(",", ":"), default=str)
    # CAD programs interpret carets and may strip spaces.
    text = text.replace("^", "\\u005e").replace(" ", "\\u0020")
    if len(text) > _MAX_XDATA_LENGTH:
        raise InputError(
            f"The attributes of one polygon have {len(text):,} characters, and a DXF can store "
            f'{_MAX_XDATA_LENGTH:,}. Set `vector_format="gpkg"`.'
        )
    starts = range(0, len(text), _MAX_XDATA_STRING_LENGTH)
    strings = (f"1000\n{text[start : start + _MAX_XDATA_STRING_LENGTH]}\n" for start in starts)
    return f"1001\n{_APPLICATION_ID}\n{''.join(strings)}"


def _escape_text(value: object) -> str:
    """Encode line breaks, non-ASCII characters and CAD control codes as DXF Unicode escapes."""
    return "".join(
        character
        if " " <= character <= "~" and character not in "%^\\"
        else f"\\U+{min(ord(character), 0xFFFD):04X}"
        for character in str(value)
    )
