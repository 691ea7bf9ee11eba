"""The interfaces of a land-cover method and of the classifier that it fits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from landlens.array_types import Array
from landlens.landcover.inputs import ClassificationScene, InputWindow
from landlens.landcover.methods.component_projection import ComponentProjection
from landlens.landcover.methods.pixel_features import PixelFeatures, read_pixel_features
from landlens.landcover.parameters import LandCoverParameters
from landlens.landcover.pixel_sampler import PixelSamples, evaluate_at_positions
from landlens.landcover.training.spatial_folds import SpatialFold
from landlens.models.model import Model
from landlens.report.charts import LineChart
from landlens.workflow.job_context import JobContext

if TYPE_CHECKING:
    import onnx

ModelFunction = Callable[..., Sequence[Array]]


class PixelClassifier(Protocol):
    """A picklable classifier whose result for a pixel is independent of the enclosing window."""

    @property
    def halo(self) -> int:
        """The number of context pixels required on each side."""

    def predict_probabilities(self, pixels: InputWindow, pixel_mask: Array) -> Array:
        """Return (classes, rows, columns) probabilities, defined at least within `pixel_mask`.

        `pixel_mask` selects only valid pixels, and at least one.
        """


@dataclass(frozen=True)
class FittedClassifier:
    """The result of `LandCoverMethod.fit`."""

    classifier: PixelClassifier
    # A function, because the models of cross-validation folds are not exported.
    export_graph: Callable[[], onnx.ModelProto]
    description: str
    architecture_options: dict[str, Any]
    charts: Sequence[LineChart] = ()
    version: int = 1


class HeldOutPrediction(NamedTuple):
    """The predictions for the tested samples, with one row per sample."""

    sample_indices: Array
    fold_indices: Array
    # Of shape (samples, classes). No choice that they depend on has used the sample's fold.
    probabilities: Array
    # Those of the configuration that the final model has.
    calibration_probabilities: Array


class FoldSchedule(NamedTuple):
    """Regions are split into `fold_count` folds, of which the first `evaluated_count` are used."""

    fold_count: int
    evaluated_count: int


class LandCoverMethod(ABC):
    """A method bound to the training samples of one scene.

    Attributes
    ----------
    features : PixelFeatures
        The spectra and the height features of every sample.
    projection : ComponentProjection
        Fitted on every sample, without the labels.
    """

    fold_schedule: ClassVar[FoldSchedule]
    # Whether the fitted model runs on the `device` parameter rather than on the CPU.
    uses_device: ClassVar[bool]
    # Whether the method selects its settings in `predict_held_out`, even without `validate`.
    requires_folds: ClassVar[bool] = False
    features: PixelFeatures

    def __init__(
        self,
        context: JobContext,
        scene: ClassificationScene,
        samples: PixelSamples,
        parameters: LandCoverParameters,
    ) -> None:
        self.context = context
        self.scene = scene
        self.samples = samples
        self.parameters = parameters
        self.features = read_pixel_features(context, scene, samples, self.texture_radii)
        height_band_count = scene.height.band_count if scene.height else 0
        self.projection = ComponentProjection.fit(self.features, height_band_count)

    @property
    def texture_radii(self) -> tuple[int, ...]:
        """The window radii of the height texture in `features`. Empty for the raw height bands."""
        return ()

    @property
    @abstractmethod
    def default_buffer(self) -> int:
        """The distance, in pixels, within which training pixels would bias a test pixel."""

    def predict_held_out(self, folds: Sequence[SpatialFold]) -> HeldOutPrediction:
        """Fit without each of the non-empty `folds`, and predict its test pixels."""
        samples = self.samples
        fold_indices, predictors = np.full(len(samples), -1), []
        for fold_index, (train_mask, test_mask) in enumerate(folds):
            # A fold may lack some classes, so the others are renumbered from 0.
            classes, targets = np.unique(samples.class_indices[train_mask], return_inverse=True)
            classifier = self.fit(train_mask, targets, f"Fold {fold_index + 1}").classifier
            predictors.append(partial(_predict_at_indices, classifier, classes, len(samples.codes)))
            fold_indices[test_mask] = fold_index
        tested = np.flatnonzero(fold_indices >= 0)
        (probabilities,) = evaluate_at_positions(
            self.context,
            "Validating",
            self.scene,
            samples.positions[tested],
            predictors,
            halo=classifier.halo,
            function_indices=fold_indices[tested],
        )
        return HeldOutPrediction(tested, fold_indices[tested], probabilities, probabilities)

    @abstractmethod
    def fit(self, sample_mask: Array, class_indices: Array, name: str) -> FittedClassifier:
        """Fit a classifier on the samples in `sample_mask`.

        `class_indices` are consecutive from 0, one per selected sample. `name` identifies the fit
        in progress output and in the cache directory.
        """

    @staticmethod
    @abstractmethod
    def load_classifier(model: Model, smooth: bool) -> PixelClassifier | None:
        """Return the classifier of a saved model, or None if its version is unsupported."""


def _predict_at_indices(
    classifier: PixelClassifier,
    fold_classes: Array,
    class_count: int,
    pixels: InputWindow,
    indices: tuple[Array, Array],
) -> list[Array]:
    """Return one row per index, with 0 for the classes that are not in `fold_classes`.

    If the classifier returns several sets of class probabilities, so does each row.
    """
    pixel_mask = np.zeros(pixels.window.shape, bool)
    pixel_mask[indices] = True
    predicted = classifier.predict_probabilities(pixels, pixel_mask)[:, *indices].T
    predicted = predicted.reshape(len(predicted), -1, len(fold_classes))
    probabilities = np.zeros((*predicted.shape[:2], class_count), np.float32)
    probabilities[..., fold_classes] = predicted
    return [probabilities.reshape(len(predicted), -1)]
