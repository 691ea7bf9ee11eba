"""Writing of the sample points, and reading of their labels."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from landlens.area_estimation.sampling import MIN_STRATUM_SIZE, SamplePoints
from landlens.area_estimation.strata import Strata
from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.io.input_types import VectorInput, is_path
from landlens.io.inspection import get_input_name

SAMPLES_FILE = "samples.gpkg"
_REQUIRED_FIELDS = ("id", "stratum", "mapped", "reference")


def build_sample_fields(strata: Strata, points: SamplePoints) -> dict[str, Array]:
    """Return the attributes of `points`, without `reference`. Strata are numbered from 1."""
    return {
        "id": np.arange(1, len(points.rows) + 1),
        "stratum": points.stratum_indices + 1,
        "mapped": strata.rule.class_map.codes[strata.class_indices[points.stratum_indices]],
        "map_id": np.full(len(points.rows), strata.map_id, object),
    }


def write_sample_points(path: Path, strata: Strata, points: SamplePoints) -> None:
    """Write the pixel centres to a GeoPackage whose `reference` is a null integer."""
    import pyogrio

    grid = strata.rule.class_map.source.grid
    fields = build_sample_fields(strata, points)
    fields |= {"reference": np.zeros(len(points.rows), np.int32), "map_id": fields.pop("map_id")}
    is_null = np.ones(len(points.rows), bool)
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(shapely.points(*grid.to_map(points.columns + 0.5, points.rows + 0.5))),
        list(fields.values()),
        list(fields),
        field_mask=[is_null if name == "reference" else None for name in fields],
        layer=path.stem,
        driver="GPKG",
        geometry_type="Point",
        crs='LOCAL_CS["Undefined"]' if grid.crs is None else grid.crs.to_wkt(),
        dataset_options={"VERSION": "1.2"},
    )


def read_sample_table(samples: VectorInput) -> dict[str, Array]:
    """Return the columns of a vector file, CSV file or data frame, by lower-case name."""
    import pyogrio

    name = get_input_name(samples)
    if is_path(samples):
        try:
            metadata, _, _, columns = pyogrio.raw.read(samples, read_geometry=False)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise InputError(f"`samples` cannot be read: {error}") from error
        table: Mapping[str, Any] = dict(zip(metadata["fields"], columns, strict=True))
    else:
        table = {column: samples[column] for column in getattr(samples, "columns", ())}  # type: ignore[index]
    texts = {
        str(column).strip().casefold(): np.array([_format_value(value) for value in values], str)
        for column, values in table.items()
    }
    if missing := [field for field in _REQUIRED_FIELDS if field not in texts]:
        raise InputError(
            f"{name} lacks the columns {format_list(missing)}. Set `samples` to {SAMPLES_FILE} or "
            "to the file that review.html exports, with its header in the first row."
        )
    has_values = np.any([texts[field] != "" for field in _REQUIRED_FIELDS], axis=0)
    return {column: values[has_values] for column, values in texts.items()}


def count_reference_labels(table: Mapping[str, Array], strata: Strata, name: str) -> Array:
    """Validate the labelled points of the file `name`, and count them by stratum and class."""
    class_map, identifiers = strata.rule.class_map, table["id"]
    stratum_lookup = {str(index + 1): index for index in np.flatnonzero(strata.areas)}
    mapped_codes = class_map.codes[strata.class_indices].astype(str)
    if set(table.get("map_id", ())) - {strata.map_id} or any(
        stratum not in stratum_lookup or mapped_codes[stratum_lookup[stratum]] != mapped
        for stratum, mapped in zip(table["stratum"], table["mapped"], strict=True)
    ):
        raise InputError(
            f"{name} was drawn from another map than {class_map.source.name}. Set `result` to the "
            "result that was sampled, or draw a new sample."
        )
    unique_identifiers, repeat_counts = np.unique(identifiers, return_counts=True)
    if duplicates := unique_identifiers[repeat_counts > 1].tolist():
        raise InputError(f"{name} repeats the points with id {format_list(duplicates)}.")
    if unlabelled := identifiers[table["reference"] == ""].tolist():
        raise InputError(
            f"{len(unlabelled)} of the {len(identifiers)} points in {name} are unlabelled (id "
            f"{format_list(unlabelled)}). Enter each point's class code in the reference column."
        )
    class_lookup = {label.casefold(): index for index, label in enumerate(class_map.names)}
    class_lookup |= {str(code): index for index, code in enumerate(class_map.codes)}
    counts = np.zeros((len(strata.areas), len(class_map.codes)), int)
    for identifier, stratum, reference in zip(
        identifiers, table["stratum"], table["reference"], strict=True
    ):
        if reference.casefold() not in class_lookup:
            classes = list(map("{} ({})".format, class_map.codes, class_map.names))
            raise InputError(
                f"Point {identifier} in {name} has the reference '{reference}', which is not a "
                f"class of the map: {format_list(classes)}."
            )
        counts[stratum_lookup[stratum], class_lookup[reference.casefold()]] += 1
    min_sizes = np.minimum(strata.pixel_counts.sum(axis=0), MIN_STRATUM_SIZE)
    for index in np.flatnonzero(counts.sum(axis=1) < min_sizes):
        raise InputError(
            f"Stratum {index + 1} ({strata.names[index]}) has {counts[index].sum()} points in "
            f"{name}; an estimate needs at least {min_sizes[index]} in every stratum."
        )
    return counts


def _format_value(value: Any) -> str:
    """Return a cell as text, with null as the empty string and 1.0 as "1"."""
    text = "" if value is None else str(value).strip()
    return "" if text in ("nan", "<NA>") else text.removesuffix(".0")
