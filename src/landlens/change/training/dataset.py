"""Opening labelled image pairs, and splitting them for training, validation and testing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from landlens.change.image_pair import ImagePair
from landlens.errors import InputError
from landlens.io.area_of_interest import crop_to_area
from landlens.io.discovery.dataset_layouts import find_change_samples
from landlens.io.input_types import AreaInput, RasterInput, VectorInput
from landlens.io.labels.binary_encoding import infer_dataset_encoding
from landlens.io.labels.reader import open_labels
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source
from landlens.models.card import ModelCard
from landlens.training.data.labelled_scene import (
    LabelledScene,
    cache_scenes,
    compute_band_statistics,
)
from landlens.training.data.scene_preprocessing import adapt_scenes_to_card
from landlens.training.data.validation_split import split_scenes, validate_disjoint_scenes

# A dataset directory, a stack of both dates and the labels, or (before, after, labels).
ChangeDataInput = RasterInput | Sequence[RasterInput | VectorInput]


@dataclass(frozen=True)
class ChangeDataset:
    """Disjoint splits, and the card that defines their bands, pixel size and normalisation."""

    card: ModelCard
    training: list[LabelledScene]
    validation: list[LabelledScene]
    test: list[LabelledScene]

    @classmethod
    def from_splits(
        cls, splits: Mapping[str, list[LabelledScene]], card: ModelCard, parent_name: str | None
    ) -> ChangeDataset:
        """Adapt `splits` to `card`. Without "val", validation scenes are taken from "train"."""
        splits = {
            split: adapt_scenes_to_card(scenes, card, parent_name)
            for split, scenes in splits.items()
        }
        training = cache_scenes(splits["train"])
        validation, test = splits.get("val"), splits.get("test", [])
        validate_disjoint_scenes(training, [*(validation or ()), *test])
        if validation is None:
            training, validation = split_scenes(training)
        elif not any(scene.count_foreground_pixels() for scene in validation):
            raise InputError(
                "The validation labels contain no changed pixel. Add a scene with change."
            )
        if not card.normalisation:
            card = replace(card, normalisation=compute_band_statistics(training))
        return cls(card, training, validation, test)


def open_change_scenes(
    data: ChangeDataInput,
    bands: BandSelection | None = None,
    pixel_size: float | None = None,
    area: AreaInput | None = None,
) -> dict[str, list[LabelledScene]]:
    """Open the "train" scenes, and the "val" and "test" scenes if the layout has them."""

    def open_scene(name: str, inputs: Sequence[Any]) -> LabelledScene:
        *images, labels = _split_stack(inputs[0], pixel_size) if len(inputs) == 1 else inputs
        before, after = (open_source(image, bands=bands, pixel_size=pixel_size) for image in images)
        label_source, pair = open_labels(labels, before), ImagePair.from_sources(before, after)
        before = crop_to_area(pair.before, area)
        return LabelledScene(name, before.grid, (before, pair.after), label_source)

    splits = {
        split: [open_scene(name, inputs) for name, inputs in samples.items()]
        for split, samples in find_change_samples(data).items()
    }
    encoding = infer_dataset_encoding(
        [scene.labels for scenes in splits.values() for scene in scenes]
    )
    return {
        split: [replace(scene, binary_encoding=encoding) for scene in scenes]
        for split, scenes in splits.items()
    }


def _split_stack(image: RasterInput, pixel_size: float | None) -> Sequence[Source]:
    """Return the earlier image, the later image and the labels of a band stack."""
    stack = open_source(image, pixel_size=pixel_size)
    band_count, label_band_count = divmod(stack.band_count, 2)
    is_rgb = band_count == 1 and stack.find_band_index("red") == 0
    if not label_band_count or not band_count or is_rgb:
        raise InputError(
            f"{stack.name} has {stack.band_count} bands and is not a stack of both dates and the "
            "label. Pass such a stack, a directory with A, B and label, or BEFORE AFTER LABELS."
        )
    before = stack.take_bands(range(band_count))
    # Only the first date's bands can have colour interpretation tags.
    after_bands = tuple(
        replace(after_band, name=after_band.name or before_band.name)
        for before_band, after_band in zip(before.bands, stack.bands[band_count:-1], strict=True)
    )
    labels = open_source(image, collar=False).take_bands([stack.band_count - 1])
    return before, replace(stack, bands=after_bands), labels
