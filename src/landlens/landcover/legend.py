"""The codes, names and colours of a map's classes."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array
from landlens.engine.components.fragments import NODATA_CODE
from landlens.errors import InputError
from landlens.io.cog_writer import LegendClass, RasterStyle
from landlens.io.labels.class_names import normalise_class_name
from landlens.models.model import Model
from landlens.report.charts import PALETTE

Colour = tuple[int, int, int]
# The golden angle as a fraction of the hue circle, which keeps successive hues distinct.
_HUE_STEP = 0.381966


@dataclass(frozen=True)
class ClassLegend:
    """Parallel lists with one entry per class. Classifiers identify a class by its index."""

    codes: list[int]
    names: list[str]
    colours: list[Colour]

    @classmethod
    def from_codes(
        cls, codes: Sequence[int], names: Mapping[int, str], palette: Mapping[int, Sequence[int]]
    ) -> ClassLegend:
        """Build a legend, using `palette` only if it has a distinct colour for every class."""
        colours = [(rgb[0], rgb[1], rgb[2]) for code in codes if (rgb := palette.get(code))]
        if len(set(colours)) < len(codes):
            colours = [_generate_colour(index) for index in range(len(codes))]
        return cls(list(codes), [get_class_name(code, names) for code in codes], colours)

    @classmethod
    def from_model(cls, model: Model, class_names: Mapping[int, str]) -> ClassLegend:
        """Build the legend of a model, in which `class_names` override the stored names."""
        stored_names = get_model_classes(model)
        stored_codes = {normalise_class_name(name): code for code, name in stored_names.items()}
        for code, name in class_names.items():
            stored_code = stored_codes.get(normalise_class_name(name), code)
            # Two classes may get the same name, but may not exchange names.
            is_reassigned = stored_code != code and class_names.get(stored_code, name) != name
            if code in stored_names and is_reassigned:
                raise InputError(
                    f"`class_names` assigns the code {code} to {name}, but in {model.name} that "
                    f"code is {stored_names[code]}. Use the model's codes, or train it again."
                )
        palette = dict(zip(stored_names, model.card.landcover_details.colours or (), strict=False))
        return cls.from_codes(list(stored_names), {**stored_names, **class_names}, palette)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def entries(self) -> list[LegendClass]:
        return [LegendClass(*entry) for entry in zip(self.names, self.colours, strict=True)]

    @property
    def code_lookup(self) -> Array:
        """The raster value of each class index. Index NODATA_CODE holds the nodata value."""
        dtype = np.min_scalar_type(max(self.codes) + 1)
        lookup = np.full(NODATA_CODE + 1, np.iinfo(dtype).max if 0 in self.codes else 0, dtype)
        lookup[: len(self)] = self.codes
        return lookup

    @property
    def raster_style(self) -> RasterStyle:
        classes = dict(zip(self.codes, self.entries, strict=True))
        return RasterStyle(int(self.code_lookup[NODATA_CODE]), ["class"], classes)


def get_class_name(code: int, names: Mapping[int, str]) -> str:
    """Return the name of `code`, or "class CODE" if it has none."""
    return names.get(code) or f"class {code}"


def get_model_classes(model: Model) -> dict[int, str]:
    """Return the class names in a model's card, by code."""
    return {int(code): name for code, name in model.card.classes.items()}


def _generate_colour(class_index: int) -> Colour:
    if class_index < len(PALETTE):
        return PALETTE[class_index]
    lightness = (0.76, 0.27, 0.6)[class_index % 3]
    red, green, blue = colorsys.hls_to_rgb(class_index * _HUE_STEP % 1, lightness, 0.7)
    return round(255 * red), round(255 * green), round(255 * blue)
