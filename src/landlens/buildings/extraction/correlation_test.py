"""The correlation test of Huang, Xiang and Yu, which classifies a region as building or not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from landlens.array_types import Array


@dataclass(frozen=True)
class CorrelationTest:
    """Threshold on the Pearson correlation of a region's boundary features with a reference.

    The field names are stored in model cards.

    Attributes
    ----------
    reference : list of float
        Mean feature vector of the buildings in the calibration data.
    threshold : float
        A region with a higher correlation is a building.
    """

    reference: list[float]
    threshold: float

    @classmethod
    def fit(
        cls, features: Array, building_areas: Array, background_areas: Array
    ) -> CorrelationTest | None:
        """Fit the test that classifies the most area correctly; None if no region is a building.

        `features` has shape (regions, features). The other parameters give each region's area
        inside and outside the reference buildings.
        """
        is_building = building_areas > background_areas
        if not is_building.any():
            return None
        reference = features[is_building].mean(axis=0).round(5).tolist()
        correlations = cls(reference, -1).compute_correlations(features)
        order = np.argsort(correlations)
        rejection_gains = np.cumsum([0, *(background_areas - building_areas)[order]])[:-1]
        levels = np.array([-1, *correlations[order]])
        best_index = int(rejection_gains.argmax())
        return cls(reference, round(float(levels[best_index : best_index + 2].mean()), 5))

    def compute_correlations(self, features: Array) -> Array:
        """Return the correlation of each row of `features` with `reference`."""
        centred = features - features.mean(axis=1, keepdims=True)
        reference = np.array(self.reference) - np.mean(self.reference)
        norms = np.linalg.norm(centred, axis=1) * np.linalg.norm(reference)
        return centred @ reference / (norms + 1e-12)

    def classify_regions(self, features: Array) -> Array:
        """Return whether each row of `features` is a building."""
        return self.compute_correlations(features) > self.threshold
