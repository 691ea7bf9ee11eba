"""Comparison of two class maps: from-to polygons and the transition table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from landlens import limits
from landlens.array_types import Array
from landlens.change.comparisons.base import (
    Comparison,
    ComparisonResult,
    LayerSummary,
    create_class_preview,
)
from landlens.change.comparisons.class_matching import CommonLegend, match_classes
from landlens.change.comparisons.two_dates import format_subtitle
from landlens.change.image_pair import create_no_data_error
from landlens.change.parameters import ChangeParameters
from landlens.change.polygons import (
    TYPE_FIELD,
    add_fields,
    count_polygon_codes,
    create_features,
    create_type_label,
)
from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.engine.components.fragments import NODATA_CODE
from landlens.engine.components.operations import compute_code_areas, polygonise_components
from landlens.errors import InputError
from landlens.geometry.features import Features, transform_to_map
from landlens.io.area_of_interest import crop_to_area
from landlens.io.cog_writer import LegendClass
from landlens.io.source import Source, align_source
from landlens.io.vector.csv_writer import write_csv
from landlens.report.detail_crops import PreviewImage
from landlens.report.formatting import format_area, format_percent
from landlens.report.page import ReportSection, ReportTable
from landlens.workflow.job_context import JobContext
from landlens.workflow.polygons.layer import PolygonLayer
from landlens.workflow.polygons.schema import REASON_FIELD, UNCLASSIFIED

TRANSITIONS_FILE = "transitions.csv"
_CLASS_FIELDS = ("from_code", "from_class", "to_code", "to_class")
# Components are traced on uint8 codes, in which 0 and NODATA_CODE are reserved.
_TRANSITIONS_PER_PASS = NODATA_CODE - 1
_MAX_REPORT_ROWS = 200


@dataclass(frozen=True, kw_only=True)
class _TransitionResult(ComparisonResult):
    """`indices` has one band per date: the index into `classes`, or NODATA_CODE if either is."""

    classes: CommonLegend
    indices: BlockStore
    # The class indices (from, to) of every possible value of `change_type`.
    transitions: Mapping[str, tuple[int, int]]
    min_area: float

    def generate_polygons(self, engine: BlockEngine) -> Iterator[Features]:
        grid, all_labels = self.mask.grid, np.array(list(self.legend), object)
        for start in range(0, max(len(all_labels), 1), _TRANSITIONS_PER_PASS):
            labels = all_labels[start : start + _TRANSITIONS_PER_PASS]
            lookup = np.zeros((256, 256), np.uint8)
            for code, label in enumerate(labels, 1):
                lookup[self.transitions[label]] = code
            encode_block = partial(_encode_block, self.indices, lookup)
            store = engine.map_blocks("Encoding transitions", encode_block, grid)
            for components in polygonise_components(engine, store, range(1, len(labels) + 1)):
                is_retained = components.areas >= self.min_area * (1 - 1e-9)
                fields = {
                    TYPE_FIELD: labels[components.codes - 1],
                    REASON_FIELD: np.where(is_retained, "", "min_area"),
                }
                yield create_features(transform_to_map(components.polygons, grid), grid, fields)

    def create_previews(self, engine: BlockEngine) -> dict[str, PreviewImage]:
        colours, grid = [entry.colour for entry in self.classes.classes], self.mask.grid
        indices = self.indices.as_source(nodata=NODATA_CODE)
        return {
            caption: create_class_preview(engine, indices.take_bands([band]), colours, grid)
            for band, caption in enumerate(("Before", "After"))
        }

    def add_derived_fields(self, engine: BlockEngine, polygons: Features) -> Features:
        """Add the classes that `change_type` names or, if it names none, the majority classes."""
        labels, class_count = polygons.fields[TYPE_FIELD].copy(), len(self.classes.classes)
        pairs = np.array([self.transitions.get(label, (-1, -1)) for label in labels], int)
        pairs = pairs.reshape(-1, 2)
        if (is_unknown := pairs[:, 0] < 0).any():
            geometries = polygons.geometries[is_unknown]
            counts = count_polygon_codes(engine, geometries, self.indices, class_count)
            pairs[is_unknown] = counts.argmax(axis=2)
            label_by_pair = {pair: label for label, pair in self.transitions.items()}
            for index in np.flatnonzero(labels == UNCLASSIFIED):
                labels[index] = label_by_pair.get(tuple(pairs[index]), UNCLASSIFIED)
        return add_fields(polygons, {TYPE_FIELD: labels, **self._describe_pairs(*pairs.T)})

    def summarise_layer(self, context: JobContext, layer: PolygonLayer) -> LayerSummary:
        areas, area_field = self._compute_transition_areas(context, layer), layer.export.area_field
        from_indices, to_indices = np.nonzero(areas)
        columns = {
            **self._describe_pairs(from_indices, to_indices),
            area_field: areas[from_indices, to_indices].round(3),
            "from_class_percent": (
                100 * areas[from_indices, to_indices] / areas.sum(axis=1)[from_indices]
            ).round(3),
        }
        write_csv(context.get_staged_path(TRANSITIONS_FILE), columns)
        before_areas, after_areas = areas.sum(axis=1), areas.sum(axis=0)
        entries = [
            {
                "name": entry.name,
                f"before_{area_field}": round(before_areas[index], 3),
                f"after_{area_field}": round(after_areas[index], 3),
            }
            for index, entry in enumerate(self.classes.classes)
        ]
        return LayerSummary({"classes": entries}, self._build_sections(areas))

    def _describe_pairs(self, from_indices: Array, to_indices: Array) -> dict[str, Array]:
        names = np.array([entry.name for entry in self.classes.classes], object)
        from_codes, to_codes = np.array(self.classes.codes).T
        values = from_codes[from_indices], names[from_indices], to_codes[to_indices]
        return dict(zip(_CLASS_FIELDS, (*values, names[to_indices]), strict=True))

    def _compute_transition_areas(self, engine: BlockEngine, layer: PolygonLayer) -> Array:
        """Return the (from, to) matrix of the polygons. All other area is on its diagonal."""
        index_by_name = {entry.name: index for index, entry in enumerate(self.classes.classes)}
        areas = np.zeros((len(index_by_name), len(index_by_name)))
        for batch in layer.iterate_counted_batches():
            from_indices, to_indices = (
                np.array([index_by_name[name] for name in batch.fields[field]], int)
                for field in ("from_class", "to_class")
            )
            np.add.at(areas, (from_indices, to_indices), batch.fields[layer.export.area_field])
        np.fill_diagonal(areas, 0)
        before = engine.map_blocks("Measuring", partial(_read_before, self.indices), self.mask.grid)
        class_areas = compute_code_areas(engine, before)[: len(areas)]
        remainders = class_areas - areas.sum(axis=1)
        # Pixel areas and polygon areas are rounded differently.
        np.fill_diagonal(areas, np.where(remainders > 1e-5 * class_areas, remainders, 0))
        return areas

    def _build_sections(self, areas: Array) -> list[ReportSection]:
        format_cell = partial(format_area, in_metres=self.mask.grid.has_scale)
        names, changed = [entry.name for entry in self.classes.classes], areas.copy()
        np.fill_diagonal(changed, 0)
        totals = areas.sum(axis=1), areas.sum(axis=0), changed.sum(axis=0), changed.sum(axis=1)
        class_rows = [
            [name, *map(format_cell, values)] for name, *values in zip(names, *totals, strict=True)
        ]
        pairs = sorted(zip(*np.nonzero(changed), strict=True), key=lambda pair: -changed[pair])
        transition_rows = [
            [
                names[i],
                names[j],
                format_cell(changed[i, j]),
                format_percent(changed[i, j] / totals[0][i]),
            ]
            for i, j in pairs[:_MAX_REPORT_ROWS]
        ]
        class_table = ReportTable(["Class", "Before", "After", "Gain", "Loss"], class_rows)
        headings = ["From", "To", "Area", "Of the earlier class"]
        transition_table = ReportTable(headings, transition_rows, 2, is_interactive=True)
        text = f"{TRANSITIONS_FILE} lists every transition, and the area that did not change."
        return [
            ReportSection("Classes", "Areas that are valid in both maps.", tables=[class_table]),
            ReportSection("Transitions", text, tables=[transition_table] if pairs else []),
        ]


class ClassMapComparison(Comparison):
    """Compare two class maps pixel by pixel, on the grid of the earlier one."""

    derived_fields = _CLASS_FIELDS
    model_fields = ()
    output_files = (TRANSITIONS_FILE,)

    def __init__(self, parameters: ChangeParameters, before: Source, after: Source) -> None:
        super().__init__(parameters)
        self.reference = before
        self.maps = (
            crop_to_area(before, parameters.area),
            align_source(after, before.grid, before.name),
        )
        self.grid = self.maps[0].grid
        self.inputs = dict(zip(("before", "after"), self.maps, strict=True))

    def compare_inputs(self, context: JobContext) -> ComparisonResult:
        classes = match_classes(self.maps, self._find_used_codes(context))
        _validate_class_count(len(classes.classes), "The two maps have")
        index_block = partial(_index_block, self.maps, classes)
        indices = context.map_blocks("Comparing classes", index_block, self.grid, sources=self.maps)
        pixel_counts = indices.sum_counter("pairs")
        transitions = _label_transitions(classes.classes)
        legend = {
            label: LegendClass(
                f"{classes.classes[i].name} \u2192 {classes.classes[j].name}",
                classes.classes[j].colour,
            )
            for label, (i, j) in transitions.items()
            if pixel_counts[i, j]
        }
        limits.TRANSITIONS.validate_count(len(legend), "The comparison")
        lookup = 1 - np.eye(256, dtype=np.uint8)
        lookup[NODATA_CODE] = NODATA_CODE
        min_area = self.parameters.min_area or 0
        filtering = f"Regions under {format_area(min_area, self.grid.has_scale)} count as unchanged"
        return _TransitionResult(
            mask=context.map_blocks("Masking", partial(_encode_block, indices, lookup), self.grid),
            is_mask_final=not min_area,
            legend=legend,
            preview_legend=classes.classes,
            subtitle=format_subtitle(*self.maps),
            properties={
                "Method": "Comparison of two class maps, pixel by pixel",
                "Classes": f"Matched by {'name' if classes.is_matched_by_name else 'code'}",
                "Post-processing": filtering if min_area else "None",
            },
            warnings=self._build_warnings(classes),
            metrics={"registration": None},
            classes=classes,
            indices=indices,
            transitions=transitions,
            min_area=min_area,
        )

    def _find_used_codes(self, engine: BlockEngine) -> list[set[int]]:
        used_codes: list[set[int]] = [set(), set()]
        for block_codes in engine.collect_blocks(
            "Listing classes", partial(_list_block_codes, self.maps), self.grid, sources=self.maps
        ):
            for source, codes, new_codes in zip(self.maps, used_codes, block_codes, strict=True):
                if (new_codes % 1).any():
                    raise InputError(f"{source.name} has non-integer values; expected class codes.")
                codes.update(map(int, new_codes))
                _validate_class_count(len(codes), f"{source.name} has at least")
        if not used_codes[0]:
            raise create_no_data_error(*(source.name for source in self.maps))
        return used_codes

    def _build_warnings(self, classes: CommonLegend) -> list[str]:
        if all(source.class_names for source in self.maps) and not classes.is_matched_by_name:
            return ["The maps have no class name in common, so classes were matched by code."]
        if not set(classes.indices[0].values()) & set(classes.indices[1].values()):
            return ["The maps have no class in common. Check that they use the same legend."]
        return []


def _validate_class_count(count: int, subject: str) -> None:
    if count > NODATA_CODE:
        raise InputError(
            f"{subject} {count:,} classes; the limit is {NODATA_CODE}. Merge similar classes."
        )


def _label_transitions(classes: Sequence[LegendClass]) -> dict[str, tuple[int, int]]:
    """Return the class indices (from, to) of each possible `change_type`."""
    transitions: dict[str, tuple[int, int]] = {}
    for i, j in np.argwhere(~np.eye(len(classes), dtype=bool)).tolist():
        label = create_type_label(f"{classes[i].name} to {classes[j].name}")
        # Names that differ only in punctuation give the same label.
        transitions[f"{label}_{i}_{j}" if label in transitions else label] = i, j
    return transitions


def _read_codes(maps: Sequence[Source], block: Block) -> tuple[list[Array], Array]:
    """Return the codes of each map at the pixels that are valid in both, and that mask."""
    before, after = (source.read_stored(block.grid, block.window) for source in maps)
    valid = before.valid & after.valid
    return [before.values[0][valid], after.values[0][valid]], valid


def _list_block_codes(maps: Sequence[Source], block: Block) -> list[Array]:
    # A class map consists of runs, so this discards most values before they are sorted.
    return [
        np.unique(np.append(codes[:1], codes[1:][codes[1:] != codes[:-1]]))
        for codes in _read_codes(maps, block)[0]
    ]


def _index_block(maps: Sequence[Source], classes: CommonLegend, block: Block) -> BlockResult:
    map_codes, valid = _read_codes(maps, block)
    before, after = (
        np.array(list(lookup.values()), np.uint8)[np.searchsorted(list(lookup), codes)]
        for lookup, codes in zip(classes.indices, map_codes, strict=True)
    )
    indices = np.full((2, *valid.shape), NODATA_CODE, np.uint8)
    indices[0][valid], indices[1][valid] = before, after
    class_count = len(classes.classes)
    counts = np.bincount(before.astype(np.uint16) * class_count + after, None, class_count**2)
    return BlockResult(indices, {"pairs": counts.reshape(class_count, class_count)})


def _encode_block(indices: BlockStore, lookup: Array, block: Block) -> Array:
    before, after = indices.read(block.window)
    return lookup.take(before.astype(np.uint16) << 8 | after)


def _read_before(indices: BlockStore, block: Block) -> Array:
    return indices.read(block.window)[0]
