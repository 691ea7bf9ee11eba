"""The unsupervised methods: sample the background, fit a scorer, then score every block."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from landlens.array_types import Array
from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection, ChangeMethod
from landlens.change.methods.cva_irmad import build_cva_scorer, fit_irmad_scorer
from landlens.change.methods.spectral_indices import SpectralIndices
from landlens.change.radiometry.background_sample import BackgroundSample, select_background
from landlens.change.radiometry.band_validation import validate_band_order, validate_bands_vary
from landlens.change.radiometry.correction import RadiometricCorrection, select_correction
from landlens.change.radiometry.pixel_sample import PixelSample, sample_pixels
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.source import Source
from landlens.numerics.histogram import Histogram, compute_histogram_counts
from landlens.workflow.job_context import JobContext


class Scorer(Protocol):
    """A fitted per-pixel change score, which reads `halo` pixels around each block."""

    @property
    def halo(self) -> int: ...

    def __call__(self, before: Array, after: Array, valid: Array) -> Array:
        """Return float32 scores of (bands, height, width) inputs: halo removed, NaN if invalid."""

    def select_threshold(self, histogram: Histogram, background: Histogram) -> tuple[float, str]:
        """Return the default threshold and its description, from all and from unchanged scores."""


@dataclass(frozen=True)
class FittedScorer:
    """A scorer and its threshold, fitted to the uncropped scene.

    Attributes
    ----------
    indices : SpectralIndices or None
        None if the bands cannot be identified.
    uses_absolute_evidence : bool
        Whether a large difference in `indices` raises the score to `threshold`.
    histogram : Histogram
        The scores of the sampled windows.
    """

    scorer: Scorer
    correction: RadiometricCorrection
    indices: SpectralIndices | None
    threshold: float
    threshold_description: str
    histogram: Histogram
    uses_absolute_evidence: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)


class UnsupervisedMethod(ChangeMethod):
    """The stages around a `Scorer`. A subclass implements `fit_scorer`."""

    description: str
    uses_normalisation = True
    uses_absolute_evidence = False
    samples_textureless_pixels = True
    min_mean_score_factor = 0.0

    @abstractmethod
    def fit_scorer(
        self, pair: ImagePair, sample: BackgroundSample, correction: RadiometricCorrection
    ) -> Scorer:
        """Fit the method's scorer to `sample`."""

    def score_change(self, context: JobContext, pair: ImagePair) -> ChangeDetection:
        return self.score_blocks(context, pair, self.fit_scene(context, pair.uncropped))

    def fit_scene(self, context: JobContext, scene: ImagePair) -> FittedScorer:
        """Validate the bands of `scene`, and fit the correction, the scorer and its threshold."""
        pixels = sample_pixels(context, scene)
        self._validate_bands(scene, pixels)
        sample = select_background(pixels, include_textureless=self.samples_textureless_pixels)
        is_normalised = self.parameters.normalise or not self.uses_normalisation
        correction = select_correction(scene, sample, is_enabled=is_normalised)
        scorer = self.fit_scorer(scene, sample, correction)
        counts = context.collect_blocks(
            "Selecting threshold",
            partial(_count_scores, scene, scorer),
            scene.overlap_grid,
            halo=scorer.halo,
            windows=pixels.windows,
        )
        histogram = Histogram(np.asarray(sum(counts)))
        background = histogram.clip_quantiles(*sample.quantile_range)
        indices = SpectralIndices.from_source(scene.before, pixels, correction)
        uses_absolute_evidence = bool(
            self.uses_absolute_evidence and indices and correction.reflectance_scale
        )
        properties, metrics = {"Method": self.description}, {}
        if self.uses_normalisation:
            properties["Radiometry"] = correction.description
            if is_normalised:
                gain, offset, *_ = correction.normalisation
                metrics["radiometry"] = {"gain": gain, "offset": offset}
        if indices is None:
            properties["Change types"] = 'All "other": no bands are identified as red and nir'
        elif uses_absolute_evidence:
            properties["Absolute evidence"] = indices.describe_absolute_evidence()
        return FittedScorer(
            scorer,
            correction,
            indices,
            *scorer.select_threshold(histogram, background),
            histogram,
            uses_absolute_evidence,
            properties,
            correction.warnings,
            metrics,
        )

    def score_blocks(
        self, context: JobContext, pair: ImagePair, fitted: FittedScorer
    ) -> ChangeDetection:
        """Apply `fitted` to every block of `pair`."""
        grid, sources, halo = pair.grid, [pair.before, pair.after], fitted.scorer.halo
        shape = context.select_block_shape(grid, sources, halo)
        types = BlockStore(grid, context.create_stage_directory("types{}x{}".format(*shape)), shape)
        score_block = partial(_score_block, pair, _ScoreAndTypeWriter(fitted, types))
        score = context.map_blocks("Scoring change", score_block, grid, halo=halo, shape=shape)
        # An area of interest can be mostly change, which would bias a histogram threshold.
        is_cropped = pair.uncropped is not pair
        histogram = fitted.histogram if is_cropped else Histogram(score.sum_counter("scores"))

        properties, is_downsampled = dict(fitted.properties), grid != pair.before.grid
        if is_downsampled:
            upsample_block = partial(_upsample_block, score.as_source(), pair.before)
            score = context.map_blocks(
                "Upsampling", upsample_block, pair.before.grid, sources=[pair.before]
            )
            upsample_types = partial(_upsample_types, types.as_source())
            types = context.map_blocks("Upsampling", upsample_types, pair.before.grid)
            pixel_size = compute_mean_pixel_size_m(grid)
            suffix = f" of {pixel_size:.3g} m" if pixel_size else ""
            properties["Resolution"] = f"Compared at the later image's coarser pixel size{suffix}"
        return ChangeDetection(
            score,
            fitted.threshold,
            fitted.threshold_description,
            histogram=histogram,
            has_thumbnails=not is_downsampled,
            needs_closing=True,
            min_mean_score_factor=self.min_mean_score_factor,
            pixel_types=types if fitted.indices else None,
            properties=properties,
            warnings=fitted.warnings,
            metrics=fitted.metrics,
        )

    def _validate_bands(self, scene: ImagePair, pixels: PixelSample) -> None:
        validate_bands_vary(scene, pixels)
        parameters = self.parameters
        # An explicit order is the user's statement, and overrides the statistical evidence.
        if parameters.before_bands is None and parameters.after_bands is None:
            validate_band_order(scene, pixels)


