"""The card of a new building model."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from landlens.models.card import ModelCard
from landlens.models.card_details import BuildingDetails
from landlens.networks.buildings import RGB_NORMALISATION, BuildingNetwork


def build_model_card(
    network: BuildingNetwork, architecture: str, options: dict[str, Any], pixel_size_m: float
) -> ModelCard:
    """Return the fields that `network` determines, without provenance, scores or calibration."""
    details = BuildingDetails(
        feature_count=network.feature_count,
        # The published method combines colour equalisation with the correlation test.
        enhance=network.feature_count > 0,
        has_fixed_tile_size=network.has_fixed_tile_size,
    )
    return ModelCard(
        task="buildings",
        architecture=architecture,
        architecture_version=network.version,
        architecture_options=options,
        description="Building footprints in colour imagery.",
        bands=["red", "green", "blue"],
        normalisation=RGB_NORMALISATION,
        pixel_size_m=pixel_size_m,
        tiling=asdict(network.tiling),
        threshold=network.threshold,
        details=details.as_dict(),
    )
