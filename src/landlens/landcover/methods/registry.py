"""The land-cover methods by name."""

from __future__ import annotations

from landlens.errors import InputError
from landlens.landcover.methods.a3clnn import A3CLNNMethod
from landlens.landcover.methods.base import LandCoverMethod, PixelClassifier
from landlens.landcover.methods.ensemble_method import EnsembleMethod
from landlens.models.model import Model

# The name is both the `method` parameter and the architecture in the model card.
METHODS: dict[str, type[LandCoverMethod]] = {"auto": EnsembleMethod, "a3clnn": A3CLNNMethod}


def load_classifier(model: Model, smooth: bool) -> PixelClassifier:
    """Return the classifier that applies `model`."""
    card = model.card
    method = METHODS.get(card.architecture)
    classifier = method.load_classifier(model, smooth) if method else None
    if classifier is None:
        raise InputError(
            f"{model.name} has an unsupported architecture ({card.architecture}, version "
            f"{card.architecture_version}). Upgrade landlens, or train the model again."
        )
    return classifier
