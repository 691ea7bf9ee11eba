"""The extraction stages, shared by measurement, post-classification and training."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from landlens.buildings.area_uncertainty import DEFAULT_RANGE_SCALE, compute_area_uncertainty
from landlens.buildings.extraction.area_context import segment_with_context
from landlens.buildings.extraction.correlation_test import CorrelationTest
from landlens.buildings.extraction.polygonisation import PolygonisationOptions, polygonise_buildings
from landlens.buildings.extraction.segmentation import (
    RoofPredictor,
    SegmentationResult,
    segment_image,
)
from landlens.buildings.parameters import (
    DEFAULT_MIN_AREA_M2,
    DEFAULT_MIN_CONFIDENCE,
    DEFAULT_PIXEL_SIZE_M,
    ExtractionOptions,
)
from landlens.engine.block_engine import BlockEngine
from landlens.errors import InputError
from landlens.geometry.features import Features, transform_to_map
from landlens.geometry.grid import Grid
from landlens.io.source import Source
from landlens.models.model import Model
from landlens.models.registry import BUNDLED_MODEL_DIRECTORY

# For a model whose card states none.
_DEFAULT_VIEW_COUNT = 2
_SCREENING_MODEL_PATH = BUNDLED_MODEL_DIRECTORY / "buildings-fast.onnx"


@dataclass(frozen=True)
class BuildingExtractor:
    """A building model, and the options that override the defaults in its card.

    A model with feature channels follows the published pipeline by default: one view, and the
    correlation test instead of a minimum confidence.
    """

    model: Model
    options: ExtractionOptions

    def __post_init__(self) -> None:
        try:
            feature_count, test = self.feature_count, self.correlation_test
            has_valid_test = test is None or len(test.reference) == feature_count
            is_valid = has_valid_test and self.range_scale > 0 and self.view_count in range(1, 9)
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(f"The card of {self.model.name} is corrupt. Copy the file again.")

    @property
    def threshold(self) -> float:
        return self.options.threshold or self.model.card.threshold or 0.5

    @property
    def min_confidence(self) -> float:
        if self.options.min_confidence is not None:
            return self.options.min_confidence
        return 0 if self.feature_count else DEFAULT_MIN_CONFIDENCE

    @property
    def uses_dehazing(self) -> bool:
        if self.options.dehaze is not None:
            return self.options.dehaze
        return self.model.card.building_details.dehaze

    @property
    def uses_enhancement(self) -> bool:
        if self.options.enhance is not None:
            return self.options.enhance
        return self.model.card.building_details.enhance

    @property
    def view_count(self) -> int:
        view_count = self.options.views or self.model.card.building_details.view_count
        return view_count or (1 if self.feature_count else _DEFAULT_VIEW_COUNT)

    @cached_property
    def screening_model(self) -> Model | None:
        if not self.model.card.building_details.uses_screening:
            return None
        return Model.open(_SCREENING_MODEL_PATH, "buildings", self.model.device)

    @property
    def feature_count(self) -> int:
        return int(self.model.card.building_details.feature_count)

    @property
    def correlation_test(self) -> CorrelationTest | None:
        fields = self.model.card.building_details.correlation_test
        if fields is None or not self.options.correlation:
            return None
        return CorrelationTest(**fields)

    @property
    def range_scale(self) -> float:
        range_scale = self.model.card.building_details.range_scale
        return DEFAULT_RANGE_SCALE if range_scale is None else float(range_scale)

    def segment_roofs(
        self, engine: BlockEngine, image: Source, grid: Grid, full_grid: Grid | None = None
    ) -> SegmentationResult:
        """Segment `image` on the model's `grid`.

        If `image` is cropped to an area of interest, `full_grid` is its uncropped grid, from
        which the network reads context.
        """
        segment = partial(
            segment_image,
            engine,
            predictor=RoofPredictor(self.model, self.view_count, self.screening_model),
            dehaze=self.uses_dehazing,
            enhance=self.uses_enhancement,
        )
        if full_grid is None:
            return segment(image, grid, grid)
        return segment_with_context(engine, segment, image, grid, full_grid)

    def extract_polygons(
        self,
        engine: BlockEngine,
        segmentation: SegmentationResult,
        image_grid: Grid,
        *,
        include_rejected: bool = False,
    ) -> Iterator[Features]:
        """Yield batches of polygons in map coordinates.

        The fields are those of `polygonise_buildings`, and "area_uncertainty".
        """
        options = PolygonisationOptions(
            self.threshold,
            self.compute_min_pixel_area(image_grid, segmentation.grid),
            self.min_confidence,
            self.options.square,
            self.correlation_test,
            include_rejected,
        )
        for batch in polygonise_buildings(engine, segmentation.probabilities, options):
            uncertainty = compute_area_uncertainty(batch.geometries, batch.fields["confidence"])
            yield Features(
                transform_to_map(batch.geometries, segmentation.grid),
                {**batch.fields, "area_uncertainty": uncertainty},
                image_grid.crs,
            )

    def compute_min_pixel_area(self, image_grid: Grid, model_grid: Grid) -> float:
        """Return the minimum building area in pixels of `model_grid`."""
        min_area = self.options.min_area
        if min_area is not None and not image_grid.has_scale:
            return min_area * model_grid.window.size / image_grid.window.size
        pixel_size = self.model.card.pixel_size_m or DEFAULT_PIXEL_SIZE_M
        return (DEFAULT_MIN_AREA_M2 if min_area is None else min_area) / pixel_size**2