class CvaMethod(UnsupervisedMethod):
    """The `cva` method."""

    description = "Change vector analysis (CVA)"

    def fit_scorer(
        self, pair: ImagePair, sample: BackgroundSample, correction: RadiometricCorrection
    ) -> Scorer:
        return build_cva_scorer(correction.normalisation)


class IrmadMethod(UnsupervisedMethod):
    """The `irmad` method."""

    description = "Iteratively reweighted multivariate alteration detection (IR-MAD)"
    # Canonical correlation is invariant to gain and offset.
    uses_normalisation = False
    # The reweighting would converge on calm water, which has the lowest variance.
    samples_textureless_pixels = False

    def fit_scorer(
        self, pair: ImagePair, sample: BackgroundSample, correction: RadiometricCorrection
    ) -> Scorer:
        return fit_irmad_scorer(sample.before, sample.after)


@dataclass(frozen=True)
class _ScoreAndTypeWriter:
    """Computes a block's scores, and stores its pixel types so that it is decoded only once."""

    fitted: FittedScorer
    types: BlockStore

    def __call__(self, block: Block, before: Array, after: Array, valid: Array) -> Array:
        fitted = self.fitted
        scores = fitted.scorer(before, after, valid)
        if fitted.indices is None:
            self.types.write_block(block, np.zeros(scores.shape, np.uint8))
            return scores
        types, evidence = fitted.indices.compare_dates(before, after)
        self.types.write_block(block, types)
        if fitted.uses_absolute_evidence:
            np.maximum(scores, block.crop_halo(evidence) * np.float32(fitted.threshold), out=scores)
        return scores


def _count_scores(pair: ImagePair, scorer: Scorer, block: Block) -> Array:
    before, after = block.read(pair.before, "cubic"), block.read(pair.after, "cubic")
    return compute_histogram_counts(scorer(before.values, after.values, before.valid & after.valid))


def _score_block(pair: ImagePair, compute_scores: _ScoreAndTypeWriter, block: Block) -> BlockResult:
    before, after = block.read(pair.before, "cubic"), block.read(pair.after, "cubic")
    scores = compute_scores(block, before.values, after.values, before.valid & after.valid)
    rgb_indices = pair.before.get_rgb_indices()
    thumbnails = {
        "before": block.extract_thumbnail(before, rgb_indices),
        "after": block.extract_thumbnail(after, rgb_indices),
    }
    return BlockResult(scores, {"scores": compute_histogram_counts(scores)}, thumbnails)


def _upsample_block(score: Source, before: Source, block: Block) -> Array:
    values, valid = block.read(score)
    return np.where(valid & block.read(before).valid, values[0], np.float32(np.nan))


def _upsample_types(types: Source, block: Block) -> Array:
    return types.read_stored(block.grid, block.window).values[0]
