"""Each published method against a direct implementation of its formulas."""

from itertools import product

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.interpolate import RBFInterpolator

from landlens.fusion.methods import estarfm, fitfc, fsdaf, starfm
from landlens.fusion.methods.similar_pixels import average_similar_pixels
from tests.fusion.samples import (
    EARLY,
    LATE,
    MIDDLE,
    RATIO,
    compute_rmse,
    fuse_date,
    render_fine,
    render_series,
    repeat_cells,
)
from tests.helpers import generate_texture

RADIUS = 3


def generate_images(count, band_count=1, shape=(14, 16)):
    base = generate_texture((band_count, *shape), 0, 0.1, 0.5)
    noises = (generate_texture(base.shape, seed, -0.06, 0.06) for seed in range(1, count + 1))
    return [(base + noise).astype(np.float32) for noise in noises]


def iterate_centres(shape):
    return product(range(RADIUS, shape[-2] - RADIUS), range(RADIUS, shape[-1] - RADIUS))


def iterate_window(y, x, radius=RADIUS):
    """Yield the row, the column and the relative spatial distance of each neighbour."""
    for row, col in product(range(y - radius, y + radius + 1), range(x - radius, x + radius + 1)):
        yield row, col, 1 + np.hypot(row - y, col - x) / radius


def average_neighbours(guide, values, y, x, radius, neighbour_count):
    neighbours = sorted(
        (np.square(guide[:, row, col] - guide[:, y, x]).sum(), distance, row, col)
        for row, col, distance in iterate_window(y, x, radius)
        if np.isfinite(guide[0, row, col])
    )
    _, distances, rows, cols = map(np.array, zip(*neighbours[:neighbour_count], strict=True))
    return np.average(values[:, rows, cols], axis=1, weights=1 / distances)


def interpolate_cubic(values, ratio):
    """Apply Keys' cubic convolution as a matrix along each axis."""

    def build_matrix(size):
        d = abs((np.arange(size * ratio)[:, None] + 0.5) / ratio - 0.5 - np.arange(size))
        return np.select(
            [d <= 1, d < 2], [1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * (d - 1) * (d - 2) ** 2]
        )

    return build_matrix(values.shape[1]) @ values @ build_matrix(values.shape[2]).T


@pytest.mark.parametrize("pair_count", [1, 2])
def test_starfm_matches_formulas(pair_count):
    target, *images = (image[0] for image in generate_images(1 + 2 * pair_count))
    images[0][5, 6] = np.nan
    pairs = list(zip(images[::2], images[1::2], strict=True))
    deviations = np.array([np.nanstd(fine) for fine, _ in pairs])
    uncertainty = starfm.SENSOR_UNCERTAINTY * deviations.mean()
    actual = starfm.predict_starfm_band([(*pair, target) for pair in pairs], deviations, RADIUS)
    for y, x in iterate_centres(target.shape):
        valid_pairs = [
            (fine, coarse, deviation)
            for (fine, coarse), deviation in zip(pairs, deviations, strict=True)
            if np.isfinite(fine[y, x])
        ]
        if not valid_pairs:
            assert np.isnan(actual[y - RADIUS, x - RADIUS])
            continue
        tolerance = 2**0.5 * uncertainty
        max_spectral = max(abs(fine - coarse)[y, x] for fine, coarse, _ in valid_pairs) + tolerance
        max_temporal = max(abs(target - coarse)[y, x] for _, coarse, _ in valid_pairs) + tolerance
        values, weights = [], []
        for fine, coarse, deviation in valid_pairs:
            for row, col, distance in iterate_window(y, x):
                spectral, temporal = abs(fine - coarse)[row, col], abs(target - coarse)[row, col]
                is_similar = abs(fine[row, col] - fine[y, x]) <= 2 * deviation / 4
                if is_similar and (spectral < max_spectral or temporal < max_temporal):
                    values.append(fine[row, col] + target[row, col] - coarse[row, col])
                    temporal_factor = temporal + uncertainty if pair_count == 2 else 1
                    weights.append(1 / ((spectral + uncertainty) * temporal_factor * distance))
        expected = np.average(values, weights=weights)
        assert actual[y - RADIUS, x - RADIUS] == pytest.approx(expected, 1e-5)


