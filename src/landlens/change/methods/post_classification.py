"""Post-classification comparison: extract the buildings of each date and compare the polygons."""

from __future__ import annotations

from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.parameters import BUNDLED_MODEL, ExtractionOptions
from landlens.change.building_matching import DEFAULT_THRESHOLD
from landlens.change.image_pair import ImagePair
from landlens.change.methods.base import ChangeDetection, ChangeMethod
from landlens.change.methods.building_comparison import BuildingComparer
from landlens.change.parameters import ChangeParameters
from landlens.models.model import Model
from landlens.workflow.job_context import JobContext


class PostClassificationMethod(ChangeMethod):
    """Classification of buildings as new, demolished or altered."""

    def __init__(self, parameters: ChangeParameters, pair: ImagePair) -> None:
        super().__init__(parameters, pair)
        model = Model.open(parameters.model or BUNDLED_MODEL, "buildings", parameters.device)
        self.model_fingerprint = model.fingerprint
        # No minimum confidence is needed, because each polygon must also exceed the threshold.
        options = ExtractionOptions(min_area=parameters.min_area, min_confidence=0)
        threshold = (
            DEFAULT_THRESHOLD if parameters.threshold is None else float(parameters.threshold)
        )
        self.comparer = BuildingComparer(BuildingExtractor(model, options), threshold)

    def score_change(self, context: JobContext, pair: ImagePair) -> ChangeDetection:
        changes = self.comparer.compare_buildings(context, pair)
        model_name = self.comparer.extractor.model.name
        return ChangeDetection(
            changes.score,
            self.comparer.threshold,
            "mean difference in roof probability",
            object_codes=changes.codes,
            is_object_based=True,
            properties={
                "Method": f"Buildings extracted from each date by {model_name}, then compared",
                "Altered": "An added or removed part of a building that exists on both dates",
            },
            warnings=changes.warnings,
        )
