"""`classify`: open the inputs, train or load a model, and map the scene."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from landlens.engine.components.operations import compute_code_areas
from landlens.errors import InputError, require_extra
from landlens.geometry.crs import CRSLike
from landlens.io.input_types import (
    AreaInput,
    DateRange,
    PathLike,
    RasterInput,
    TransformLike,
    VectorInput,
)
from landlens.io.labels.class_labels import ClassLabels
from landlens.io.labels.class_table import read_class_table
from landlens.io.labels.reader import open_labels
from landlens.io.source import BandSelection, Source
from landlens.landcover.inputs import ClassificationScene, open_scene
from landlens.landcover.legend import ClassLegend, get_model_classes
from landlens.landcover.methods.registry import METHODS
from landlens.landcover.model_compatibility import check_height_range, select_model_inputs
from landlens.landcover.outputs import (
    APPLICABILITY_FILE,
    CLASSES_FILE,
    CONFIDENCE_FILE,
    LandCoverProducts,
    LandCoverResult,
    build_summary_metrics,
    build_zonal_table,
    write_rasters,
)
from landlens.landcover.parameters import InputSelection, LandCoverParameters, MethodName
from landlens.landcover.prediction import predict_class_map
from landlens.landcover.report import build_report_page
from landlens.landcover.scoring import score_class_map, validate_classes_comparable
from landlens.landcover.training.pipeline import MODEL_FILE, train_model
from landlens.models.model import Model
from landlens.parameters import RunOptions
from landlens.report.page import ReportPage
from landlens.workflow.job import Job, JobManifest, JobSummary
from landlens.workflow.job_context import JobContext
from landlens.workflow.job_runner import run_job
from landlens.workflow.zonal_statistics import ZONES_FILE, Zones, open_zones


def classify(
    spectral: RasterInput | None = None,
    out: PathLike | None = None,
    *,
    height: RasterInput | None = None,
    labels: RasterInput | VectorInput | None = None,
    model: PathLike | None = None,
    method: MethodName = "auto",
    class_field: str | None = None,
    class_names: PathLike | Mapping[int, str] | None = None,
    unlabelled: int | None = None,
    truth: RasterInput | VectorInput | None = None,
    validate: bool = True,
    buffer: int | None = None,
    smooth: bool = True,
    spectral_context: bool = True,
    inputs: InputSelection = "both",
    window: int = 7,
    components: int = 16,
    width: int = 8,
    spectral_attention: bool = True,
    spatial_attention: bool = True,
    multiscale_attention: bool = True,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    bands: BandSelection | None = None,
    area: AreaInput | None = None,
    mask: RasterInput | VectorInput | None = None,
    nodata: float | str | None = None,
    dates: DateRange | None = None,
    max_cloud: float | None = None,
    pixel_size: float | None = None,
    crs: CRSLike | None = None,
    transform: TransformLike | None = None,
    zones: VectorInput | None = None,
    encoding: str | None = None,
    **options: Unpack[RunOptions],
) -> LandCoverResult:
    """Train a classifier on `labels`, validate it and map the scene; or apply a saved `model`.

    Parameters
    ----------
    spectral : path, ndarray, DataArray, Dataset or rasterio dataset, optional
        The spectral image, which defines the grid of the map. The band axis of an ndarray may be
        last if `labels` or `height` is an ndarray, or if `model` is set. A directory, pattern or
        list of dated images, or an xarray object with several dates, is one stack.
    out : path, optional
        The output directory. By default, a temporary directory that is deleted when Python exits.
    height : path, ndarray, DataArray, Dataset or rasterio dataset, optional
        A height raster on any grid, or LAS or LAZ points. It may be the only input.
    labels : path, ndarray, DataArray, rasterio dataset or GeoDataFrame, optional
        The training labels: a raster of class codes, or polygons or points in any CRS.
    model : path, optional
        The model.onnx of an earlier run. Exactly one of `labels` and `model` is required.
    method : {"auto", "a3clnn"}, default "auto"
        The classifier to train. "a3clnn" requires the `[train]` extra.
    class_field : str, optional
        The attribute with each feature's class code or name. Required for vector labels.
    class_names : path or mapping of int to str, optional
        Class names by code, or a CSV file of them. They also assign codes to a text `class_field`.
    unlabelled : int, optional
        The code of unlabelled pixels or features. By default, 0 and 255 in a raster.
    truth : path, ndarray, DataArray, rasterio dataset or GeoDataFrame, optional
        Test labels, which replace cross-validation.
    validate : bool, default True
        Whether to cross-validate on held-out regions if there is no `truth`. "auto" still uses
        the folds to select its scales and to calibrate the confidence; "a3clnn" does not.
    buffer : int, optional
        The minimum distance between held-out and training pixels, in pixels. By default, the
        radius of the model's context, and at least 8.
    smooth : bool, default True
        Whether "auto" applies an edge-preserving filter to the class probabilities.
    spectral_context : bool, default True
        Whether "auto" may use the spectra around a pixel, if cross-validation favours them.
    inputs : {"both", "spectral", "height"}, default "both"
        The inputs to use.
    window : int, default 7
        The size of A3CLNN's input window, in pixels: an odd number from 5 to 31.
    components : int, default 16
        The number of spectral components for A3CLNN.
    width : int, default 8
        The number of channels in each branch of A3CLNN.
    spectral_attention, spatial_attention, multiscale_attention : bool, default True
        Whether A3CLNN includes its SeAB, SaAB and MSRAB blocks.
    steps : int, optional
        The number of training steps for A3CLNN. By default 600, unless `minutes` is set.
    minutes : float, optional
        The time limit for training A3CLNN.
    seed : int, default 0
        The random seed for training.
    device : str, default "cpu"
        The device for A3CLNN, such as "cuda".
    bands : str or sequence, optional
        The bands of `spectral` to use, or those of `height` if it is the only input.
    area : path, GeoDataFrame, geometry or (west, south, east, north), optional
        The area of interest. It limits both the training and the map.
    mask : path, ndarray, DataArray, rasterio dataset or GeoDataFrame, optional
        Polygons, or a raster that is non-zero at the pixels to map. It does not limit the training.
    nodata : float or "none", optional
        The nodata value of `spectral`, which replaces the declared one and detection.
    dates : str or pair of dates, optional
        The period of the STAC items to select, as "FIRST..LAST".
    max_cloud : float, optional
        The maximum cloud cover of the STAC items to select, in percent.
    pixel_size : float, optional
        The pixel size in metres of an image without georeferencing, or the cell size for LiDAR
        points without a spectral image.
    crs : str or CRS, optional
        The CRS of inputs that have none.
    transform : Affine, optional
        The geotransform of `spectral`, or of `height` if it is the only input, if it has none.
    zones : path, GeoDataFrame or geometry, optional
        Polygons for which zones.csv lists the area of each class.
    encoding : str, optional
        The text encoding of `class_names`, and of a Shapefile that does not declare one.
    **options
        `workers`, `scheduler`, `block_size`, `overwrite` and `quiet`.

    Returns
    -------
    LandCoverResult
        The accuracy, the class areas, and the paths of the rasters and of model.onnx.

    Raises
    ------
    InputError
        If a parameter is invalid, an input cannot be read, the labels cover fewer than two classes
        in the image, or the inputs differ from those that `model` was trained on.
    OutputError
        If the output directory cannot be written.
    """
    return run_job(LandCoverJob(LandCoverParameters.from_arguments(locals())), out, **options)


@dataclass(frozen=True)
class LandCoverInputs:
    """The opened inputs. Exactly one of `labels` and `model` is set."""

    scene: ClassificationScene
    labels: ClassLabels | None
    model: Model | None
    class_names: dict[int, str]
    truth: ClassLabels | None
    zones: Zones | None
    mask: Source | None


class LandCoverJob(Job[LandCoverParameters, LandCoverInputs, LandCoverProducts, LandCoverResult]):
    """The steps of `classify`."""

    name = "classify"
    result_type = LandCoverResult

    def open_inputs(self) -> LandCoverInputs:
        parameters, model = self.parameters, None
        if parameters.model is None:
            if parameters.method == "a3clnn":
                require_extra("train", "torch", '`method="a3clnn"`')
            scene = open_scene(parameters).drop_incomplete_bands()
        else:
            model = Model.open(parameters.model, "landcover", parameters.device)
            scene = select_model_inputs(model, open_scene(parameters, model.card))
        class_names = _read_class_names(parameters)
        image = replace(scene.primary_source, grid=scene.full_grid)
        open_class_labels = partial(
            ClassLabels.open,
            image=image,
            class_field=parameters.class_field,
            unlabelled=parameters.unlabelled,
            encoding=parameters.encoding,
        )
        labels = truth = None
        if parameters.labels is not None:
            labels = open_class_labels(parameters.labels, class_names=class_names)
        if parameters.truth is not None:
            truth = open_class_labels(parameters.truth)
            validate_classes_comparable(
                truth,
                [*_get_original_names(labels, model).values(), *class_names.values()],
                model_has_explicit_codes=labels is None or labels.has_explicit_codes,
            )
        zones = open_zones(parameters.zones, scene.grid, parameters.encoding)
        mask = None if parameters.mask is None else open_labels(parameters.mask, image)
        return LandCoverInputs(scene, labels, model, class_names, truth, zones, mask)

    def build_manifest(self, inputs: LandCoverInputs) -> JobManifest:
        output_files = [CLASSES_FILE, CONFIDENCE_FILE]
        if inputs.model is None or inputs.model.card.landcover_details.applicability:
            output_files.append(APPLICABILITY_FILE)
        if inputs.labels:
            output_files.append(MODEL_FILE)
        if inputs.zones is not None:
            output_files.append(ZONES_FILE)
        return JobManifest(
            inputs={
                "spectral": inputs.scene.spectra,
                "height": inputs.scene.height,
                "labels": inputs.labels.source if inputs.labels else None,
                "model": self.parameters.model,
                "truth": inputs.truth.source if inputs.truth else None,
                "mask": inputs.mask,
                "zones": self.parameters.zones,
            },
            settings=_build_settings(self.parameters, inputs),
            output_files=output_files,
        )

    def compute_products(self, context: JobContext, inputs: LandCoverInputs) -> LandCoverProducts:
        scene, class_names = inputs.scene.rasterise_lidar(context), inputs.class_names
        labels, truth = (
            opened and opened.resolve_unlabelled_codes(scene.grid, class_names, context.map_items)
            for opened in (inputs.labels, inputs.truth)
        )
        model, training, validation = inputs.model, None, None
        if model is None:
            assert labels is not None
            model, training = train_model(context, scene, labels, class_names, self.parameters)
            legend, validation = ClassLegend.from_model(model, {}), training.validation
            scene = training.scene
        else:
            legend = ClassLegend.from_model(model, class_names)
            scene = replace(scene, warnings=(*scene.warnings, *check_height_range(model, scene)))

        class_map = predict_class_map(context, scene, model, self.parameters.smooth, inputs.mask)
        if inputs.mask and not class_map.pixel_counts.classified:
            raise InputError(
                f"`mask` ({inputs.mask.name}) selects no valid pixel. It must be non-zero at the "
                "pixels to map."
            )
        if not class_map.pixel_counts.classified:
            raise InputError(
                f"{scene.primary_source.name} has no valid pixel. Check its nodata value."
            )
        if truth:
            original_names = _get_original_names(labels, model)
            validation = score_class_map(
                context, class_map.class_indices, legend, original_names, truth, labels, inputs.mask
            )
        areas = compute_code_areas(context, class_map.class_indices)[: len(legend)]
        applicable_areas = None
        if class_map.applicable_indices:
            applicable_areas = compute_code_areas(context, class_map.applicable_indices)
            applicable_areas = applicable_areas[: len(legend)]
        return LandCoverProducts(
            scene, model, legend, class_map, areas, applicable_areas, training, validation
        )

    def write_outputs(
        self, context: JobContext, inputs: LandCoverInputs, products: LandCoverProducts
    ) -> JobSummary:
        write_rasters(context, products)
        table = None if inputs.zones is None else build_zonal_table(context, inputs.zones, products)
        return JobSummary(metrics=build_summary_metrics(products), zonal_table=table)

    def build_report(
        self,
        context: JobContext,
        inputs: LandCoverInputs,
        products: LandCoverProducts,
        summary: JobSummary,
    ) -> ReportPage:
        return build_report_page(products, summary)


def _read_class_names(parameters: LandCoverParameters) -> dict[int, str]:
    class_names = parameters.class_names
    if class_names is None:
        return {}
    if isinstance(class_names, Mapping):
        return {int(code): str(name) for code, name in class_names.items()}
    return read_class_table(class_names, parameters.encoding)


def _get_original_names(labels: ClassLabels | None, model: Model | None) -> Mapping[int, str]:
    """Return the class names in the labels or the saved model, before `class_names` is applied."""
    if labels:
        return labels.names
    return get_model_classes(model) if model else {}


def _build_settings(parameters: LandCoverParameters, inputs: LandCoverInputs) -> dict[str, Any]:
    """Return the "settings" of summary.json: the parameters that affect the result."""
    if inputs.model:
        settings = {
            "method": inputs.model.card.architecture,
            "model_sha256": inputs.model.fingerprint,
            **parameters.to_dict("smooth", "device"),
        }
    else:
        settings = {
            **parameters.to_dict("method", "inputs", "smooth", "spectral_context"),
            "validate": parameters.uses_cross_validation,
            "calibrate": parameters.validate or METHODS[parameters.method].requires_folds,
            **parameters.to_dict("buffer", "seed"),
            "network": parameters.network_options,
            **parameters.to_dict("steps", "minutes", "device"),
        }
    return {
        **settings,
        "class_field": parameters.class_field,
        "class_names": inputs.class_names or None,
        "unlabelled": parameters.unlabelled,
    }