def test_estarfm_matches_formulas():
    *images, target = generate_images(5, band_count=2)
    fine, coarse = np.stack([images[0], images[1] + 0.15]), np.stack([images[2], images[3] + 0.1])
    deviations = 2 * fine.std(axis=(2, 3), keepdims=True)
    mean = fine[0].mean((1, 2), keepdims=True)
    actual = estarfm.predict_estarfm(fine, coarse, target, mean, deviations, RADIUS)
    slopes = set()
    for (y, x), band in product(iterate_centres(fine.shape), range(2)):
        neighbours = list(iterate_window(y, x))
        similar_pixels = [
            (row, col, distance)
            for row, col, distance in neighbours
            if (abs(fine[..., row, col] - fine[..., y, x]) < deviations[..., 0, 0] / 2).all()
        ]
        rows, cols, distances = map(np.array, zip(*similar_pixels, strict=True))
        purity = [
            np.corrcoef(fine[..., row, col].ravel(), coarse[..., row, col].ravel())[0, 1]
            for row, col, _ in similar_pixels
        ]
        weights = 1 / ((1 - np.array(purity) + 1e-4) * distances)
        changes = (target - coarse)[:, band]
        window_change = np.mean([changes[:, row, col] for row, col, _ in neighbours], axis=0)
        predictions = fine[:, band, y, x] + window_change
        if len(similar_pixels) > 5:
            coarse_values, fine_values = coarse[:, band, rows, cols], fine[:, band, rows, cols]
            fit = stats.linregress(coarse_values.ravel(), fine_values.ravel())
            coarse_change = abs((coarse_values[1] - coarse_values[0]).mean())
            has_change = coarse_change >= 0.4 * deviations[:, band].mean()
            slope = fit.slope if has_change and fit.pvalue <= 0.05 and 0 < fit.slope <= 5 else 1
            slopes.add(slope)
            change = np.average(changes[:, rows, cols], axis=1, weights=weights)
            predictions = fine[:, band, y, x] + slope * change
        expected = np.average(predictions, weights=1 / abs(window_change))
        assert actual[band, y - RADIUS, x - RADIUS] == pytest.approx(expected, abs=1e-4)
    assert len(slopes) > 10


def test_average_similar_pixels_matches_exhaustive_search():
    guide, values = generate_images(2, band_count=2, shape=(9, 270))
    guide[:, 2, ::7] = np.nan
    actual = average_similar_pixels(guide, values, RADIUS, 8)
    for y, x in iterate_centres(guide.shape):
        expected = average_neighbours(guide, values, y, x, RADIUS, 8)
        np.testing.assert_allclose(actual[:, y - RADIUS, x - RADIUS], expected, rtol=1e-5)


def test_fitfc_matches_formulas():
    fine_series, coarse_series = render_series()
    fine = fine_series[EARLY]
    coarse, target = (coarse_series[day].astype(float) for day in (EARLY, MIDDLE))
    deviations = fine.std(axis=(1, 2), keepdims=True)
    slope, intercept = np.zeros((2, *coarse.shape))
    for band, y, x in np.ndindex(coarse.shape):
        slices = band, slice(max(y - 1, 0), y + 2), slice(max(x - 1, 0), x + 2)
        xs, ys = coarse[slices], target[slices]
        penalty = fitfc.RIDGE_PENALTY * deviations[band, 0, 0] ** 2
        covariance = np.mean(xs * ys) - xs.mean() * ys.mean()
        slope[band, y, x] = (covariance + penalty) / (xs.var() + penalty)
        intercept[band, y, x] = ys.mean() - slope[band, y, x] * xs.mean()
    values = repeat_cells(slope) * fine + repeat_cells(intercept)
    values += interpolate_cubic(target - slope * coarse - intercept, RATIO)
    actual = fuse_date(fine_series, coarse_series, method="fitfc", window=11)
    for y, x in product(range(5, 91, 9), range(5, 107, 9)):
        expected = average_neighbours(fine / deviations, values, y, x, 5, fitfc.SIMILAR_PIXEL_COUNT)
        np.testing.assert_allclose(actual[:, y, x], expected, atol=2e-5)


