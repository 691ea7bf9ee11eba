"""The default method, `auto`: fitting the ensemble, and selecting its spatial scales."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from landlens.array_types import Array
from landlens.landcover.inputs import InputWindow
from landlens.landcover.methods.base import (
    FittedClassifier,
    FoldSchedule,
    HeldOutPrediction,
    LandCoverMethod,
)
from landlens.landcover.methods.bilateral_filter import EDGE_FILTER_RADIUS, FIELD_FILTER_RADIUS
from landlens.landcover.methods.component_projection import ComponentProjection
from landlens.landcover.methods.context_features import (
    compute_context_features,
    count_context_features,
)
from landlens.landcover.methods.ensemble_classifier import (
    EnsembleClassifier,
    EnsembleSetting,
    list_context_radii,
    list_tree_weights,
)
from landlens.landcover.methods.ensemble_estimator import (
    fit_context_forest,
    fit_ensemble,
    fit_filter_guide,
)
from landlens.landcover.methods.ensemble_export import export_ensemble
from landlens.landcover.methods.model_arrays import decode_arrays, encode_arrays
from landlens.landcover.methods.pixel_features import PixelFeatures
from landlens.landcover.pixel_sampler import evaluate_at_positions
from landlens.landcover.reliability.calibration import compute_calibrated_losses
from landlens.landcover.training.spatial_folds import SpatialFold
from landlens.models.card import ModelCard
from landlens.models.model import Model

_ARCHITECTURE_VERSION = 2
_PIXEL_TREE_COUNT = 32
_TREES_PER_UNIT_WEIGHT = 96
_TEXTURE_RADII = (1, 3)
# Without spectra, classification depends on texture alone.
_HEIGHT_ONLY_TEXTURE_RADII = (1, 3, 7)
# Each setting with the factor by which its held-out loss is multiplied. A wider window must win
# by more, because labels seldom cover the edges and the small objects that it harms. The
# discriminants, which use no spectral context, always have a third of the total weight.
_LOSS_FACTORS = {
    EnsembleSetting(): 1.0,
    EnsembleSetting(1 / 2, 1 / 3, 4): 1.04,
    EnsembleSetting(0, 2 / 3, 4): 1.1,
    EnsembleSetting(has_large_fields=True): 1.1,
    EnsembleSetting(1 / 2, 1 / 3, 8, has_large_fields=True): 1.1,
}
# Added to every loss, so that the factors decide between nearly perfect scores.
_LOSS_OFFSET = 0.02


class EnsembleMethod(LandCoverMethod):
    """Fits the ensemble of `ensemble_estimator`, with the setting that validates best."""

    fold_schedule = FoldSchedule(5, 5)
    uses_device = False
    requires_folds = True
    # What `fit` includes in its graph: all candidates for the folds, then the selected one.
    _settings: tuple[EnsembleSetting, ...] = (EnsembleSetting(),)

    @property
    def texture_radii(self) -> tuple[int, ...]:
        if self.scene.height is None:
            return ()
        return _TEXTURE_RADII if self.scene.spectra else _HEIGHT_ONLY_TEXTURE_RADII

    @property
    def default_buffer(self) -> int:
        filter_radius = EDGE_FILTER_RADIUS if self.parameters.smooth else 0
        return max(self.texture_radii, default=0) + filter_radius

    def predict_held_out(self, folds: Sequence[SpatialFold]) -> HeldOutPrediction:
        """Select the setting for `fit`. Each fold is predicted with the other folds' selection."""
        self._settings = candidates = tuple(
            setting
            for setting in _LOSS_FACTORS
            if (self.parameters.spectral_context or not setting.context_radius)
            and (self.parameters.smooth or not setting.has_large_fields)
        )
        held_out = super().predict_held_out(folds)
        probabilities = held_out.probabilities.reshape(-1, len(candidates), len(self.samples.codes))
        class_indices = self.samples.class_indices[held_out.sample_indices]
        losses = np.column_stack(
            [compute_calibrated_losses(p, class_indices) for p in probabilities.swapaxes(0, 1)]
        )
        losses = (losses + _LOSS_OFFSET) * [_LOSS_FACTORS[setting] for setting in candidates]
        best_index = _select_candidate(losses)
        self._settings = (candidates[best_index],)
        selections = [
            _select_candidate(losses[held_out.fold_indices != fold_index])
            for fold_index in range(len(folds))
        ]
        selected_indices = np.array(selections)[held_out.fold_indices]
        return held_out._replace(
            probabilities=probabilities[np.arange(len(losses)), selected_indices],
            calibration_probabilities=probabilities[:, best_index],
        )

    def fit(self, sample_mask: Array, class_indices: Array, name: str) -> FittedClassifier:
        settings, seed, workers = self._settings, self.parameters.seed, self.context.workers
        features = PixelFeatures(*(column[sample_mask] for column in self.features))
        forests = []
        for radius in list_context_radii(settings):
            feature_count = count_context_features(self.projection.plane_count, radius)
            table = self._context_features[sample_mask, :feature_count]
            tree_count = max(
                round(setting.context_weight * _TREES_PER_UNIT_WEIGHT * _get_tree_factor(setting))
                for setting in settings
                if setting.context_radius == radius
            )
            forests.append(fit_context_forest(table, class_indices, tree_count, seed, workers))
        guide = None
        if any(setting.has_large_fields for setting in settings):
            guide = fit_filter_guide(features, class_indices, len(self.projection.height_mean))
        tree_count = round(_PIXEL_TREE_COUNT * max(map(_get_tree_factor, settings)))
        ensemble = fit_ensemble(features, class_indices, tree_count, seed, workers)
        graph = export_ensemble(ensemble, list_tree_weights(settings), guide, forests)
        model = Model.from_graph(graph, ModelCard(task="landcover", architecture="auto"), name)
        row_counts = [item.type.tensor_type.shape.dim[0].dim_value for item in graph.graph.input]
        classifier = EnsembleClassifier(
            model.run,
            int(class_indices.max()) + 1,
            self.texture_radii,
            self.parameters.smooth,
            settings,
            tuple(row_counts),
            self.projection if forests else None,
            len(guide.bias) if guide else 0,
        )
        options = {
            "radii": self.texture_radii,
            "rows": row_counts,
            "guide_rows": classifier.guide_count,
            **settings[0]._asdict(),
        }
        if forests:
            options["projection"] = encode_arrays(self.projection)
        description = _describe_setting(settings[0])
        return FittedClassifier(
            classifier, lambda: graph, description, options, version=_ARCHITECTURE_VERSION
        )

    @staticmethod
    def load_classifier(model: Model, smooth: bool) -> EnsembleClassifier | None:
        options = model.card.architecture_options
        if model.card.architecture_version > _ARCHITECTURE_VERSION or "radii" not in options:
            return None
        # Version 1 stores only the radii, and has the default setting.
        setting = EnsembleSetting(
            **{k: options[k] for k in EnsembleSetting._fields if k in options}
        )
        classifier = EnsembleClassifier(
            model.run,
            len(model.card.classes),
            tuple(options["radii"]),
            smooth,
            (setting,),
            guide_count=options.get("guide_rows", 0),
        )
        if not setting.context_radius:
            return classifier
        projection = ComponentProjection(**decode_arrays(options["projection"]))
        return replace(classifier, input_row_counts=tuple(options["rows"]), projection=projection)

    @cached_property
    def _context_features(self) -> Array:
        """The (samples, features) inputs of the context forest with the largest radius."""
        radius = max(list_context_radii(list(_LOSS_FACTORS)))
        return evaluate_at_positions(
            self.context,
            "Reading context",
            self.scene,
            self.samples.positions,
            [partial(_extract_context_features, self.projection, radius)],
            halo=radius,
        )[0]


def _get_tree_factor(setting: EnsembleSetting) -> float:
    """Return the relative tree count. The field filter averages the noise of fewer trees."""
    return 0.5 if setting.has_large_fields else 1


def _select_candidate(losses: Array) -> int:
    """Return the index of the best column of (samples, candidates), or 0 if there are no rows."""
    return int(losses.sum(axis=0).argmin())


def _extract_context_features(
    projection: ComponentProjection, radius: int, pixels: InputWindow, indices: tuple[Array, Array]
) -> list[Array]:
    features = compute_context_features(projection.project_window(pixels), pixels.valid, radius)
    return [features[:, *indices].T]


def _describe_setting(setting: EnsembleSetting) -> str:
    trees = ", and extremely randomised trees," if setting.tree_weight else ""
    text = (
        f"A linear discriminant for each pair of classes{trees} on brightness-normalised spectra "
        "and height texture."
    )
    if setting.context_radius:
        text += (
            f" Trees on the context within {setting.context_radius} pixels have "
            f"{100 * setting.context_weight:.0f} % of the weight."
        )
    if setting.has_large_fields:
        text += f" Probabilities are smoothed within fields, up to {FIELD_FILTER_RADIUS} pixels."
    return text
