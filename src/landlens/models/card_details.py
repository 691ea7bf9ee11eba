"""Typed views of a model card's `details`. The field names are stored in model files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class TaskDetails:
    """The metadata that only one task needs."""

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the stored details. Missing keys take their defaults; unknown keys are ignored."""
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored})

    def as_dict(self) -> dict[str, Any]:
        """Return the value of `ModelCard.details`, without the optional fields at their default."""
        required_keys = self._get_required_keys()
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if field.name in required_keys or getattr(self, field.name) != field.default
        }

    def _get_required_keys(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class ChangeDetails(TaskDetails):
    # The data type of the training images.
    dtype: str | None = None
    # Whether every image is rescaled to `ModelCard.normalisation`, regardless of its units.
    stretch_each_image: bool = False


@dataclass(frozen=True, kw_only=True)
class BuildingDetails(TaskDetails):
    # Feature channels that follow the two probabilities in the network output.
    feature_count: int = 0
    # Whether dehazing and colour equalisation are applied by default.
    dehaze: bool = True
    enhance: bool = False
    # The calibrated factor from area uncertainty to the half-width of the area range.
    range_scale: float | None = None
    # The fields of `CorrelationTest`.
    correlation_test: dict[str, Any] | None = None
    # The default number of views that are averaged.
    view_count: int | None = None
    # Whether the graph accepts only tiles of exactly `tiling.size`.
    has_fixed_tile_size: bool = False
    # Whether the tiles in which the bundled `buildings-fast` detects nothing are skipped.
    uses_screening: bool = False


@dataclass(frozen=True, kw_only=True)
class FusionDetails(TaskDetails):
    # Whether the network takes each reference's coarse image and merges the references itself.
    takes_pairs: bool = False
    # The coarse pixel size of the training data, in fine pixels.
    ratio: float | None = None

    def _get_required_keys(self) -> tuple[str, ...]:
        return ("takes_pairs",)


@dataclass(frozen=True, kw_only=True)
class LandCoverDetails(TaskDetails):
    # The RGB colour of each class.
    colours: list[list[int]] | None = None
    height_bands: int = 0
    # The minimum and the maximum of each height band in training.
    height_range: list[list[float]] | None = None
    wavelengths_nm: list[float] | None = None
    # Indices of the input bands that were excluded from training. None without spectral input.
    unused_bands: list[int] | None = None
    # The median, over the training pixels, of the mean absolute band value.
    brightness: float | None = None
    # The mean spectrum of each class.
    mean_spectra: list[list[float]] | None = None
    # The ISO dates of a stack of images, including those whose bands were excluded.
    dates: list[str] | None = None
    # The fields of `GapFiller`.
    gap_filler: dict[str, Any] | None = None
    # The result of `ApplicabilityModel.as_dict`.
    applicability: dict[str, Any] | None = None
    # The power of the class probabilities that calibrates the confidence. None if uncalibrated.
    confidence_exponent: float | None = None

    def _get_required_keys(self) -> tuple[str, ...]:
        has_spectra = self.unused_bands is not None
        return ("height_bands", "wavelengths_nm") if has_spectra else ("height_bands",)