def test_fsdaf_matches_formulas():
    # Five well-separated classes with little noise, so that any clustering recovers them.
    rng = np.random.default_rng(0)
    classes = rng.permutation(np.arange(32 * 32) % 5).reshape(32, 32).repeat(3, 0).repeat(3, 1)
    fine = (0.1 * (1 + classes) + rng.normal(0, 0.002, classes.shape))[None].astype(np.float32)
    class_changes = np.array([0.1, -0.05, 0, 0.2, 0.03])
    fine_target = fine + class_changes[classes] + generate_texture(fine.shape, 1, 0, 0.05)

    def average_cells(values):
        return values.reshape(-1, 12, RATIO, 12, RATIO).mean(axis=(2, 4))

    coarse, target = average_cells(fine), average_cells(fine_target).astype(np.float32)
    change = (target - coarse)[0]
    fractions = average_cells(classes == np.arange(5)[:, None, None]).reshape(5, -1)
    cell_indices = []
    for class_fractions in fractions:
        ranking = np.argsort(-class_fractions, kind="stable")[:100]
        pure_cells = [index for index in ranking if class_fractions[index] > 0.01]
        lower, upper = np.quantile(change.flat[pure_cells], (0.1, 0.9), method="nearest")
        cell_indices += [index for index in pure_cells if lower <= change.flat[index] <= upper]
    bounds = change.min() - change.std(), change.max() + change.std()
    solution = optimize.lsq_linear(fractions[:, cell_indices].T, change.flat[cell_indices], bounds)
    temporal = solution.x[classes]

    total_change = np.full(fine.shape, np.nan)
    for row, col in product(range(4, 8), repeat=2):
        knots = np.array(list(product(range(row - 3, row + 4), range(col - 3, col + 4))))
        pixels = np.array(list(product(*(range(n * RATIO, (n + 1) * RATIO) for n in (row, col)))))
        spline = RBFInterpolator(knots, target[0, *knots.T], kernel="thin_plate_spline")
        error = spline((pixels + 0.5) / RATIO - 0.5) - (fine[0] + temporal)[*pixels.T]
        residual = change[row, col] - temporal[*pixels.T].mean()
        homogeneity = np.array(
            [(classes[y - 4 : y + 5, x - 4 : x + 5] == classes[y, x]).mean() for y, x in pixels]
        )
        weights = np.where(error * residual > 0, abs(error), 0) * homogeneity
        weights += abs(residual) * (1 - homogeneity)
        weights /= weights.mean()
        weights[weights > 10] = 1
        total_change[0, *pixels.T] = temporal[*pixels.T] + residual * weights / weights.mean()

    actual = fuse_date({EARLY: fine}, {EARLY: coarse, MIDDLE: target}, method="fsdaf", window=15)
    for y, x in product(range(39, 57, 3), repeat=2):
        guide = np.where(classes == classes[y, x], fine, np.nan)
        smoothed = average_neighbours(guide, total_change, y, x, 7, fsdaf.SIMILAR_PIXEL_COUNT)
        np.testing.assert_allclose(actual[:, y, x], fine[:, y, x] + smoothed, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "starfm", "estarfm", "fsdaf", "fitfc"])
def test_fuse_outperforms_coarse_change_baseline(method):
    fine, coarse = render_series((EARLY, LATE))
    expected = render_fine(MIDDLE)
    baseline = fine[EARLY] + repeat_cells(coarse[MIDDLE] - coarse[EARLY])
    actual = fuse_date(fine, coarse, method=method, window=15 if method != "auto" else None)
    assert compute_rmse(actual, expected) < 0.8 * compute_rmse(baseline, expected)
