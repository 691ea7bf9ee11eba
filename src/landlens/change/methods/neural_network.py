"""Change scores from a trained model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from landlens.array_types import Array
from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection, ChangeMethod
from landlens.change.parameters import MAX_TILE_SIZE, ChangeParameters
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.engine.tiled_inference import map_tiles
from landlens.errors import InputError
from landlens.io.backend import Pixels
from landlens.io.source import Source
from landlens.models.model import Model
from landlens.models.preprocessing import rescale_to_training_units
from landlens.report.model_card import format_card_fields
from landlens.workflow.job_context import JobContext

# Unquantised scores would make score.tif ten times as large, and slow to write.
_QUANTISATION_LEVELS = 1024
_REPORTED_CARD_FIELDS = ("Architecture", "Pixel size", "Training data", "Scores", "Scored on")


class ChangeNetworkMethod(ChangeMethod):
    """Tiled inference with the change model named by `parameters.model`."""

    def __init__(self, parameters: ChangeParameters, pair: ImagePair) -> None:
        super().__init__(parameters, pair)
        assert parameters.model is not None
        self.model = model = Model.open(parameters.model, "change", parameters.device)
        self.model_fingerprint = model.fingerprint
        if model.card.threshold is None:
            raise InputError(f"The card of {model.name} has no threshold. Copy the file again.")
        self.threshold = model.card.threshold
        self.tiling = replace(model.tiling, size=parameters.tile_size or model.tiling.size)
        if self.tiling.size > MAX_TILE_SIZE:
            raise InputError(
                f"The tile size of {model.name} is {self.tiling.size}. "
                f"Set `tile_size` to at most {MAX_TILE_SIZE}."
            )
        model.compute_input_grid(pair.before.grid)  # raises for an unsupported pixel size
        self.warnings = _build_model_warnings(model, pair)

    def score_change(self, context: JobContext, pair: ImagePair) -> ChangeDetection:
        card = self.model.card.as_dict()
        properties = {
            f"Model's {label.lower()}": text
            for label, text in format_card_fields(card).items()
            if label in _REPORTED_CARD_FIELDS
        }
        return ChangeDetection(
            self._predict_scores(context, pair),
            self.threshold,
            "from the model card",
            has_thumbnails=True,
            properties={"Model": self.model.name, **properties},
            warnings=self.warnings,
            metrics={"model": card},
        )

    def _predict_scores(self, context: JobContext, pair: ImagePair) -> BlockStore:
        """Return the scores on the grid of `before`, with the thumbnails of both dates."""
        model, grid, label = self.model, pair.before.grid, "Scoring change"
        before, after = sources = [
            rescale_to_training_units(model.select_bands(source), model.card)
            for source in (pair.before, pair.after)
        ]
        predict_tile = partial(_predict_tile, model)
        model_grid = model.compute_input_grid(grid)
        if model_grid is grid:
            thumbnails = {
                "before": (0, before.get_rgb_indices()),
                "after": (1, after.get_rgb_indices()),
            }
            return map_tiles(
                context, label, predict_tile, grid, sources, self.tiling, thumbnails=thumbnails
            )
        scores = map_tiles(context, label, predict_tile, model_grid, sources, self.tiling)
        resample_block = partial(_resample_block, scores.as_source(), before, after)
        return context.map_blocks("Resampling", resample_block, grid, sources=sources)


def _build_model_warnings(model: Model, pair: ImagePair) -> list[str]:
    """Return the model's terms and its assumptions about `pair`. Raises for missing bands."""
    card = model.card
    warnings = [f"{model.name}: {card.terms}"] if card.terms else []
    if card.pixel_size_m and not pair.before.grid.has_scale:
        warnings.append(
            f"The images have no scale, so {model.name} assumed a pixel size of about "
            f"{card.pixel_size_m:.3g} m. If that is incorrect, set `pixel_size`."
        )
    for source in (pair.before, pair.after):
        selected = model.select_bands(source)
        if card.change_details.stretch_each_image:
            continue
        if rescale_to_training_units(selected, card) is not selected:
            warnings.append(
                f"{source.short_name} is not in the units that {model.name} was trained on, so its "
                "bands were rescaled to the mean and standard deviation of the training data."
            )
    return warnings


def _predict_tile(model: Model, before: Pixels, after: Pixels) -> Array:
    # Nodata on one date must not differ from the image on the other.
    valid = before.valid & after.valid
    before, after = before._replace(valid=valid), after._replace(valid=valid)
    scores = model.predict(before, after) * np.float32(_QUANTISATION_LEVELS)
    np.rint(scores, out=scores)
    scores /= _QUANTISATION_LEVELS
    return scores


def _resample_block(scores: Source, before: Source, after: Source, block: Block) -> BlockResult:
    values, valid = block.read(scores)
    thumbnails = {}
    for name, source in (("before", before), ("after", after)):
        pixels = block.read(source)
        valid = valid & pixels.valid
        thumbnails[name] = block.extract_thumbnail(pixels, source.get_rgb_indices())
    return BlockResult(np.where(valid, values[0], np.float32(np.nan)), thumbnails=thumbnails)
