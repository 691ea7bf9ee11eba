"""The statistics of a mosaic, for its summary and its report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.blocks import compute_thumbnail_step
from landlens.geometry.crs import LONLAT, format_crs
from landlens.geometry.grid import Grid
from landlens.orthomosaic.compositing.seamlines import NO_PHOTO, Seamlines
from landlens.orthomosaic.reconstruction.ground_control import CheckPoint, ControlFit
from landlens.orthomosaic.reconstruction.scene_model import SceneModel
from landlens.orthomosaic.surface.dense_surface import THUMBNAIL_NAME, DenseSurface, SurfaceStatus

_OVERVIEW_SIZE = 1000
# As a fraction of a footprint.
_MIN_GAP_AREA = 0.01


@dataclass(frozen=True, eq=False)
class MosaicStatistics:
    """The coverage and residuals of a mosaic, for its summary and report."""

    scene: SceneModel
    seamlines: Seamlines
    # The removed blur length in pixels, by photo index.
    blur_lengths: Mapping[int, float]
    surface: DenseSurface | None
    output_grid: Grid

    def build_summary(self) -> dict[str, Any]:
        scene, log = self.scene, self.scene.exclusion_log
        georeferencing = scene.georeferencing
        gps_residuals = self._gps_residuals[scene.used_indices]
        return {
            "photos_used": len(scene.used_indices),
            "photos_total": len(scene.used_indices) + len(log.reasons),
            "photos_left_out": log.reasons,
            "photos_unmatched": self.unmatched_names,
            "stray_files": log.unrecognised_files,
            **summarise_grid(self.output_grid, scene.grid.transform.a),
            "covered_area_m2": round(self.covered_area, 1),
            "median_overlap": int(np.median(self.overlap_counts[self.overlap_counts > 0])),
            "tie_points": scene.reconstruction.observations.point_count,
            "tie_error_px": _compute_rms(self._reprojection_errors),
            "gps_residual_m": _compute_rms(gps_residuals[np.isfinite(gps_residuals)]),
            "gps_accuracy_m": self._gps_accuracy,
            "position_uncertainty_m": round(georeferencing.position_uncertainty_m, 3),
            "scale_uncertainty": round(georeferencing.scale_uncertainty, 5),
            **summarise_control(scene.control_fit, georeferencing.check_points),
            **self._summarise_surface(),
            "coverage_gaps": self.coverage_gaps,
            "flight_dates": sorted({scene.photos[i].date for i in scene.used_indices} - {""}),
            "cameras": self.camera_records,
            "photos": self.photo_records,
        }

    @cached_property
    def camera_records(self) -> list[dict[str, Any]]:
        scene, records = self.scene, []
        camera_ids = scene.priors.get_tag_values("camera_id")[scene.used_indices]
        _, first_indices, counts = np.unique(camera_ids, return_index=True, return_counts=True)
        for index, count in zip(scene.used_indices[first_indices], counts.tolist(), strict=True):
            photo, intrinsics = scene.photos[index], scene.poses.intrinsics[index]
            focal_length, x, y = (intrinsics[:3] * photo.long_side).tolist()
            records.append(
                {
                    "name": photo.camera_name,
                    "photo_count": count,
                    "width": photo.width,
                    "height": photo.height,
                    "tagged_focal_length_px": round(photo.focal_length * photo.long_side, 1),
                    "focal_length_px": round(focal_length, 1),
                    "principal_x_px": round(x + photo.width / 2, 1),
                    "principal_y_px": round(y + photo.height / 2, 1),
                    **dict(zip(("k1", "k2", "k3"), intrinsics[3:].round(5).tolist(), strict=True)),
                }
            )
        return records

    @cached_property
    def coverage_gaps(self) -> list[dict[str, float]]:
        """The areas between the cameras that fewer than two photos cover, largest first."""
        scene, (shape, footprints) = self.scene, self.overview_footprints
        grid = scene.grid.downsample(max(scene.grid.shape) / _OVERVIEW_SIZE)
        hull = cv2.convexHull(footprints.mean(axis=1).astype(np.int32))
        mask = np.zeros(shape, np.uint8)
        cv2.fillConvexPoly(mask, hull, (1,))
        mask &= self.overlap_counts < 2
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
        depths, sizes = (
            cv2.distanceTransform(mask, cv2.DIST_L2, 3),
            statistics[1:, cv2.CC_STAT_AREA],
        )
        min_size, gaps = _MIN_GAP_AREA * cv2.contourArea(footprints[0]), []
        for index in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > min_size)]:
            row, column = np.unravel_index((depths * (labels == index + 1)).argmax(), shape)
            position = scene.mapping.frame.to_local(*grid.to_map(column, row), None)
            lon, lat = (round(float(x), 6) for x in scene.mapping.frame.to_map(position, LONLAT))
            area = round(float(sizes[index] * grid.transform.a**2), 1)
            gaps.append({"lon": lon, "lat": lat, "area_m2": area})
        return gaps

    @property
    def surface_grid(self) -> Grid:
        assert self.surface is not None
        return self.surface.mapping.grid

    @cached_property
    def surface_thumbnail(self) -> Array:
        """The surface, terrain and status bands."""
        assert self.surface is not None
        return self.surface.store.read_thumbnail(THUMBNAIL_NAME)

    @cached_property
    def surface_mask(self) -> Array:
        """The pixels of `surface_thumbnail` that a photo covers."""
        size = self.surface_thumbnail.shape[:0:-1]
        return cv2.resize(self.overlap_counts, size, interpolation=cv2.INTER_NEAREST) > 0

    @cached_property
    def surface_areas(self) -> Array:
        """The area in square metres of each `SurfaceStatus`."""
        status, grid = self.surface_thumbnail[2][self.surface_mask].astype(int), self.surface_grid
        pixel_size = compute_thumbnail_step(grid) * grid.transform.a
        return np.bincount(status, minlength=len(SurfaceStatus)) * pixel_size**2

    def _summarise_surface(self) -> dict[str, Any]:
        if self.surface is None:
            return {}
        areas = self.surface_areas.tolist()
        return {
            "vertical_datum": self.scene.georeferencing.vertical_datum,
            "dsm_measured_area_m2": round(areas[SurfaceStatus.MEASURED], 1),
            "dsm_filled_area_m2": round(
                areas[SurfaceStatus.FILLED] + areas[SurfaceStatus.LEVELLED], 1
            ),
        }

    @property
    def _gps_accuracy(self) -> float | None:
        priors, error = self.scene.priors, self.scene.reconstruction.gps_errors.horizontal
        tagged = priors.get_tag_values("accuracy_m")[priors.has_position]
        return round(max(error.sigma, float(np.median(tagged))), 3) if len(tagged) else None

    @cached_property
    def unmatched_names(self) -> list[str]:
        scene = self.scene
        return [scene.photos[i].name for i in scene.used_indices if not scene.is_matched[i]]

    @cached_property
    def covered_area(self) -> float:
        footprints = shapely.make_valid(self.scene.footprints[self.scene.used_indices])
        return shapely.union_all(footprints).area * self.scene.grid.transform.a**2

    @cached_property
    def photo_records(self) -> list[dict[str, Any]]:
        scene, photo_count = self.scene, len(self.scene.photos)
        poses, reconstruction = scene.poses, scene.reconstruction
        counts, labels = reconstruction.observation_counts, self.seamlines.photo_indices
        squared_error_sums = np.bincount(
            reconstruction.observations.photo_indices, self._reprojection_errors**2, photo_count
        )
        cell_counts = np.bincount(labels[labels != NO_PHOTO], minlength=photo_count)
        positions = scene.mapping.control_transform.apply_forward(poses.positions)
        xs, ys = scene.mapping.frame.to_map(positions, crs := self.output_grid.crs)
        decimals = 8 if crs and crs.is_geographic else 2
        columns = {
            "height_m": scene.flying_heights,
            "heading_deg": -np.degrees(poses.headings) % 360,
            "tilt_deg": poses.tilts,
            "tie_points": counts,
            "tie_error_px": np.sqrt(squared_error_sums / np.where(counts, counts, np.nan)),
            "gps_residual_m": self._gps_residuals,
            "blur_px": np.array([self.blur_lengths.get(i, np.nan) for i in range(photo_count)]),
            "shown_m2": cell_counts * (self.seamlines.cell_size * scene.grid.transform.a) ** 2,
        }
        return [
            {"name": scene.photos[index].name}
            | {"x": xs[index].round(decimals).item(), "y": ys[index].round(decimals).item()}
            | {key: values[index].round(2).item() for key, values in columns.items()}
            for index in scene.used_indices
        ]

    @cached_property
    def overview_footprints(self) -> tuple[tuple[int, int], Array]:
        """The shape of an overview of the mosaic, and the (photos, n, 2) footprints in it."""
        scene = self.scene
        factor = max(scene.grid.shape) / _OVERVIEW_SIZE
        points = scene.footprint_points[scene.used_indices]
        vertices = np.stack(scene.mapping.compute_pixel_coordinates(points), axis=-1)
        return scene.grid.downsample(factor).shape, (vertices / factor).astype(np.int32)

    @cached_property
    def overlap_counts(self) -> Array:
        """The number of photos that cover each pixel of the overview."""
        shape, footprints = self.overview_footprints
        counts = np.zeros(shape, np.uint16)
        for footprint in footprints:
            counts += cv2.fillPoly(np.zeros(shape, np.uint8), [footprint], (1,)) > 0
        return counts

    @cached_property
    def _reprojection_errors(self) -> Array:
        """One per observation, in the full-resolution pixels of its photo."""
        reconstruction = self.scene.reconstruction
        observations = reconstruction.observations
        errors = observations.compute_reprojection_errors(self.scene.poses, reconstruction.points)
        long_sides = self.scene.priors.get_tag_values("long_side")
        return errors * observations.pixel_sizes * long_sides[observations.photo_indices]

    @cached_property
    def _gps_residuals(self) -> Array:
        return abs(self.scene.poses.positions - self.scene.priors.positions)


def summarise_grid(grid: Grid, pixel_size_m: float) -> dict[str, Any]:
    return {
        "crs": format_crs(grid.crs),
        "pixel_size_m": pixel_size_m,
        "width": grid.width,
        "height": grid.height,
    }


def summarise_control(fit: ControlFit | None, check_points: Sequence[CheckPoint]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    if fit is not None:
        summary |= {
            "control_fit": fit.name,
            "control_rms_m": round(fit.rms_m, 3),
            "control_marks": build_mark_records(fit),
        }
    if check_points:
        errors = np.array(
            [(p.residual.real, p.residual.imag, p.vertical_residual) for p in check_points]
        )
        summary["check_points"] = [
            {"target": point.label, "mark_count": point.mark_count}
            | dict(zip(("east_m", "north_m", "up_m"), row.round(3).tolist(), strict=True))
            for point, row in zip(check_points, errors, strict=True)
        ]
        for axis, values in zip("xyz", errors.T, strict=True):
            summary[f"check_rmse_{axis}_m"] = _compute_rms(values[np.isfinite(values)])
    return summary


def build_mark_records(fit: ControlFit) -> list[dict[str, Any]]:
    """Return the residual and the status of each control mark."""
    return [
        {
            "target": mark.label,
            "photo": mark.image_name,
            "east_m": round(residual.real, 3),
            "north_m": round(residual.imag, 3),
            "up_m": round(vertical, 3),
            "residual_m": round(abs(residual), 3),
            "rejected": not is_inlier,
        }
        for mark, residual, vertical, is_inlier in zip(
            fit.marks, fit.residuals, fit.vertical_residuals, fit.inlier_mask, strict=True
        )
    ]


def _compute_rms(values: Array) -> float | None:
    return round(float(np.sqrt(np.mean(values**2))), 3) if len(values) else None
