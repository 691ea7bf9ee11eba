"""Scene-wide ridge regression of the coarse change on the features of the references."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.fusion.coarse_grid import (
    apply_gaussian_filter,
    apply_subpixel_shift,
    compute_gaussian_radius,
    crop_margin,
)
from landlens.fusion.inputs.image_pairs import PredictionPair
from landlens.fusion.methods.ridge.features import ReferenceStatistics
from landlens.fusion.methods.ridge.sensor_model import (
    HIGH_PASS_SIGMA,
    MAX_SHIFT,
    PSF_SIGMA_CANDIDATES,
    apply_high_pass_filter,
)
from landlens.geometry.grid import Window

# (penalty, cell count). The ridge penalty is relative to the variance that a feature adds to the
# fine pixels. It doubles at the given cell count, so that small scenes get simpler models.
_SAME_BAND_PENALTY = (0.01, 1_000)
_CROSS_BAND_PENALTY = (0.03, 10_000)
_MEMBERSHIP_PENALTY = (0.1, 10_000)
# Variance of the coarse change, relative to the reference's, at which `noise_decay` reaches 1.
_FULL_DECAY_VARIANCE_RATIO = 0.2

# Cells that the filters of the regression consume on each side of a window.
REGRESSION_MARGIN = compute_gaussian_radius(HIGH_PASS_SIGMA) + max(
    compute_gaussian_radius(PSF_SIGMA_CANDIDATES[-1]), MAX_SHIFT + 3
)


class WeightedReference(NamedTuple):
    """A reference and its weight in the base image to which the predicted change is added."""

    pair: PredictionPair
    statistics: ReferenceStatistics
    weight: np.float32


class RegressionData(NamedTuple):
    """Regression variables on a window of cells; NaN where a reference has no valid pixel."""

    # Features of all references, filtered with the coarse sensor's point spread.
    features: Array
    # Coarse minus simulated coarse for each reference and band.
    artefacts: Array
    # See `compute_slope_covariate`.
    slope_covariate: Array
    # The response variable.
    change: Array
    is_observed: Array
    # True where the coarse target has nodata too extensive to fill.
    is_target_nodata: Array


@dataclass(frozen=True, eq=False)
class ChangeRegression:
    """The fitted scene-wide model."""

    # With shapes (bands, features) and (bands, artefacts).
    feature_weights: Array
    artefact_weights: Array
    # High-pass variance of the slope covariate, with shape (bands, 1, 1).
    covariate_variance: Array
    # Fraction of the references' pixel noise that is removed at the target date, in [0, 1].
    noise_decay: float


def compute_slope_covariate(
    references: Sequence[WeightedReference], features: Sequence[Array]
) -> Array:
    """Return the covariate of the regional slope, from the features of each reference.

    It is the bands of a single reference, or the difference between the bands of two.
    """
    band_scales = [reference.pair.fine.standard_deviation for reference in references]
    bands = [reference_features[: len(band_scales[0])] for reference_features in features]
    if len(references) == 1:
        return bands[0]
    return bands[1] * (band_scales[1] / band_scales[0]) - bands[0]


def read_regression_data(
    references: Sequence[WeightedReference], cell_window: Window
) -> RegressionData:
    """Read the regression variables of `cell_window`, registered to the fine images."""
    band_scales = references[0].pair.fine.standard_deviation
    features, artefacts, changes, observed_masks = [], [], [], []
    for pair, statistics, weight in references:
        cells, sensor = pair.read_cells(cell_window), statistics.sensor_model
        cell_features = statistics.feature_cell_means.read(cell_window, np.nan)[:-1]
        features.append(apply_gaussian_filter(cell_features, sensor.psf_sigma))
        coarse = apply_subpixel_shift(cells.coarse - pair.reference.bias, *sensor.shift)
        simulated_coarse = features[-1][: len(band_scales)]
        artefacts.append(pair.fine.standardise(coarse) / sensor.gain - simulated_coarse)
        change = apply_subpixel_shift(cells.change, *sensor.shift)
        changes.append(change * (weight / (band_scales * sensor.gain)))
        observed_masks.append(cells.is_observed)
    all_artefacts, total_change = np.concatenate(artefacts), np.sum(changes, axis=0)
    slope_covariate = compute_slope_covariate(references, features)
    variables = np.concatenate(features), all_artefacts, slope_covariate, total_change
    is_nodata = np.isnan(all_artefacts.sum(axis=0) + total_change[0])
    is_target_nodata = np.isnan(total_change[0])
    for variable in variables:
        variable[:, is_nodata] = np.nan
    is_observed = np.all(observed_masks, axis=0) & ~is_nodata
    return RegressionData(*variables, is_observed, is_target_nodata)


def fit_change_regression(references: Sequence[WeightedReference]) -> ChangeRegression:
    """Regress each band's high-pass coarse change on the features and artefacts."""
    moments, cell_count = _compute_moments(references)
    variances = np.diag(moments) + 1e-4
    band_count = len(references[0].pair.fine.mean)
    # Index of each feature within its reference: bands first, then cluster memberships.
    local_indices = np.concatenate(
        [np.arange(len(reference.statistics.feature_covariance)) for reference in references]
    )
    feature_count, is_band = len(local_indices), local_indices < band_count
    penalty_matrix = _build_penalty_matrix(references, variances[:feature_count], is_band)
    same_band_penalty, cross_band_penalty, membership_penalty = (
        penalty * (1 + doubling_count / cell_count)
        for penalty, doubling_count in (
            _SAME_BAND_PENALTY,
            _CROSS_BAND_PENALTY,
            _MEMBERSHIP_PENALTY,
        )
    )

    feature_weights = np.zeros((band_count, feature_count))
    artefact_weights = np.zeros((band_count, band_count * len(references)))
    for band in range(band_count):
        penalties = np.select(
            [local_indices == band, is_band],
            [same_band_penalty, cross_band_penalty],
            membership_penalty,
        )
        artefact_indices = band + band_count * np.arange(len(references))
        regressor_indices = np.r_[:feature_count, feature_count + artefact_indices]
        system = moments[np.ix_(regressor_indices, regressor_indices)]
        system[:feature_count, :feature_count] += penalty_matrix * np.sqrt(
            np.outer(penalties, penalties)
        )
        artefact_variances = variances[feature_count + artefact_indices]
        artefact_penalties = (0.1 + 10 / cell_count) * artefact_variances + 0.01 * variances[band]
        system[feature_count:, feature_count:] += np.diag(artefact_penalties)
        solution = np.linalg.solve(system, moments[regressor_indices, band - band_count])
        feature_weights[band] = solution[:feature_count]
        artefact_weights[band, artefact_indices] = solution[feature_count:].clip(-1, 1)
    relative_change_variance = np.mean(np.diag(moments)[-band_count:] / variances[:band_count])
    return ChangeRegression(
        feature_weights.astype(np.float32),
        artefact_weights.astype(np.float32),
        variances[-2 * band_count : -band_count, None, None].astype(np.float32),
        min(float(relative_change_variance) / _FULL_DECAY_VARIANCE_RATIO, 1.0),
    )


