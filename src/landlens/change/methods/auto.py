"""The `auto` method, which selects its evidence by the input."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection
from landlens.change.methods.cluster_mahalanobis import ClusterMahalanobisScorer
from landlens.change.methods.spectral_indices import is_colour_image
from landlens.change.methods.unsupervised import Scorer, UnsupervisedMethod
from landlens.change.parameters import ChangeParameters
from landlens.change.radiometry.background_sample import BackgroundSample
from landlens.change.radiometry.correction import RadiometricCorrection
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.source import Source
from landlens.workflow.job_context import JobContext

if TYPE_CHECKING:
    from landlens.change.methods.high_resolution import HighResolutionEvidence

# 1 m, with a tolerance for the scale factor of a projection.
_MAX_BUILDING_PIXEL_SIZE_M = 1.02
_NOT_COMPARED_DESCRIPTION = "Not compared: this requires colour imagery of 1 m or finer"
_NO_SCALE_WARNING = (
    "Buildings were not compared, because the images have no scale. Only spectral differences "
    "were mapped, which miss most new houses. For imagery of 1 m or finer, set `pixel_size`."
)
_NO_COLOUR_WARNING = (
    "Buildings were not compared, because no bands are identified as red, green and blue. Only "
    "spectral differences were mapped, which miss most new houses. If the images have colour, "
    "select those three bands with `bands`."
)


class AutoMethod(UnsupervisedMethod):
    """Spectral change, and on colour imagery of 1 m or finer also buildings and texture."""

    description = "Mahalanobis distance of each pixel's difference, per spectral cluster"
    uses_absolute_evidence = True
    # Components just above the threshold are mostly the tail of the no-change distribution.
    min_mean_score_factor = 1.2

    def __init__(self, parameters: ChangeParameters, pair: ImagePair) -> None:
        super().__init__(parameters, pair)
        self.high_resolution: HighResolutionEvidence | None = None
        if _has_fine_pixels(pair) and is_colour_image(pair.before):
            # Imported here, because satellite imagery needs no inference runtime.
            from landlens.change.methods import high_resolution

            self.high_resolution = high_resolution.HighResolutionEvidence.open(parameters)
            self.model_fingerprint = self.high_resolution.fingerprint

    def score_change(self, context: JobContext, pair: ImagePair) -> ChangeDetection:
        detection = super().score_change(context, pair)
        if self.high_resolution:
            return self.high_resolution.refine_detection(context, pair, detection)
        warnings = list(detection.warnings)
        if _has_fine_pixels(pair):
            warnings.append(_NO_COLOUR_WARNING)
        elif not pair.grid.has_scale:
            warnings.append(_NO_SCALE_WARNING)
        properties = {**detection.properties, "Buildings": _NOT_COMPARED_DESCRIPTION}
        return replace(detection, warnings=warnings, properties=properties)

    def fit_scorer(
        self, pair: ImagePair, sample: BackgroundSample, correction: RadiometricCorrection
    ) -> Scorer:
        levels = _get_saturation_level(pair.before), _get_saturation_level(pair.after)
        normalisation = correction.normalisation
        if correction.is_bounded:
            return ClusterMahalanobisScorer.create_prior(normalisation, levels)
        return ClusterMahalanobisScorer.fit(sample.before, sample.after, normalisation, levels)


def _has_fine_pixels(pair: ImagePair) -> bool:
    sizes = [compute_mean_pixel_size_m(source.grid) for source in (pair.before, pair.after)]
    return all(size is not None and size <= _MAX_BUILDING_PIXEL_SIZE_M for size in sizes)


def _get_saturation_level(source: Source) -> float:
    """Return 255 for 8-bit imagery, whose highlights clip, and otherwise infinity."""
    return 255 if source.dtype == np.uint8 and not source.is_scaled else np.inf
