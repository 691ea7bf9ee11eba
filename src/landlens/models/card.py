"""The model card: a model's task, expected input, provenance and scores."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from landlens.errors import InputError
from landlens.io.json_encoder import convert_to_json_types
from landlens.models.card_details import (
    BuildingDetails,
    ChangeDetails,
    FusionDetails,
    LandCoverDetails,
)

CARD_FORMAT_VERSION = 1
# The command that runs a model of each task.
TASK_COMMANDS = {
    "change": "change",
    "buildings": "measure",
    "fusion": "fuse",
    "landcover": "classify",
}


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """The metadata in a model file. The field names are part of the file format."""

    task: str
    # These three fields rebuild the network in PyTorch. ONNX Runtime needs none of them.
    architecture: str
    architecture_version: int = 1
    architecture_options: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    # The common name of each band of one image, or "band N" for an unnamed band.
    bands: list[str] = field(default_factory=list)
    # The "mean" and "deviation" of each band in training. The graph applies them.
    normalisation: dict[str, list[float]] = field(default_factory=dict)
    pixel_size_m: float | None = None
    # The fields of `engine.tiled_inference.Tiling`.
    tiling: dict[str, int] = field(default_factory=dict)
    threshold: float | None = None
    # Class names by code. The codes are strings, because they are JSON keys.
    classes: dict[str, str] = field(default_factory=dict)
    training_data: str = ""
    terms: str = ""
    scores: dict[str, float | None] = field(default_factory=dict)
    # The data on which `scores` were computed, and what else was selected on those data.
    scored_on: str = ""
    # Task metadata as stored. Read it through the typed properties below.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def change_details(self) -> ChangeDetails:
        return ChangeDetails.from_dict(self.details)

    @property
    def building_details(self) -> BuildingDetails:
        return BuildingDetails.from_dict(self.details)

    @property
    def fusion_details(self) -> FusionDetails:
        return FusionDetails.from_dict(self.details)

    @property
    def landcover_details(self) -> LandCoverDetails:
        return LandCoverDetails.from_dict(self.details)

    def as_dict(self) -> dict[str, Any]:
        """Return the JSON object that is stored in a model file."""
        return convert_to_json_types({"format": CARD_FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str, model_name: str) -> ModelCard:
        """Parse and validate a stored card. `model_name` is used in error messages."""

        def build_error(cause: str) -> InputError:
            return InputError(
                f"The model card in {model_name} is corrupt: {cause}. Copy the file again."
            )

        try:
            stored = json.loads(text)
            is_newer_format = stored["format"] > CARD_FORMAT_VERSION
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise build_error("it is not a JSON object with a format number") from error
        if is_newer_format:
            raise InputError(
                f"{model_name} has format {stored['format']}, written by a newer landlens; this "
                f"version reads format {CARD_FORMAT_VERSION}. Upgrade landlens."
            )
        values = {f.name: stored[f.name] for f in fields(cls) if f.name in stored}
        for key, value in {"task": None, "architecture": None, **values}.items():
            if not _FIELD_VALIDATORS.get(key, _is_string)(value):
                raise build_error(f"the field {key!r} is invalid")
        card = cls(**values)
        if any(len(statistic) != len(card.bands) for statistic in card.normalisation.values()):
            raise build_error("the field 'normalisation' does not have one value per band")
        return card


_Validator = Callable[[Any], bool]


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_optional_number(value: Any) -> bool:
    return value is None or _is_finite_number(value)


def _is_tiling(value: Any) -> bool:
    return isinstance(value, dict) and all(
        key in ("size", "overlap", "multiple") and isinstance(length, int)
        for key, length in value.items()
    )


def _build_list_validator(is_valid_item: _Validator) -> _Validator:
    return lambda value: isinstance(value, list) and all(map(is_valid_item, value))


def _build_dict_validator(is_valid_value: _Validator) -> _Validator:
    return lambda value: isinstance(value, dict) and all(map(is_valid_value, value.values()))


# Fields that are not listed are strings.
_FIELD_VALIDATORS: dict[str, _Validator] = {
    "task": lambda value: _is_string(value) and value in TASK_COMMANDS,
    "architecture_version": lambda value: isinstance(value, int),
    "architecture_options": lambda value: isinstance(value, dict),
    "bands": _build_list_validator(_is_string),
    "normalisation": _build_dict_validator(_build_list_validator(_is_finite_number)),
    "pixel_size_m": lambda value: value is None or (_is_finite_number(value) and value > 0),
    "tiling": _is_tiling,
    "threshold": _is_optional_number,
    "classes": _build_dict_validator(_is_string),
    "scores": _build_dict_validator(_is_optional_number),
    "details": lambda value: isinstance(value, dict),
}
