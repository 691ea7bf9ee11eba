"""The change detection job and its entry point, `detect_change`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from landlens.change import outputs, report
from landlens.change.comparisons.base import Comparison, ComparisonResult
from landlens.change.comparisons.selection import open_comparison
from landlens.change.image_pair import create_no_data_error
from landlens.change.outputs import ChangeProducts, ChangeResult
from landlens.change.parameters import ChangeMethodName, ChangeParameters, parse_threshold
from landlens.change.polygons import normalise_types, rasterise_change
from landlens.engine.components.fragments import NODATA_CODE
from landlens.engine.components.operations import compute_code_areas
from landlens.evaluation.pipeline import compute_classification_metrics
from landlens.geometry.crs import CRSLike, format_crs
from landlens.geometry.features import Features
from landlens.io.input_types import (
    AreaInput,
    DateRange,
    PathLike,
    RasterInput,
    TransformLike,
    VectorInput,
)
from landlens.io.inspection import get_input_name
from landlens.io.source import BandSelection, Source
from landlens.parameters import MaskKind, RunOptions, VectorFormat
from landlens.report.page import ReportPage
from landlens.workflow.ground_truth import open_binary_truth
from landlens.workflow.job import BatchSpecification, Job, JobManifest, JobSummary, ScenePolygons
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job
from landlens.workflow.polygons.correction import measure_outlines
from landlens.workflow.polygons.export import PolygonExport, list_polygon_files
from landlens.workflow.polygons.layer import PolygonLayer, write_polygon_layer
from landlens.workflow.polygons.outlines import Outlines, open_outlines
from landlens.workflow.zonal_statistics import Zones, open_zones


def detect_change(
    before: RasterInput | VectorInput,
    after: RasterInput,
    out: PathLike | None = None,
    *,
    later: Sequence[RasterInput] | RasterInput | None = None,
    method: ChangeMethodName = "auto",
    model: PathLike | None = None,
    outlines: VectorInput | None = None,
    threshold: str | float | None = None,
    min_area: float | None = None,
    clean: bool = True,
    align: bool = True,
    normalise: bool = True,
    bands: BandSelection | None = None,
    before_bands: BandSelection | None = None,
    after_bands: BandSelection | None = None,
    before_mask: RasterInput | None = None,
    after_mask: RasterInput | None = None,
    later_mask: Sequence[RasterInput] | RasterInput | None = None,
    mask_kind: MaskKind = "auto",
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    area: AreaInput | None = None,
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    zones: VectorInput | None = None,
    encoding: str | None = None,
    truth: RasterInput | VectorInput | None = None,
    vector_format: VectorFormat = "gpkg",
    out_crs: CRSLike | None = None,
    device: str = "cpu",
    tile_size: int | None = None,
    **options: Unpack[RunOptions],
) -> ChangeResult:
    """Map the change between images or class maps, or between a register and an image.

    Parameters
    ----------
    before : path, DataArray, Dataset, rasterio dataset, array or GeoDataFrame
        The earlier image or class map, which defines the output grid; or a register of building
        polygons, with which the roofs in `after` are compared. If `before` and `after` are
        directories of scenes with matching names, they are processed as a batch.
    after : path, DataArray, Dataset, rasterio dataset or array
        The later image. It may differ in CRS, pixel size and extent.
    out : path, optional
        Output directory. By default, a temporary one that is deleted when Python exits.
    later : list of images, or DataArray with a time dimension, optional
        Further dates. Every date is compared with the earliest at one threshold, and the polygons
        receive `first_date` and `is_persistent`.
    method : {"auto", "cva", "irmad", "post-classification"}, default "auto"
        Method that computes the change score. "post-classification" compares the buildings of two
        images, or the classes of two class maps.
    model : str or path, optional
        Name of a bundled model, or a model file: a change model that replaces the "auto" score,
        or a building model for "post-classification" and for a register.
    outlines : path, GeoDataFrame or geometry, optional
        Corrected polygons in any CRS, which replace the detected ones. Their ids and columns are
        preserved. For a batch, also a directory of files, or of the previous outputs.
    threshold : {"otsu", "iterative"} or float, optional
        Score above which a pixel has changed, or the rule that selects it. By default, the
        method selects it.
    min_area : float, optional
        Minimum polygon area in square metres, or in pixels if the images have no scale. By
        default 10 square metres, clamped to 4-100 pixels.
    clean : bool, default True
        Whether to close gaps, fill holes and remove small regions.
    align : bool, default True
        Whether to estimate and correct the misregistration of `after`.
    normalise : bool, default True
        Whether to normalise the radiometry of `after` to that of `before`.
    bands : str or sequence, optional
        Names or 1-based numbers of the bands of both images, such as ``"red,nir"`` or ``"1-3"``.
    before_bands, after_bands : str or sequence, optional
        Bands of one image, overriding `bands`. They are compared in the order provided.
        `after_bands` also applies to `later`.
    before_mask, after_mask : path, DataArray or array, optional
        Cloud mask or quality band of each image.
    later_mask : list of masks, optional
        Cloud mask or quality band of each image of `later`.
    mask_kind : str, default "auto"
        Encoding of the masks. By default it is inferred.
    nodata : float or "none", optional
        Nodata value of the images, which replaces the declared one and detection.
    dates : str or pair of dates, optional
        Period of the STAC items to select, as "FIRST..LAST".
    max_cloud : float, optional
        Maximum cloud cover of the STAC items to select, in percent.
    area : path, GeoDataFrame, geometry or (west, south, east, north), optional
        Area of interest, to which the output is cropped.
    pixel_size : float, optional
        Ground pixel size in metres, for images without georeferencing.
    crs : str or CRS, optional
        CRS of images that declare none.
    transform : Affine, optional
        Pixel-to-map transform of images that have none, such as NumPy arrays.
    zones : path, GeoDataFrame or geometry, optional
        Polygons for which zones.csv and zones.gpkg list the changed area by type. Each change
        receives the attributes of its zone.
    encoding : str, optional
        Text encoding of a Shapefile that declares none.
    truth : path, DataArray, array, GeoDataFrame or geometry, optional
        Ground truth change, as a mask or polygons, for accuracy metrics.
    vector_format : {"gpkg", "geojson", "shp", "dxf", "kml"}, default "gpkg"
        Format of the polygon file.
    out_crs : str or CRS, optional
        CRS of the vector files. By default that of the image, but longitude and latitude for
        GeoJSON, and the UTM zone for a DXF if the image's units are not ground metres.
    device : str, default "cpu"
        Device on which a model runs. A GPU, such as "cuda", requires PyTorch.
    tile_size : int, optional
        Size in pixels of the tiles that a change model processes. By default, from its card.
    **options
        Execution options: `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    ChangeResult
        The summary, and readers for change.tif, score.tif, changes.csv and the polygons.

    Raises
    ------
    InputError
        If a parameter is invalid, an input cannot be read, or the images are not comparable.
    OutputError
        If `out` cannot be written, or contains a result and `overwrite` is not set.

    Examples
    --------
    >>> result = detect_change("2021.tif", "2024.tif", min_area=25)
    >>> polygons = result.read_geodataframe()
    >>> series = detect_change("2021.tif", "2022.tif", later=["2023.tif", "2024.tif"])
    """
    return run_job(ChangeJob(ChangeParameters.from_arguments(locals())), out, **options)


@dataclass(frozen=True)
class ChangeInputs:
    """The opened and validated inputs of `ChangeJob`."""

    comparison: Comparison
    export: PolygonExport
    outlines: Outlines | None
    zones: Zones | None
    truth: Source | None


class ChangeJob(Job[ChangeParameters, ChangeInputs, ChangeProducts, ChangeResult]):
    """Compare the inputs of one scene, and write the change as a map and as polygons."""

    name = "change"
    result_type = ChangeResult

    def get_batch_specification(self) -> BatchSpecification:
        return BatchSpecification(
            report.TITLE,
            image_parameters=("before", "after"),
            auxiliary_parameters=("before_mask", "after_mask", "truth", "outlines"),
            totals={
                "changed_area_m2": "Changed area",
                "changed_area_px": "Changed area of scenes with no scale",
                "patch_count": "Polygons",
            },
            count_key="patch_count",
            area_prefix="changed",
        )

    def open_inputs(self) -> ChangeInputs:
        parameters, allow_disjoint = self.parameters, self.is_batch_scene
        comparison = open_comparison(parameters, self.is_batch_scene)
        grid, encoding = comparison.grid, parameters.encoding
        truth = open_binary_truth(
            parameters.truth, comparison.reference, allow_disjoint=allow_disjoint
        )
        schema = outputs.create_polygon_schema(comparison)
        export = PolygonExport.create(schema, grid, parameters.vector_format, parameters.out_crs)
        return ChangeInputs(
            comparison,
            export,
            open_outlines(parameters.outlines, export, encoding, allow_disjoint=allow_disjoint),
            open_zones(parameters.zones, grid, encoding, allow_disjoint=allow_disjoint),
            truth,
        )

    def build_manifest(self, inputs: ChangeInputs) -> JobManifest:
        parameters, comparison = self.parameters, inputs.comparison
        settings = {
            "method": parameters.method,
            "model": None if parameters.model is None else os.fspath(parameters.model),
            "threshold": parse_threshold(parameters.threshold),
            **parameters.to_dict("min_area", "clean", "align", "normalise", "vector_format"),
            "out_crs": format_crs(inputs.export.out_crs),
            "model_sha256": comparison.model_fingerprint,
        }
        if comparison.model_fingerprint:
            settings |= parameters.to_dict("device", "tile_size")
        polygon_files = list_polygon_files(
            outputs.LAYER_NAME,
            parameters.vector_format,
            has_zones=inputs.zones is not None,
            has_outlines=inputs.outlines is not None,
        )
        return JobManifest(
            inputs={
                **comparison.inputs,
                "outlines": inputs.outlines.input if inputs.outlines else None,
                "zones": parameters.zones,
                "truth": inputs.truth,
            },
            settings=settings,
            output_files=[outputs.MAP_FILE, *comparison.output_files, *polygon_files],
        )

    def compute_products(self, context: JobContext, inputs: ChangeInputs) -> ChangeProducts:
        result = inputs.comparison.compare_inputs(context)
        mask, accuracy = result.mask, None
        code_areas = compute_code_areas(context, mask, polygonised_codes=[1])
        compared_area, scene_area = float(code_areas[:NODATA_CODE].sum()), float(code_areas.sum())
        if not compared_area:
            before, after = (inputs.comparison.inputs[role] for role in ("before", "after"))
            raise create_no_data_error(get_input_name(before), get_input_name(after))
        layer = _write_polygons(context, inputs, result)
        if inputs.outlines is not None or not result.is_mask_final:
            mask = rasterise_change(context, layer.store, mask)
        if inputs.truth is not None:
            predicted = mask.as_source(nodata=NODATA_CODE)
            accuracy = compute_classification_metrics(context, predicted, inputs.truth)
        summary = result.summarise_layer(context, layer)
        return ChangeProducts(result, mask, layer, summary, compared_area, scene_area, accuracy)

    def write_outputs(
        self, context: JobContext, inputs: ChangeInputs, products: ChangeProducts
    ) -> JobSummary:
        outputs.write_rasters(context, products)
        layer, map_source = products.layer, products.mask.as_source(nodata=NODATA_CODE)
        polygons = ScenePolygons(layer, map_source, inputs.truth)
        return JobSummary(outputs.build_summary_metrics(products), layer.zonal_table, polygons)

    def build_report(
        self,
        context: JobContext,
        inputs: ChangeInputs,
        products: ChangeProducts,
        summary: JobSummary,
    ) -> ReportPage:
        return report.build_page(context, products)


def _write_polygons(
    context: JobContext, inputs: ChangeInputs, result: ComparisonResult
) -> PolygonLayer:
    """Stage the detected polygons, or else the user's outlines, with their tables."""
    colours = {label: entry.colour for label, entry in result.legend.items()}
    export = replace(inputs.export, schema=replace(inputs.export.schema, category_colours=colours))
    batches: Iterable[Features]
    if inputs.outlines is None:
        correction, batches = None, result.generate_polygons(context)
    else:
        correction = measure_outlines(context, inputs.outlines, result.mask)
        batches = [normalise_types(correction.features, colours)]
    batches = map(partial(result.add_derived_fields, context), batches)
    return write_polygon_layer(context, export, batches, result.mask, inputs.zones, correction)
