"""Change detection on in-memory arrays: `python -m ... BEFORE AFTER OUTPUT_DIRECTORY METHOD`.

It performs the steps of `landlens change` with NumPy, SciPy and rasterio, and writes the same
rasters and polygons. It imports the fitting code, which runs on a small sample, and writes no
report. It has no co-registration, so it is timed on pairs that need no shift.
"""

import sys
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio.features import shapes
from scipy import ndimage

from landlens.change.methods.cluster_mahalanobis import ClusterMahalanobisScorer
from landlens.change.methods.cva_irmad import build_cva_scorer, fit_irmad_scorer
from landlens.change.radiometry.normalisation import RadiometricNormalisation


def compute_linear_score(before, after, scorer):
    variates = np.tensordot(scorer.matrix.astype(np.float32), np.vstack([before, after]), 1)
    variates += scorer.offset.astype(np.float32)[:, None, None]
    return np.sqrt(np.einsum("bij,bij->ij", variates, variates))


def compute_auto_score(before, after, scorer):
    bounds = scorer.bounds[..., None, None]
    before, after = (
        np.clip(image * scale[:, None, None] + offset[:, None, None], *bounds)
        for image, (scale, offset) in zip((before, after), scorer.standardisation, strict=True)
    )
    shape = before.shape[1:]
    clusters, min_cost = np.zeros(shape, np.uint8), np.full(shape, np.inf, np.float32)
    for index, centre in enumerate(scorer.centres):
        cost = centre @ centre - 2 * np.tensordot(centre, before, 1)
        clusters[cost < min_cost] = index
        np.minimum(min_cost, cost, out=min_cost)
    difference = after - before - scorer.mean_differences.T[:, clusters]
    squared_distance = np.empty_like(min_cost)
    for index, whitening in enumerate(scorer.whitening_matrices):
        is_member = clusters == index
        squared_distance[is_member] = ((whitening @ difference[:, is_member]) ** 2).sum(axis=0)

    brightness = before.mean(axis=0), after.mean(axis=0)
    edges = [
        ndimage.maximum_filter(plane, 3) - ndimage.minimum_filter(plane, 3) for plane in brightness
    ]
    tolerance = 0.15 * np.minimum(*edges) + 0.06 * np.maximum(np.minimum(*brightness), 0)
    variance, mean_square = scorer.variances[clusters], (difference**2).mean(axis=0)
    distance = np.sqrt(squared_distance / (1 + tolerance**2 / variance))
    peak = ndimage.maximum_filter(mean_square, 3)
    is_strong = peak > 100 * variance
    ramp = (mean_square[is_strong] / peak[is_strong] - 1 / 9) / (1 / 4 - 1 / 9)
    distance[is_strong] *= np.clip(ramp, 0, 1)

    gaussian = np.exp(-0.5 * np.arange(-2, 3) ** 2)
    weights = (np.outer(gaussian, gaussian) / gaussian.sum() ** 2).astype(np.float32)
    padded, upper_bound, score = np.pad(distance, 2, "edge"), 2 * distance, np.zeros_like(distance)
    for (row, column), weight in np.ndenumerate(weights):
        score += weight * np.minimum(padded[row:, column:][: shape[0], : shape[1]], upper_bound)
    return score


def compute_otsu_threshold(score):
    counts, edges = np.histogram(score, 1024)
    lower_counts, moments = np.cumsum(counts)[:-1], np.cumsum(counts * edges[1:])
    upper_counts = score.size - lower_counts
    mean_differences = moments[:-1] / lower_counts - (moments[-1] - moments[:-1]) / upper_counts
    return edges[np.nanargmax(lower_counts * upper_counts * mean_differences**2) + 1]


def main(before_path, after_path, output_directory, method):
    with rasterio.open(before_path) as before_file, rasterio.open(after_path) as after_file:
        before, after = before_file.read(out_dtype="float32"), after_file.read(out_dtype="float32")
        grid = {key: before_file.profile[key] for key in ("crs", "transform", "height", "width")}
    step = before[0].size // 24_000 | 1
    samples = [image.reshape(len(image), -1)[:, ::step].astype(float) for image in (before, after)]
    if method == "auto":
        normalisation = RadiometricNormalisation.fit(*samples)
        scorer = ClusterMahalanobisScorer.fit(*samples, normalisation, (np.inf, np.inf))
        score = compute_auto_score(before, after, scorer)
        score_sample = score[::8, ::8]
        median = np.median(score_sample)
        standard_deviation = 1.4826 * np.median(abs(score_sample - median))
        threshold = max(median + 3 * standard_deviation, 1.7 * median, 1.05)
        min_mean_score = 1.2 * threshold
    else:
        if method == "cva":
            scorer = build_cva_scorer(RadiometricNormalisation.fit(*samples))
        else:
            scorer = fit_irmad_scorer(*samples)
        score = compute_linear_score(before, after, scorer)
        threshold, min_mean_score = compute_otsu_threshold(score), 0

    changed = ndimage.binary_closing(score > threshold, np.ones((3, 3)))
    labels = ndimage.label(~changed)[0]
    changed |= (np.bincount(labels.ravel()) <= 7)[labels]
    labels = ndimage.label(changed)[0]
    sizes = np.bincount(labels.ravel())
    means = np.bincount(labels.ravel(), score.ravel()) / sizes
    changed &= ((sizes >= 4) & (means >= min_mean_score))[labels]

    output_directory = Path(output_directory)
    output_directory.mkdir()
    options = {"driver": "COG", "count": 1, "compress": "deflate", "level": 1, **grid}
    for name, values, resampling in (
        ("change", changed.view(np.uint8), "nearest"),
        ("score", score, "average"),
    ):
        path = output_directory / f"{name}.tif"
        with rasterio.open(path, "w", dtype=values.dtype, resampling=resampling, **options) as file:
            file.write(values, 1)
    components = list(shapes(labels, changed, transform=grid["transform"]))
    polygons = np.array([shapely.geometry.shape(geometry) for geometry, _ in components], object)
    fields = [shapely.area(polygons), means[[int(label) for _, label in components]]]
    pyogrio.raw.write(
        str(output_directory / "changes.gpkg"),
        shapely.to_wkb(polygons),
        fields,
        ["area_m2", "mean_score"],
        geometry_type="Polygon",
        crs=grid["crs"].to_wkt(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
