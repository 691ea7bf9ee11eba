"""A batch's polygon counts and accuracy, from the fragments that `scene_merging` saved."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from landlens.array_types import Array
from landlens.engine.components.fragments import FragmentMerger
from landlens.evaluation.classification_metrics import ClassificationMetrics
from landlens.evaluation.object_metrics import ObjectMetrics
from landlens.evaluation.polygon_matching import MIN_MATCH_IOU
from landlens.workflow.polygons.scene_merging import PREDICTED, REFERENCE
from landlens.workflow.zonal_statistics import PolygonStatistics, sum_overlaps


class PooledPolygons:
    """The polygons of a batch, each of which is a set of linked fragments.

    Parameters
    ----------
    paths : mapping
        The file of each scene, from `SceneMerger.get_path`.
    """

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._scenes: dict[str, dict[str, Array]] = {}
        for name, path in paths.items():
            with np.load(path) as arrays:
                self._scenes[name] = {key: arrays[key] for key in arrays if "wkb" not in key}
        self._labels = {role: self._label_fragments(role) for role in (PREDICTED, REFERENCE)}

    def count_polygons(self) -> int:
        """Return the number of polygons in all scenes."""
        return int(np.count_nonzero(self._sum_by_polygon(PREDICTED, f"{PREDICTED}_exists")))

    def count_by_zone(self, scene_names: Collection[str], zone_count: int) -> Array:
        """Return the number of polygons of the scenes `scene_names` in each zone."""
        scenes = {name: self._scenes[name] for name in scene_names}
        overlaps = sum_overlaps(
            np.concatenate([arrays["zone_zone_indices"] for arrays in scenes.values()]),
            self._get_labels(PREDICTED, "zone_polygon_indices", scenes),
            np.concatenate([arrays["zone_areas"] for arrays in scenes.values()]),
        )
        count_majority = next(iter(scenes.values()))["count_majority"]
        areas = self._sum_by_polygon(PREDICTED, f"{PREDICTED}_areas") if count_majority else None
        return PolygonStatistics.from_overlaps(overlaps, zone_count, areas).counts

    def compute_scores(self, scores: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Pool the accuracy of one or more scenes, whose own metrics are `scores`."""
        scenes = {name: self._scenes[name] for name in scores}
        classes = next(iter(scores.values()))["classes"]
        pixel_metrics = ClassificationMetrics(
            [entry["code"] for entry in classes],
            [entry["name"] for entry in classes],
            np.sum([arrays["confusion"] for arrays in scenes.values()], axis=0),
            sum(metrics["unscored_pixels"] for metrics in scores.values()),
        )
        area_fields = {"area_m2" if "true_area_m2" in m else "area_px" for m in scores.values()}
        if len(area_fields) > 1 or not all("is_scored" in arrays for arrays in scenes.values()):
            return pixel_metrics.as_dict()
        areas = self._sum_by_polygon(PREDICTED, f"{PREDICTED}_areas", scenes)
        reference_areas = self._sum_by_polygon(REFERENCE, f"{REFERENCE}_areas", scenes)
        reference_labels, labels, overlap_areas = sum_overlaps(
            self._get_labels(REFERENCE, "pair_reference_indices", scenes),
            np.array(
                [
                    self._labels[PREDICTED][name][index]
                    for arrays in scenes.values()
                    for name, index in zip(
                        arrays["pair_scenes"], arrays["pair_targets"], strict=True
                    )
                ],
                np.int64,
            ),
            np.concatenate([arrays["pair_areas"] for arrays in scenes.values()]),
        )
        union_areas = areas[labels] + reference_areas[reference_labels] - overlap_areas
        is_match = overlap_areas > MIN_MATCH_IOU * union_areas
        matched_areas = np.full(len(areas), np.nan)
        matched_areas[labels[is_match]] = reference_areas[reference_labels[is_match]]
        is_scored = (areas > 0) & (self._sum_by_polygon(PREDICTED, "is_scored", scenes) > 0)
        return ObjectMetrics(
            pixel_metrics,
            reference_count=int(np.count_nonzero(reference_areas)),
            reference_polygons=np.empty(0, object),
            is_scored=is_scored,
            predicted_areas=areas[is_scored],
            lower_bounds=self._sum_by_polygon(PREDICTED, "lower_bounds", scenes)[is_scored],
            upper_bounds=self._sum_by_polygon(PREDICTED, "upper_bounds", scenes)[is_scored],
            matched_areas=matched_areas[is_scored],
            confusion_areas=np.sum([a["confusion_areas"] for a in scenes.values()], axis=0),
            area_field=area_fields.pop(),
        ).as_dict()

    def _label_fragments(self, role: str) -> dict[str, Array]:
        """Return, by scene, the polygon label of each fragment."""
        scenes = {name: a for name, a in self._scenes.items() if f"{role}_exists" in a}
        sizes = [len(arrays[f"{role}_exists"]) for arrays in scenes.values()]
        offsets = dict(zip(scenes, np.cumsum([0, *sizes]), strict=False))
        merger = FragmentMerger()
        for name, arrays in scenes.items():
            # A scene that is no longer completed has no offset, and -1 is no link.
            targets = zip(
                arrays[f"{role}_link_scenes"], arrays[f"{role}_link_targets"], strict=True
            )
            merger.add_links(
                offsets[name] + arrays[f"{role}_link_indices"],
                np.array([offsets[s] + index if s in offsets else -1 for s, index in targets], int),
            )
        labels = merger.pop_component_labels(sum(sizes)).astype(np.int64)
        return dict(zip(scenes, np.split(labels, np.cumsum(sizes, dtype=int)), strict=False))

    def _get_labels(self, role: str, key: str, scenes: Mapping[str, Mapping[str, Array]]) -> Array:
        """Return the polygon labels of the fragments that the array `key` of `scenes` indexes."""
        return np.concatenate([self._labels[role][name][a[key]] for name, a in scenes.items()])

    def _sum_by_polygon(self, role: str, key: str, scene_names: Collection[str] = ()) -> Array:
        """Sum the array `key`, with one value per fragment, over `scene_names` or all scenes."""
        names = scene_names or self._scenes
        labels = np.concatenate([self._labels[role][name] for name in names])
        values = np.concatenate([self._scenes[name][key] for name in names])
        return np.bincount(labels, values, sum(map(len, self._labels[role].values())))
