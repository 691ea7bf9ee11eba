"""The building measurement job and its entry point, `measure_buildings`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Unpack, cast

from landlens.buildings import outputs, report
from landlens.buildings.area_uncertainty import get_range_field_names
from landlens.buildings.attributes import (
    add_height_attributes,
    compute_attributes,
    compute_corrected_attributes,
    reject_ground_level,
)
from landlens.buildings.building_mask import create_building_mask, locate_nodata
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.extraction.preprocessing import read_rgb_image, select_model_grid
from landlens.buildings.extraction.segmentation import SegmentationResult
from landlens.buildings.flight_input import FlightInput, FlightMosaicResult, is_flight
from landlens.buildings.inputs import (
    BuildingInputs,
    open_auxiliary_inputs,
    validate_auxiliary_inputs,
)
from landlens.buildings.outputs import BuildingProducts, BuildingResult, BuildingTotals
from landlens.buildings.parameters import BUNDLED_MODEL, BuildingParameters
from landlens.buildings.roof_height import SurfaceModel
from landlens.errors import InputError
from landlens.evaluation.object_metrics import ObjectMetrics
from landlens.geometry.crs import CRSLike, format_crs, parse_crs
from landlens.geometry.features import Features
from landlens.geometry.grid import Grid
from landlens.io.input_types import (
    AreaInput,
    DateRange,
    PathLike,
    RasterInput,
    TransformLike,
    VectorInput,
    is_vector_object,
)
from landlens.io.inspection import get_input_name
from landlens.io.reader import open_source
from landlens.io.source import BandSelection
from landlens.models.model import Model
from landlens.parameters import READ_OPTION_NAMES, HeightUnit, RunOptions, VectorFormat
from landlens.report.page import ReportPage
from landlens.workflow.job import BatchSpecification, Job, JobManifest, JobSummary, ScenePolygons
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job
from landlens.workflow.polygons.correction import Correction, measure_outlines
from landlens.workflow.polygons.export import list_polygon_files
from landlens.workflow.polygons.layer import write_polygon_layer


def measure_buildings(
    image: RasterInput,
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    outlines: VectorInput | None = None,
    height: RasterInput | None = None,
    height_unit: HeightUnit | None = None,
    zones: VectorInput | None = None,
    encoding: str | None = None,
    truth: RasterInput | VectorInput | None = None,
    threshold: float | None = None,
    min_area: float | None = None,
    min_confidence: float | None = None,
    square: bool = True,
    dehaze: bool | None = None,
    enhance: bool | None = None,
    correlation: bool = True,
    views: int | None = None,
    bands: BandSelection | None = None,
    area: AreaInput | None = None,
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    gcp: VectorInput | None = None,
    geo: VectorInput | None = None,
    vector_format: VectorFormat = "gpkg",
    out_crs: CRSLike | None = None,
    device: str = "cpu",
    **options: Unpack[RunOptions],
) -> BuildingResult:
    """Extract building polygons and measure their ground areas.

    Parameters
    ----------
    image : path, DataArray, Dataset, rasterio dataset or array
        A colour orthophoto. A directory of orthophotos is a batch. A directory of camera photos,
        or a video, is one flight, which is mosaicked first.
    out : path, optional
        Output directory. By default, a temporary one that is deleted when Python exits.
    model : str or path, optional
        Name of a bundled model, or a model file. By default, "buildings".
        "buildings-fast" is faster and less accurate.
    outlines : path, GeoDataFrame or geometry, optional
        Corrected polygons in any CRS, which are measured in place of the model's. Their ids and
        columns are preserved. For a batch, also a directory of files, or of the previous outputs.
    height : path, DataArray or array, optional
        Surface model, which adds each building's height and sloped roof area, and rejects
        detections that are level with the ground.
    height_unit : str, optional
        Unit of `height`, such as "ft", if the file declares none.
    zones : path, GeoDataFrame or geometry, optional
        Polygons for which zones.csv and zones.gpkg list the building count, area and coverage.
        Each building receives the attributes of its zone.
    encoding : str, optional
        Text encoding of a `zones` or `outlines` Shapefile that declares none.
    truth : path, DataArray, array, GeoDataFrame or geometry, optional
        Ground truth buildings, as a mask or polygons, for accuracy metrics.
    threshold : float, optional
        Probability in (0, 1) above which a pixel is roof. By default, from the model's card.
    min_area : float, optional
        Minimum building area in square metres, or in pixels if the image has no scale. By
        default 4 square metres.
    min_confidence : float, optional
        Minimum mean roof probability of a building, in [0, 1]. By default 0.55, or 0 for a
        parallel-cnn model.
    square : bool, default True
        Whether to fit straight walls and right angles.
    dehaze : bool, optional
        Whether to remove haze, if it is detected. By default, from the model's card: the bundled
        models do not need it.
    enhance : bool, optional
        Whether to apply colour equalisation. By default, from the model's card.
    correlation : bool, default True
        Whether to apply the model's correlation test, if it has one.
    views : int, optional
        Number of rotated and mirrored views to average, from 1 to 8. By default, from the
        model's card: 1 for the bundled models.
    bands : str or sequence, optional
        Names or 1-based numbers of the red, green and blue bands.
    area : path, GeoDataFrame, geometry or (west, south, east, north), optional
        Area of interest, to which the output is cropped.
    pixel_size : float, optional
        Ground pixel size in metres, for an image without georeferencing.
    crs : str or CRS, optional
        CRS of an image that declares none.
    transform : Affine, optional
        Pixel-to-map transform of an image that has none, such as a NumPy array.
    nodata : float or "none", optional
        Nodata value of the images, which replaces the declared one and detection.
    dates : str or pair of dates, optional
        Period of the STAC items to select, as "FIRST..LAST".
    max_cloud : float, optional
        Maximum cloud cover of the STAC items to select, in percent.
    gcp, geo : path or GeoDataFrame, optional
        Ground control points and camera positions of a flight, as for `make_mosaic`.
    vector_format : {"gpkg", "geojson", "shp", "dxf", "kml"}, default "gpkg"
        Format of the polygon file.
    out_crs : str or CRS, optional
        CRS of the vector files. By default that of the image, but longitude and latitude for
        GeoJSON, and the UTM zone for a DXF if the image's units are not ground metres.
    device : str, default "cpu"
        Device on which the model runs. A GPU, such as "cuda", requires PyTorch.
    **options
        Execution options: `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    BuildingResult
        The summary, and readers for buildings.tif, buildings.csv and the polygons.

    Raises
    ------
    InputError
        If a parameter is invalid, an input cannot be read, or the pixels are too coarse.
    OutputError
        If `out` cannot be written, or contains a result and `overwrite` is not set.

    Examples
    --------
    >>> result = measure_buildings("ortho.tif", height="dsm.tif")
    >>> buildings = result.read_geodataframe()
    """
    return run_job(BuildingJob(BuildingParameters.from_arguments(locals())), out, **options)


class BuildingJob(Job[BuildingParameters, BuildingInputs, BuildingProducts, BuildingResult]):
    """Extract and measure the buildings of one orthophoto or flight."""

    name = "measure"
    result_type = BuildingResult

    def __init__(self, parameters: BuildingParameters, *, is_batch_scene: bool = False) -> None:
        super().__init__(parameters, is_batch_scene=is_batch_scene)
        # Validated here, so that a batch fails once instead of in every scene.
        model = Model.open(parameters.model or BUNDLED_MODEL, "buildings", parameters.device)
        self.extractor = BuildingExtractor(model, parameters.extraction_options)
        self.out_crs = None if parameters.out_crs is None else parse_crs(parameters.out_crs)
        self.is_flight = is_flight(parameters.image, parameters.gcp, parameters.geo)
        if not self.is_flight and (parameters.gcp is not None or parameters.geo is not None):
            raise InputError(
                "`gcp` and `geo` apply only to a flight, but `image` is not a video or a "
                "directory of camera photos."
            )

    def get_batch_specification(self) -> BatchSpecification | None:
        if self.is_flight:
            return None
        return BatchSpecification(
            report.TITLE,
            image_parameters=("image",),
            auxiliary_parameters=("height", "truth", "outlines"),
            totals={
                "building_area_m2": "Building area",
                "building_area_px": "Building area of scenes with no scale",
                "building_count": "Buildings",
                "roof_area_m2": "Sloped roof area",
            },
            count_key="building_count",
            area_prefix="building",
        )

    def open_inputs(self) -> BuildingInputs:
        parameters = self.parameters
        if self.is_flight:
            validate_auxiliary_inputs(parameters)
            path = cast("PathLike", parameters.image)
            return FlightInput.open(path, parameters.gcp, parameters.geo)
        options = parameters.to_dict("bands", "crs", "transform", "pixel_size", *READ_OPTION_NAMES)
        image = open_source(parameters.image, **options)
        return open_auxiliary_inputs(
            parameters, image, out_crs=self.out_crs, allow_disjoint=self.is_batch_scene
        )

    def build_manifest(self, inputs: BuildingInputs) -> JobManifest:
        parameters, model = self.parameters, self.extractor.model
        settings = {
            "model": model.name,
            "model_sha256": model.fingerprint,
            "device": parameters.device,
            **self.extractor.options.to_dict(),
            "vector_format": parameters.vector_format,
            "out_crs": format_crs(self.out_crs),
        }
        output_files = list_polygon_files(
            outputs.LAYER_NAME,
            parameters.vector_format,
            has_zones=parameters.zones is not None,
            has_outlines=parameters.outlines is not None,
        )
        output_files.append(outputs.MAP_FILE)
        sources: dict[str, Any]
        if isinstance(inputs, FlightInput):
            sources = inputs.builder.flight.input_paths | parameters.to_dict(
                "outlines", "height", "zones", "truth"
            )
            settings |= {"area": parameters.area, "mosaic": inputs.builder.settings}
            if is_vector_object(parameters.area):  # not JSON, so it is fingerprinted as an input
                sources["area"], settings["area"] = parameters.area, get_input_name(parameters.area)
            output_files += inputs.builder.output_files
        else:
            sources = {
                "image": inputs.image,
                "outlines": inputs.outlines.input if inputs.outlines else None,
                "height": inputs.surface_model.source if inputs.surface_model else None,
                "zones": parameters.zones,
                "truth": inputs.truth,
            }
        return JobManifest(inputs=sources, settings=settings, output_files=output_files)

    def compute_products(self, context: JobContext, inputs: BuildingInputs) -> BuildingProducts:
        extractor, flight = self.extractor, None
        if isinstance(inputs, FlightInput):
            flight = inputs.build_mosaic(context)
            inputs = open_auxiliary_inputs(
                self.parameters,
                flight.ortho,
                flight.dsm,
                out_crs=self.out_crs,
                allow_disjoint=self.is_batch_scene,
            )
        image, grid = inputs.image, inputs.image.grid
        surface_model = inputs.surface_model and inputs.surface_model.estimate_terrain(context)
        model_grid, estimated_pixel_size = select_model_grid(image, extractor.model)
        batches: Iterable[Features]
        if inputs.outlines is None:
            segmentation = extractor.segment_roofs(context, image, model_grid, inputs.full_grid)
            rgb_image, haze, correction = segmentation.rgb_image, segmentation.haze, None
            nodata_codes = locate_nodata(context, rgb_image)
            batches = self._detect_buildings(context, segmentation, grid, surface_model, flight)
        else:
            rgb_image, haze = read_rgb_image(context, image, model_grid), None
            nodata_codes = locate_nodata(context, rgb_image)
            correction = measure_outlines(context, inputs.outlines, nodata_codes)
            batches = [
                _measure_corrected_buildings(context, correction, grid, surface_model, flight)
            ]
        layer = write_polygon_layer(
            context, inputs.export, batches, nodata_codes, inputs.zones, correction
        )
        totals, accuracy = BuildingTotals.from_layer(layer), None
        mask = create_building_mask(layer.store, image, rgb_image)
        if inputs.truth is not None:
            imagery, range_fields = rgb_image.as_source(nodata=0), get_range_field_names(grid)
            accuracy = ObjectMetrics.from_features(
                context, layer.store, mask, imagery, inputs.truth, range_fields
            )
        return BuildingProducts(
            image=image,
            extractor=extractor,
            estimated_pixel_size=estimated_pixel_size,
            rgb_image=rgb_image,
            haze=haze,
            layer=layer,
            mask=mask,
            totals=totals,
            accuracy=accuracy,
            truth=inputs.truth,
            flight=flight and flight.record_missing_heights(totals.missing_height_count),
        )

    def write_outputs(
        self, context: JobContext, inputs: BuildingInputs, products: BuildingProducts
    ) -> JobSummary:
        outputs.write_mask(context, products.mask)
        polygons = ScenePolygons(products.layer, products.mask, products.truth, products.accuracy)
        metrics = outputs.build_summary_metrics(products)
        return JobSummary(metrics, products.layer.zonal_table, polygons)

    def build_report(
        self,
        context: JobContext,
        inputs: BuildingInputs,
        products: BuildingProducts,
        summary: JobSummary,
    ) -> ReportPage:
        return report.build_page(products)

    def _detect_buildings(
        self,
        context: JobContext,
        segmentation: SegmentationResult,
        grid: Grid,
        surface_model: SurfaceModel | None,
        flight: FlightMosaicResult | None,
    ) -> Iterator[Features]:
        """Yield batches of buildings and rejected candidates, with their fields."""
        extractor = self.extractor
        for batch in extractor.extract_polygons(context, segmentation, grid, include_rejected=True):
            buildings = compute_attributes(batch, grid, extractor.range_scale)
            if surface_model is not None:
                buildings = add_height_attributes(context, buildings, surface_model)
                buildings = reject_ground_level(buildings)
            yield flight.add_attributes(buildings) if flight else buildings


def _measure_corrected_buildings(
    context: JobContext,
    correction: Correction,
    grid: Grid,
    surface_model: SurfaceModel | None,
    flight: FlightMosaicResult | None,
) -> Features:
    """Return the user's polygons with their fields. None is rejected, whatever its height."""
    buildings = compute_corrected_attributes(correction, grid)
    if surface_model is not None:
        buildings = add_height_attributes(context, buildings, surface_model)
    if flight is None:
        return buildings
    # The stored area intervals include the flight's scale uncertainty already.
    return replace(
        buildings, fields={**flight.add_attributes(buildings).fields, **buildings.fields}
    )
