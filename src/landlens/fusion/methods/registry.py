"""The fusion methods that need no model, by the value of the `method` parameter."""

from landlens.fusion.methods.base import FusionMethod
from landlens.fusion.methods.estarfm import EstarfmMethod
from landlens.fusion.methods.fitfc import FitFcMethod
from landlens.fusion.methods.fsdaf import FsdafMethod
from landlens.fusion.methods.ridge.predictor import RidgeMethod
from landlens.fusion.methods.starfm import StarfmMethod
from landlens.fusion.parameters import FusionMethodName

METHODS: dict[FusionMethodName, type[FusionMethod]] = {
    "auto": RidgeMethod,
    "starfm": StarfmMethod,
    "estarfm": EstarfmMethod,
    "fsdaf": FsdafMethod,
    "fitfc": FitFcMethod,
}
