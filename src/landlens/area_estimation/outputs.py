"""The summary values and typed results of sampling and estimation."""

from __future__ import annotations

from typing import Any

import numpy as np

from landlens.area_estimation.estimator import AreaEstimate
from landlens.area_estimation.strata import Strata
from landlens.array_types import Array
from landlens.workflow.job_result import Result

ESTIMATES_FILE = "estimates.csv"


class SampleResult(Result):
    """The result of `draw_samples`.

    Attributes
    ----------
    point_count : int
        Number of sample points.
    buffer_width_px : int
        Width of the buffer stratum around the rare classes, or 0 if there is none.
    strata : list of dict
        `stratum`, `name`, `mapped`, `area_m2` and `point_count` of each stratum.
    """

    default_vector = "samples"

    point_count: int
    buffer_width_px: int
    strata: list[dict[str, Any]]


class EstimationResult(Result):
    """The result of `estimate_areas`.

    Attributes
    ----------
    classes : list of dict
        Per class: `code`, `name`, `mapped_area_m2`, `area_m2`, `low_m2`, `high_m2`,
        `standard_error_m2`, `users_accuracy`, `producers_accuracy` and `additional_points`. If the
        map has no scale, the keys of the areas end in `_px`.
    overall_accuracy : float
        Estimated fraction of the map's area that is classified correctly.
    point_count : int
        Number of labelled points.
    """

    default_table = ESTIMATES_FILE

    classes: list[dict[str, Any]]
    overall_accuracy: float
    point_count: int


def describe_strata(strata: Strata, sizes: Array) -> list[dict[str, Any]]:
    """Return the summary entry of each non-empty stratum, which has `sizes` points."""
    class_map = strata.rule.class_map
    return [
        {
            "stratum": index + 1,
            "name": strata.names[index],
            "mapped": class_map.codes[strata.class_indices[index]],
            f"area_{_get_area_unit(strata)}": round(strata.areas[index], 2),
            "point_count": sizes[index],
        }
        for index in np.flatnonzero(strata.areas)
    ]


def describe_classes(
    strata: Strata, estimate: AreaEstimate, precision: float
) -> list[dict[str, Any]]:
    """Return the summary entry of each class, for a target `precision` in percent."""
    class_map, unit = strata.rule.class_map, _get_area_unit(strata)
    columns = {
        f"mapped_area_{unit}": estimate.mapped_areas.round(2),
        f"area_{unit}": estimate.areas.round(2),
        f"low_{unit}": estimate.lower_limits.round(2),
        f"high_{unit}": estimate.upper_limits.round(2),
        f"standard_error_{unit}": estimate.standard_errors.round(2),
        "users_accuracy": estimate.users_accuracies.round(6),
        "producers_accuracy": estimate.producers_accuracies.round(6),
    }
    point_counts = estimate.compute_additional_point_counts(precision / 100)
    return [
        {
            "code": int(code),
            "name": name,
            **{
                key: None if np.isnan(values[index]) else float(values[index])
                for key, values in columns.items()
            },
            "additional_points": None
            if np.isnan(point_counts[index])
            else int(point_counts[index]),
        }
        for index, (code, name) in enumerate(zip(class_map.codes, class_map.names, strict=True))
    ]


def _get_area_unit(strata: Strata) -> str:
    return "m2" if strata.rule.class_map.source.grid.has_scale else "px"
