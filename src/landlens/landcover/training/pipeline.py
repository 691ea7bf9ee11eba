"""Training a land-cover model: sample, cross-validate, fit and save."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.labels.class_labels import ClassLabels
from landlens.landcover.gap_filling import GapFiller
from landlens.landcover.inputs import ClassificationScene
from landlens.landcover.legend import ClassLegend, get_class_name
from landlens.landcover.methods.base import FittedClassifier, LandCoverMethod
from landlens.landcover.methods.pixel_features import read_pixel_features
from landlens.landcover.methods.registry import METHODS
from landlens.landcover.model_compatibility import collect_training_statistics
from landlens.landcover.parameters import LandCoverParameters
from landlens.landcover.pixel_sampler import PixelSamples, sample_labelled_pixels
from landlens.landcover.reliability.applicability import ApplicabilityModel
from landlens.landcover.reliability.calibration import fit_confidence_exponent
from landlens.landcover.reliability.input_importance import (
    InputImportance,
    measure_input_importance,
)
from landlens.landcover.training.cross_validation import (
    ValidationResult,
    score_held_out_pixels,
    select_buffer,
)
from landlens.landcover.training.spatial_folds import generate_folds, label_regions
from landlens.models.card import ModelCard
from landlens.models.card_details import LandCoverDetails
from landlens.models.model import Model
from landlens.models.onnx_file import save_model
from landlens.report.charts import LineChart
from landlens.report.formatting import format_count
from landlens.workflow.job_context import JobContext

MODEL_FILE = "model.onnx"


@dataclass(frozen=True)
class TrainingRecord:
    """The training statistics for the summary and the report. Counts are per class."""

    # With the bands that the model uses, and its gap filler.
    scene: ClassificationScene
    validation: ValidationResult | None
    pixel_counts: Array
    region_counts: Array
    charts: Sequence[LineChart]
    importances: list[InputImportance]
    warnings: list[str]


def train_model(
    context: JobContext,
    scene: ClassificationScene,
    labels: ClassLabels,
    class_names: Mapping[int, str],
    parameters: LandCoverParameters,
) -> tuple[Model, TrainingRecord]:
    """Cross-validate if requested, then fit on all samples and stage the model as MODEL_FILE."""
    names = {**labels.names, **class_names}
    scene, samples, has_gaps = _sample_and_fit_gap_filler(context, scene, labels)
    legend = ClassLegend.from_codes(samples.codes, names, labels.source.metadata.palette)
    method = METHODS[parameters.method](context, scene, samples, parameters)
    if scene.height and not method.features.has_height.any():
        raise InputError(
            f"{scene.height.name} has no height at any labelled pixel. "
            "Check that it covers the labels, or omit `height`."
        )
    region_indices, schedule = label_regions(samples), method.fold_schedule
    folds = list(
        generate_folds(samples, region_indices, schedule.fold_count, select_buffer(method))
    )
    held_out = exponent = validation = None
    if folds and (parameters.validate or method.requires_folds):
        held_out = method.predict_held_out(folds[: schedule.evaluated_count])
        expected = samples.class_indices[held_out.sample_indices]
        exponent = fit_confidence_exponent(held_out.calibration_probabilities, expected)
    if parameters.uses_cross_validation:
        validation = score_held_out_pixels(method, held_out, legend, exponent, has_gaps)
    fitted = method.fit(np.ones(len(samples), bool), samples.class_indices, "Model")

    training_data = method.features, samples.class_indices
    details = replace(
        collect_training_statistics(scene, *training_data),
        applicability=ApplicabilityModel.fit(method.projection, *training_data, folds).as_dict(),
        confidence_exponent=exponent,
    )
    importances = []
    if folds and parameters.validate:
        importances = measure_input_importance(scene.spectra, *training_data, folds)
    card = _build_model_card(method, fitted, legend, labels, details)
    if validation and validation.metrics:
        card = replace(card, scores=validation.key_scores, scored_on=validation.description)
    path = context.get_staged_path(MODEL_FILE)
    save_model(fitted.export_graph(), card, path)
    model = Model.open(path, "landcover", parameters.device if method.uses_device else "cpu")

    warnings = list(labels.warnings)
    absent_codes = {*labels.codes, *labels.names} - {
        *(labels.unlabelled_codes or ()),
        *legend.codes,
    }
    if absent_codes:
        absent_names = ", ".join(get_class_name(code, names) for code in sorted(absent_codes))
        warnings.append(f"Classes without a valid labelled pixel were not mapped: {absent_names}.")
    region_counts = np.array(
        [region_indices[samples.class_indices == index].max() + 1 for index in range(len(legend))]
    )
    record = TrainingRecord(
        scene, validation, samples.class_counts, region_counts, fitted.charts, importances, warnings
    )
    return model, record


def _sample_and_fit_gap_filler(
    context: JobContext, scene: ClassificationScene, labels: ClassLabels
) -> tuple[ClassificationScene, PixelSamples, Array]:
    """Return a scene that fills gaps, the samples, and whether each sample lacks any band."""
    samples = sample_labelled_pixels(context, scene, labels)
    if scene.spectra is None:
        return scene, samples, np.zeros(len(samples), bool)
    spectra = read_pixel_features(context, scene, samples, ()).spectra
    # A band that is missing at nearly all labels can be neither learned nor filled.
    reduced_scene = scene.drop_incomplete_bands(np.isfinite(spectra).sum(axis=0))
    if reduced_scene is not scene:
        return _sample_and_fit_gap_filler(context, reduced_scene, labels)
    has_gaps = np.asarray(np.isnan(spectra).any(axis=1))
    return replace(scene, gap_filler=GapFiller.fit(spectra)), samples, has_gaps


def _build_model_card(
    method: LandCoverMethod,
    fitted: FittedClassifier,
    legend: ClassLegend,
    labels: ClassLabels,
    details: LandCoverDetails,
) -> ModelCard:
    scene, samples = method.scene, method.samples
    bands = scene.spectra.bands if scene.spectra else ()
    return ModelCard(
        task="landcover",
        architecture=method.parameters.method,
        architecture_version=fitted.version,
        architecture_options=fitted.architecture_options,
        description=fitted.description,
        bands=[band.name or f"band {number}" for number, band in enumerate(bands, 1)],
        pixel_size_m=compute_mean_pixel_size_m(scene.grid),
        classes=dict(zip(map(str, legend.codes), legend.names, strict=True)),
        training_data=f"{format_count(len(samples), 'pixel')} of "
        f"{scene.primary_source.short_name}, labelled by {labels.source.short_name}",
        details=replace(details, colours=[list(colour) for colour in legend.colours]).as_dict(),
    )
