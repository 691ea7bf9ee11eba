"""Photo tags and ground control observations, as arrays in one local frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from rasterio.crs import CRS

from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.geometry.crs import LONLAT, transform_points
from landlens.geometry.local_frame import LocalFrame
from landlens.orthomosaic.inputs.flight_dataset import PhotoExclusionLog
from landlens.orthomosaic.inputs.photo_metadata import DEFAULT_FOCAL_LENGTH, Photo
from landlens.orthomosaic.inputs.survey_points import (
    AXIS_ORDER_HINT,
    ControlList,
    ControlMark,
    PhotoNameIndex,
)

_BAROMETER_SIGMA_M = 0.7
# Without altitude tags, the altitude is assumed to be constant with this standard deviation.
_LEVEL_FLIGHT_SIGMA_M = 5.0
_MAX_CONTROL_DISTANCE_M = 2000


class ControlObservations(NamedTuple):
    """One entry per control mark that refers to a photo of the flight."""

    marks: Sequence[ControlMark]
    photo_indices: Array
    image_points: Array
    # The surveyed position of the control point, in the local frame.
    positions: Array
    # The surveyed height in metres, or NaN.
    elevations: Array
    # The size of a pixel of the photo, in long sides.
    pixel_sizes: Array

    @classmethod
    def from_marks(
        cls,
        marks: Sequence[ControlMark],
        indices: Sequence[int],
        photos: Sequence[Photo],
        positions: Array,
    ) -> ControlObservations:
        image_points = [
            photos[index].normalise_pixels(np.array([mark.pixel_x, mark.pixel_y]))
            for mark, index in zip(marks, indices, strict=True)
        ]
        return cls(
            marks,
            np.array(indices, int),
            np.reshape(image_points, (-1, 2)),
            positions,
            np.array([mark.z for mark in marks], float),
            np.array([1 / photos[index].long_side for index in indices]),
        )

    def select_marks(self, mask: Array) -> ControlObservations:
        marks, *arrays = self
        return ControlObservations(list(compress(marks, mask)), *(array[mask] for array in arrays))


@dataclass(frozen=True, eq=False)
class PosePriors:
    """The information about the cameras that is available before feature matching."""

    photos: Sequence[Photo]
    frame: LocalFrame
    # The GPS position of each photo in `frame`, as east + 1j * north, or NaN.
    positions: Array
    control: ControlObservations
    check: ControlObservations

    @classmethod
    def from_photos(
        cls,
        photos: Sequence[Photo],
        control_list: ControlList | None,
        log: PhotoExclusionLog,
        out_crs: CRS | None = None,
    ) -> PosePriors:
        """Select the local frame, and validate the ground control against the photos."""
        has_position = np.array([photo.has_position for photo in photos])
        lon, lat = np.where(has_position, np.array([(p.lon, p.lat) for p in photos]).T, np.nan)
        if control_list is None:
            frame = LocalFrame.from_lonlat(lon[has_position], lat[has_position], out_crs)
            empty = ControlObservations.from_marks([], [], photos, np.zeros(0, complex))
            return cls(photos, frame, frame.to_local(lon, lat, LONLAT), empty, empty)

        marks, indices = _match_marks_to_photos(photos, control_list, log)
        crs = control_list.crs
        xs, ys = np.array([(mark.x, mark.y) for mark in marks]).T
        frame = LocalFrame.from_lonlat(*transform_points(xs, ys, crs, LONLAT), out_crs or crs)
        control = ControlObservations.from_marks(
            marks, indices, photos, frame.to_local(xs, ys, crs)
        )
        positions = frame.to_local(lon, lat, LONLAT)
        distances = abs(positions[indices] - control.positions)[has_position[indices]]
        if len(distances) and not np.median(distances) < _MAX_CONTROL_DISTANCE_M:
            raise InputError(
                f"The points in {control_list.name} are over {_MAX_CONTROL_DISTANCE_M} m from the "
                f"GPS positions of the photos. {AXIS_ORDER_HINT}"
            )
        is_check = np.array([mark.label in control_list.check_labels for mark in marks])
        if is_check.all() and not has_position.any():
            raise InputError(
                "`check_points` names every point, and no photo has a GPS position. Keep at least "
                "two control points."
            )
        return cls(
            photos,
            frame,
            positions,
            control.select_marks(~is_check),
            control.select_marks(is_check),
        )

    def __len__(self) -> int:
        return len(self.photos)

    def get_tag_values(self, attribute: str) -> Array:
        """Return one attribute of `Photo` for all photos."""
        return np.array([getattr(photo, attribute) for photo in self.photos])

    @cached_property
    def has_position(self) -> Array:
        return np.isfinite(self.positions)

    @cached_property
    def focal_lengths(self) -> Array:
        return np.nan_to_num(self.get_tag_values("focal_length"), nan=DEFAULT_FOCAL_LENGTH)

    @cached_property
    def altitude_prior(self) -> tuple[Array, Array]:
        """The camera altitudes above an arbitrary common datum, and their standard deviations."""
        barometric = self.get_tag_values("relative_altitude_m")
        gps, accuracies = self.get_tag_values("altitude_m"), self.get_tag_values("accuracy_m")
        has_gps_altitudes = np.isfinite(gps).mean() >= 0.5
        is_survey_grade = np.median(accuracies) < 0.5 and has_gps_altitudes
        if np.isfinite(barometric).mean() >= 0.5 and not is_survey_grade:
            return barometric, np.full(len(self), _BAROMETER_SIGMA_M)
        if has_gps_altitudes:
            tagged = self.get_tag_values("vertical_accuracy_m")
            return gps, np.where(tagged > 0, tagged, 2 * accuracies)
        return np.where(self.has_position, 0.0, np.nan), np.full(len(self), _LEVEL_FLIGHT_SIGMA_M)

    @cached_property
    def can_altitude_drift(self) -> bool:
        """Whether the altitudes come from ordinary GPS, not from a barometer or RTK."""
        return bool(np.median(self.altitude_prior[1]) > _BAROMETER_SIGMA_M)

    @cached_property
    def median_relative_altitude(self) -> float:
        """The median altitude above take-off of the airborne photos, or NaN."""
        altitudes = self.get_tag_values("relative_altitude_m")
        return float(np.median(altitudes[altitudes > 2])) if (altitudes > 2).any() else np.nan


def _match_marks_to_photos(
    photos: Sequence[Photo], control_list: ControlList, log: PhotoExclusionLog
) -> tuple[list[ControlMark], list[int]]:
    """Return the marks whose image is in `photos`, and the index of that photo."""
    name_index = PhotoNameIndex([photo.name for photo in photos])
    marks, indices, missing_names = [], [], set()
    for mark in control_list.marks:
        if (index := name_index.find_index(mark.image_name)) is None:
            missing_names.add(mark.image_name)
        else:
            control_list.validate_mark(mark, photos[index].width, photos[index].height)
            marks.append(mark)
            indices.append(index)
    if not marks:
        raise InputError(
            f"No image name in {control_list.name} matches a photo; the first is "
            f"{control_list.marks[0].image_name}. Check that it belongs to this flight."
        )
    if missing_names:
        names = format_list(sorted(missing_names))
        log.warnings.append(f"Ignored the control marks of missing photos: {names}.")
    return marks, indices