def _compute_moments(references: Sequence[WeightedReference]) -> tuple[Array, int]:
    """Return the second moments of the high-pass variables on the sampled cells, and their count.

    The variables are ordered as in `RegressionData`.
    """
    samples = []
    for cell_window in references[0].pair.fusion_grid.sample_cell_windows():
        data = read_regression_data(references, cell_window.pad(REGRESSION_MARGIN))
        variables = [data.features, data.artefacts, data.slope_covariate, data.change]
        high_pass = apply_high_pass_filter(np.concatenate(variables))
        is_observed = crop_margin(data.is_observed, REGRESSION_MARGIN)
        samples.append(crop_margin(high_pass, REGRESSION_MARGIN)[:, is_observed])
    sample_matrix = np.hstack(samples).astype(float)
    cell_count = max(sample_matrix.shape[1], 1)
    return sample_matrix @ sample_matrix.T / cell_count, cell_count


def _build_penalty_matrix(
    references: Sequence[WeightedReference], cell_variances: Array, is_band: Array
) -> Array:
    """Return the feature covariance over fine pixels, scaled to the variance of the cells.

    Cell averaging removes variance, so weights that fit the cells can be unstable on pixels. This
    matrix penalises the variance that the weights produce at the fine resolution.
    """
    matrix = 1e-4 * np.eye(len(is_band))
    start = 0
    for reference in references:
        covariance = reference.statistics.feature_covariance
        stop = start + len(covariance)
        matrix[start:stop, start:stop] += covariance
        start = stop
    matrix *= cell_variances[is_band].sum() / np.diag(matrix)[is_band].sum()
    matrix += 0.1 * np.diag(np.diag(matrix))
    return matrix
