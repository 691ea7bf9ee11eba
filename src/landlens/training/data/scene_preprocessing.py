"""Converting training scenes to the bands, pixel size and units of one model card."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low

from landlens.errors import InputError
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.io.bands import build_expected_bands, match_bands
from landlens.io.source import Source
from landlens.models.card import ModelCard
from landlens.models.preprocessing import compute_model_grid, rescale_to_training_units
from landlens.training.data.labelled_scene import LabelledScene


def list_card_band_names(source: Source) -> list[str]:
    """Return `ModelCard.bands` for a model trained on `source`."""
    return [band.name or f"band {number}" for number, band in enumerate(source.bands, 1)]


def compute_median_pixel_size_m(scenes: Sequence[LabelledScene]) -> float | None:
    """Return the median ground pixel size to four significant digits, or None if none is known."""
    sizes = [size for scene in scenes if (size := compute_mean_pixel_size_m(scene.grid))]
    return float(f"{median_low(sizes):.4g}") if sizes else None


def adapt_scenes_to_card(
    scenes: Sequence[LabelledScene], card: ModelCard, parent_name: str | None = None
) -> list[LabelledScene]:
    """Select bands, resample and rescale. `parent_name` names the model being fine-tuned.

    For a new model, mixing uint8 with other data types is an error, because their units differ.
    """
    model_name = parent_name or "The new model"
    expected_bands = build_expected_bands(card.bands)
    adapted_scenes = []
    for scene in scenes:
        images = [
            match_bands(image, expected_bands, expected_by=model_name) for image in scene.images
        ]
        if parent_name is None:
            for image in images:
                _validate_dtype(image, card.change_details.dtype)
        grid = compute_model_grid(scene.grid, card, model_name)
        images = [rescale_to_training_units(image, card) for image in images]
        adapted_scenes.append(replace(scene, grid=grid, images=tuple(images)))
    return adapted_scenes


def _validate_dtype(image: Source, expected_dtype: str | None) -> None:
    if (image.dtype.name == "uint8") != (expected_dtype == "uint8"):
        raise InputError(
            f"{image.name} has data type {image.dtype.name}, but the first training image has "
            f"{expected_dtype}. Save all images in the same units."
        )
