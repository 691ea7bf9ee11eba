"""Imagery in; a georeferenced map, polygons with true areas and a report out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from landlens._version import __version__ as __version__
from landlens.errors import InputError as InputError
from landlens.errors import LandlensError as LandlensError
from landlens.errors import LandlensWarning as LandlensWarning
from landlens.errors import OutputError as OutputError

if TYPE_CHECKING:
    from landlens.area_estimation.outputs import EstimationResult as EstimationResult
    from landlens.area_estimation.outputs import SampleResult as SampleResult
    from landlens.area_estimation.pipeline import draw_samples as draw_samples
    from landlens.area_estimation.pipeline import estimate_areas as estimate_areas
    from landlens.buildings.outputs import BuildingResult as BuildingResult
    from landlens.buildings.pipeline import measure_buildings as measure_buildings
    from landlens.buildings.training.pipeline import train_buildings as train_buildings
    from landlens.change.outputs import ChangeResult as ChangeResult
    from landlens.change.pipeline import detect_change as detect_change
    from landlens.change.training.pipeline import train_change as train_change
    from landlens.demo.runner import run_demo as run_demo
    from landlens.evaluation.classification_metrics import (
        ClassificationMetrics as ClassificationMetrics,
    )
    from landlens.evaluation.image_metrics import ImageMetrics as ImageMetrics
    from landlens.evaluation.pipeline import evaluate as evaluate
    from landlens.flight_planning.outputs import FlightPlanResult as FlightPlanResult
    from landlens.flight_planning.pipeline import plan_flight as plan_flight
    from landlens.fusion.outputs import FusionResult as FusionResult
    from landlens.fusion.pipeline import fuse as fuse
    from landlens.fusion.training.pipeline import train_fusion as train_fusion
    from landlens.geometry.grid import Grid as Grid
    from landlens.io.inspection import info as info
    from landlens.io.reader import open_source as open_source
    from landlens.io.source import Source as Source
    from landlens.landcover.outputs import LandCoverResult as LandCoverResult
    from landlens.landcover.pipeline import classify as classify
    from landlens.models.registry import list_models as list_models
    from landlens.models.registry import model_card as model_card
    from landlens.orthomosaic.outputs import MosaicResult as MosaicResult
    from landlens.orthomosaic.pipeline import make_mosaic as make_mosaic
    from landlens.restoration.outputs import RestorationResult as RestorationResult
    from landlens.restoration.pipeline import restore as restore
    from landlens.training.runner import TrainedModel as TrainedModel
    from landlens.workflow.job_result import Result as Result

# Each module is imported on first access, so that `import landlens` and `--help` stay fast.
_MODULES_BY_EXPORT = {
    "BuildingResult": "buildings.outputs",
    "ChangeResult": "change.outputs",
    "ClassificationMetrics": "evaluation.classification_metrics",
    "EstimationResult": "area_estimation.outputs",
    "FlightPlanResult": "flight_planning.outputs",
    "FusionResult": "fusion.outputs",
    "Grid": "geometry.grid",
    "ImageMetrics": "evaluation.image_metrics",
    "LandCoverResult": "landcover.outputs",
    "MosaicResult": "orthomosaic.outputs",
    "RestorationResult": "restoration.outputs",
    "Result": "workflow.job_result",
    "SampleResult": "area_estimation.outputs",
    "Source": "io.source",
    "TrainedModel": "training.runner",
    "classify": "landcover.pipeline",
    "detect_change": "change.pipeline",
    "draw_samples": "area_estimation.pipeline",
    "estimate_areas": "area_estimation.pipeline",
    "evaluate": "evaluation.pipeline",
    "fuse": "fusion.pipeline",
    "info": "io.inspection",
    "list_models": "models.registry",
    "make_mosaic": "orthomosaic.pipeline",
    "measure_buildings": "buildings.pipeline",
    "model_card": "models.registry",
    "open_source": "io.reader",
    "plan_flight": "flight_planning.pipeline",
    "restore": "restoration.pipeline",
    "run_demo": "demo.runner",
    "train_buildings": "buildings.training.pipeline",
    "train_change": "change.training.pipeline",
    "train_fusion": "fusion.training.pipeline",
}

__all__ = ["InputError", "LandlensError", "LandlensWarning", "OutputError", *_MODULES_BY_EXPORT]


def __dir__() -> list[str]:
    return sorted(__all__)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module 'landlens' has no attribute {name!r}")
    return getattr(import_module(f"landlens.{_MODULES_BY_EXPORT[name]}"), name)
