"""The final values of a date, and the source, age and expected error of each pixel."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from landlens.array_types import Array
from landlens.fusion.calibration.holdouts import Calibration
from landlens.fusion.calibration.interpolation_terms import StepInterpolator
from landlens.fusion.inputs.image_pairs import WindowFunction
from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.reference_selection import PredictionStep
from landlens.geometry.grid import Window

QUALITY_BAND_NAMES = ("source", "days_to_observation", "expected_error")

# Keeps 7 significant bits of a float32. Further digits of an expected error are noise, and slow to
# compress.
_ROUNDING_INCREMENT, _ROUNDING_MASK = np.uint32(0x00010000), np.uint32(0xFFFE0000)


class PixelSource(IntEnum):
    """The codes of the first quality band."""

    OBSERVED = 1
    # Predicted with a coarse observation of that date.
    FUSED = 2
    # Predicted from fine and coarse observations of other dates.
    INTERPOLATED = 3
    # Predicted because the fine pixel of that date was screened as cloud or shadow.
    REPLACED = 4


_OBSERVED_QUALITY = np.array([PixelSource.OBSERVED, 0, 0], np.float32)[:, None, None]


@dataclass(frozen=True, eq=False)
class StepEstimator:
    """Copies the observed pixels of a step, and predicts the rest."""

    step: PredictionStep
    calibration: Calibration
    # None if the step has no references.
    predictor: tuple[WindowFunction, StepInterpolator] | None

    @classmethod
    def from_step(
        cls, step: PredictionStep, method: FusionMethod, calibration: Calibration
    ) -> StepEstimator:
        if not step.pairs:
            return cls(step, calibration, None)
        interpolator = StepInterpolator.from_step(
            step, calibration.reference_count, calibration.offsets
        )
        return cls(step, calibration, (method.build_predictor(step), interpolator))

    def estimate(self, window: Window) -> tuple[Array, Array]:
        """Return the values and the quality bands of `window`, both with NaN as nodata."""
        image = self.step.observed_image
        if image is None:
            return self._predict(window)
        observed = image.read(window)
        is_observed = np.isfinite(observed[0])
        if self.predictor and not is_observed.all():
            values, quality = self._predict(window)
            np.copyto(values, observed, where=is_observed)
            if mask := image.cached_image.outlier_mask:
                quality[0, mask.read(window) & np.isfinite(values[0])] = PixelSource.REPLACED
        else:
            values = observed
            quality = np.full((len(QUALITY_BAND_NAMES), *window.shape), np.nan, np.float32)
        np.copyto(quality, _OBSERVED_QUALITY, where=is_observed)
        return values, quality

    def _predict(self, window: Window) -> tuple[Array, Array]:
        assert self.predictor is not None
        (predict, interpolator), calibration = self.predictor, self.calibration
        values, terms = predict(window), interpolator.read_terms(window)
        if calibration.blend_weights:
            values = calibration.blend_weights.blend(interpolator, terms, values, window)
        error = calibration.error_model.compute_expected_error(interpolator, terms, values)
        quality = np.empty((len(QUALITY_BAND_NAMES), *window.shape), np.float32)
        quality[0] = PixelSource.INTERPOLATED
        quality[0, self.step.target.read_observed_mask(window)] = PixelSource.FUSED
        quality[1] = terms.interpolation.nearest_days
        quality[2] = ((error.view(np.uint32) + _ROUNDING_INCREMENT) & _ROUNDING_MASK).view(
            np.float32
        )
        np.copyto(quality, np.nan, where=np.isnan(values[0]))
        return values, quality
