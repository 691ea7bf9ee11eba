"""A loaded model and its inference methods."""

from __future__ import annotations

import hashlib
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from landlens.array_types import Array
from landlens.engine.tiled_inference import Tiling
from landlens.errors import InputError, require_extra
from landlens.geometry.grid import Grid
from landlens.io.backend import Pixels
from landlens.io.bands import build_expected_bands, match_bands
from landlens.io.input_types import PathLike
from landlens.io.source import Source
from landlens.models.card import TASK_COMMANDS, ModelCard
from landlens.models.onnx_file import read_model
from landlens.models.onnx_runtime import InferenceFunction, create_onnx_inference_function
from landlens.models.preprocessing import compute_model_grid
from landlens.models.registry import locate_model

if TYPE_CHECKING:
    import onnx

_MAX_CACHED_FUNCTIONS = 8

_cache_lock = threading.Lock()
# By model fingerprint and device, in insertion order.
_inference_functions: dict[tuple[str, str], InferenceFunction] = {}


@dataclass(frozen=True, eq=False)
class Model:
    """A picklable model with its weights. Each process initialises it once, on first use."""

    # The bundled name or the file name, without its directory.
    name: str
    card: ModelCard
    # The serialised ONNX graph, and its SHA-256 digest.
    content: bytes = field(repr=False)
    fingerprint: str
    device: str = "cpu"

    @classmethod
    def open(cls, model: PathLike, task: str | None = None, device: str = "cpu") -> Model:
        """Open a bundled model or a model file, and check its `task` and that it initialises."""
        name, path = locate_model(model)
        content, card = read_model(path, name)
        if task not in (None, card.task):
            raise InputError(
                f"{name} is a {card.task} model, not a {task} model. Use it with "
                f"'landlens {TASK_COMMANDS[card.task]}', or see 'landlens models'."
            )
        fingerprint = hashlib.sha256(content).hexdigest()
        instance = cls(name, card, content, fingerprint, device.strip().lower())
        instance._get_inference_function()
        return instance

    @classmethod
    def from_graph(cls, graph: onnx.ModelProto, card: ModelCard, name: str = "model") -> Model:
        """Create a CPU model from an in-memory graph."""
        content = graph.SerializeToString()
        return cls(name, card, content, hashlib.sha256(content).hexdigest())

    @property
    def tiling(self) -> Tiling:
        return Tiling(**self.card.tiling)

    def run(self, *inputs: Array) -> list[Array]:
        """Return the graph's outputs. `inputs` are in graph order and include the batch axis."""
        return self._get_inference_function()(inputs)

    def predict(self, *images: Pixels) -> Array:
        """Return the first output, (channels, rows, columns), for one tile of each image."""
        return self.run(*(self.fill_nodata(image)[None] for image in images))[0][0]

    def fill_nodata(self, image: Pixels) -> Array:
        """Return the values of `image`, with the training mean at the invalid pixels."""
        mean = self.card.normalisation.get("mean")
        if not mean or image.valid.all():
            return np.ascontiguousarray(image.values, np.float32)
        return np.where(image.valid, image.values, np.array(mean, np.float32)[:, None, None])

    def select_bands(self, source: Source) -> Source:
        """Return the bands of `source` that the model expects, by name or else by position."""
        return match_bands(source, build_expected_bands(self.card.bands), expected_by=self.name)

    def compute_input_grid(self, grid: Grid) -> Grid:
        """Return `grid` at the model's ground pixel size."""
        return compute_model_grid(grid, self.card, self.name)

    def _get_inference_function(self) -> InferenceFunction:
        key = self.fingerprint, self.device
        with _cache_lock:
            if key not in _inference_functions:
                if len(_inference_functions) >= _MAX_CACHED_FUNCTIONS:
                    del _inference_functions[next(iter(_inference_functions))]
                _inference_functions[key] = self._create_inference_function()
            return _inference_functions[key]

    def _create_inference_function(self) -> InferenceFunction:
        if self.device == "cpu":
            return create_onnx_inference_function(self.content, self.name)
        require_extra("train", "torch", f'`device="{self.device}"`')
        from landlens.training.onnx_import import create_torch_inference_function

        return create_torch_inference_function(self.content, self.card, self.name, self.device)
