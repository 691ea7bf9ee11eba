"""The interface of change detection methods, and the table that selects one."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from landlens.change.image_pair import ImagePair
from landlens.change.parameters import ChangeParameters
from landlens.engine.block_store import BlockStore
from landlens.numerics.histogram import Histogram
from landlens.workflow.job_context import JobContext

# Classes are imported on first use, so that a run loads only the dependencies of its method.
METHODS = {
    "auto": "auto:AutoMethod",
    "cva": "unsupervised:CvaMethod",
    "irmad": "unsupervised:IrmadMethod",
    "post-classification": "post_classification:PostClassificationMethod",
    # Not a value of `method`: selected by `model`.
    "neural-network": "neural_network:ChangeNetworkMethod",
}


@dataclass(frozen=True)
class ChangeDetection:
    """The output of a method, before thresholding.

    Attributes
    ----------
    score : BlockStore
        Float32 on the grid of `before`, NaN where either date is nodata.
    threshold : float
        The method's default threshold.
    threshold_description : str
        How `threshold` was selected, for the report.
    histogram : Histogram, optional
        Histogram of `score`, if the method has computed it.
    has_thumbnails : bool
        Whether `score` stores thumbnails named "before" and "after".
    needs_closing : bool
        Whether to apply morphological closing. Per-pixel scores leave gaps inside an object,
        whereas the gaps in a network's output separate adjacent objects.
    min_mean_score_factor : float
        Minimum mean score of a connected component, as a multiple of `threshold`.
    pixel_types : BlockStore, optional
        The `ChangeType` that each pixel has if it is changed. A connected component takes the
        type of most of its pixels. By default the type is OTHER.
    object_codes : BlockStore, optional
        The `ChangeType` of each changed building, and 0 elsewhere. Where `score` exceeds the
        threshold, these pixels form polygons that are separate from adjacent change.
    is_object_based : bool
        Whether `object_codes`, with 255 for nodata, is the final map, whatever `score` is.
    properties : mapping of str to str
        Rows of the report's method section.
    warnings : sequence of str
    metrics : mapping
        Additional entries of summary.json.
    """

    score: BlockStore
    threshold: float
    threshold_description: str
    histogram: Histogram | None = None
    has_thumbnails: bool = False
    needs_closing: bool = False
    min_mean_score_factor: float = 0.0
    pixel_types: BlockStore | None = None
    object_codes: BlockStore | None = None
    is_object_based: bool = False
    properties: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)


class ChangeMethod(ABC):
    """A method that scores change.

    The constructor runs before any output is written. It loads the model, if there is one, and
    validates it against `pair`.
    """

    model_fingerprint: str | None = None

    def __init__(self, parameters: ChangeParameters, pair: ImagePair) -> None:
        self.parameters = parameters

    @abstractmethod
    def score_change(self, context: JobContext, pair: ImagePair) -> ChangeDetection:
        """Compute the change score of a co-registered `pair`."""


def create_method(parameters: ChangeParameters, pair: ImagePair) -> ChangeMethod:
    """Instantiate the class in `METHODS` that `parameters` selects."""
    uses_network = parameters.method == "auto" and parameters.model is not None
    class_path = METHODS["neural-network" if uses_network else parameters.method]
    method_class: type[ChangeMethod] = pkgutil.resolve_name(f"{__package__}.{class_path}")
    return method_class(parameters, pair)
