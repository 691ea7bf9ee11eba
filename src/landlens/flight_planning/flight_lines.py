"""Flight lines over an area. Positions are complex numbers, east + north * 1j, in metres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import shapely

from landlens import limits
from landlens.array_types import Array

_ANGLE_STEP = 3
_CANDIDATE_EDGE_COUNT = 20
_MAX_REORDERED_LINES = 2000


@dataclass(frozen=True)
class ExposurePattern:
    """Photo footprint and spacing in metres, along and across the flight lines."""

    length: float
    width: float
    photo_spacing: float
    line_spacing: float
    # Whether the edge of the area gets the full overlap, which takes the drone beyond it.
    margin: bool = True

    @property
    def view_counts(self) -> tuple[int, int]:
        """The number of photos per line, and of lines, that cover every point of the area."""
        if not self.margin:
            return 1, 1
        ratios = self.length / self.photo_spacing, self.width / self.line_spacing
        return int(ratios[0] + 1e-9), int(ratios[1] + 1e-9)


@dataclass(frozen=True, eq=False)
class Route:
    # The exposure points of each line, in the order they are flown.
    lines: Sequence[Array]
    # Each line's direction, as a unit complex number.
    directions: Array

    @property
    def exposures(self) -> Array:
        return np.concatenate(self.lines)

    def compute_footprints(self, pattern: ExposurePattern) -> Array:
        corners = (
            np.array([1, 1, -1, -1]) * pattern.length
            + 1j * np.array([1, -1, -1, 1]) * pattern.width
        )
        directions = np.repeat(self.directions, [len(line) for line in self.lines])
        return shapely.polygons(
            convert_to_xy(self.exposures[:, None] + directions[:, None] * corners / 2)
        )


def convert_to_xy(positions: Array) -> Array:
    """Convert complex `positions` to an array whose last axis is (x, y)."""
    return np.stack([positions.real, positions.imag], axis=-1)


def plan_route(
    area: shapely.Geometry, pattern: ExposurePattern, bearing: float | None = None
) -> Route:
    """Plan lines at `bearing` degrees from grid north; by default, minimise the line count."""
    min_exposure_count = area.area / pattern.photo_spacing / pattern.line_spacing
    limits.EXPOSURES.validate_count(
        math.ceil(max(min_exposure_count, math.prod(pattern.view_counts))), "The plan"
    )
    span = 2 * shapely.minimum_bounding_radius(area)
    limits.EXPOSURES.validate_count(
        math.ceil(span / min(pattern.line_spacing, pattern.photo_spacing)), "The plan"
    )
    angle = _find_best_angle(area, pattern) if bearing is None else math.radians(90 - bearing)
    direction = np.exp(1j * angle)
    lines = _generate_lines(area, pattern, direction)
    limits.EXPOSURES.validate_count(sum(map(len, lines)), "The plan")
    order = _order_lines(lines)
    return Route(
        [lines[index][::sign] * direction for index, sign in order],
        np.array([sign * direction for _, sign in order]),
    )


def _find_best_angle(area: shapely.Geometry, pattern: ExposurePattern) -> float:
    simplified = area.simplify(pattern.line_spacing / 50)
    angles = [np.radians(np.arange(0, 180, _ANGLE_STEP))]
    for shape in (simplified, simplified.convex_hull):
        edges = np.diff(shapely.get_coordinates(shape) @ np.array([1, 1j]))
        angles.append(np.angle(edges[np.argsort(-abs(edges))[:_CANDIDATE_EDGE_COUNT]]) % np.pi)

    def count_lines_and_exposures(angle: float) -> tuple[int, int]:
        lines = _generate_lines(simplified, pattern, np.exp(1j * angle))
        return len(lines), sum(map(len, lines))

    # Edge directions come first, so that they win ties.
    return float(min(np.concatenate(angles[::-1]), key=count_lines_and_exposures))


def _generate_lines(
    area: shapely.Geometry, pattern: ExposurePattern, direction: complex
) -> list[Array]:
    """Return exposure positions in a frame whose real axis is `direction`."""
    rotated = shapely.transform(
        area, lambda points: convert_to_xy(points @ np.array([1, 1j]) / direction)
    )
    rotated = shapely.make_valid(rotated)
    left, bottom, right, top = rotated.bounds
    photo_view_count, line_view_count = pattern.view_counts
    offsets = _generate_positions(bottom, top, pattern.line_spacing, line_view_count)
    half_width = line_view_count * pattern.line_spacing / 2
    bands = shapely.intersection(
        rotated, shapely.box(left - 1, offsets - half_width, right + 1, offsets + half_width)
    )
    lines = []
    for offset, band in zip(offsets, bands, strict=True):
        parts = shapely.get_parts(band)
        segments: list[list[float]] = []
        for start, end in sorted(shapely.bounds(parts[shapely.area(parts) > 0])[:, ::2].tolist()):
            # Crossing a short interval is faster than two turns.
            if segments and start - segments[-1][1] < pattern.length + 2 * pattern.line_spacing:
                segments[-1][1] = max(segments[-1][1], end)
            else:
                segments.append([start, end])
        lines += [
            _generate_positions(a, b, pattern.photo_spacing, max(photo_view_count, 2)) + 1j * offset
            for a, b in segments
        ]
    return lines


def _generate_positions(low: float, high: float, step: float, view_counts: int) -> Array:
    """Return the minimum number of positions, `step` apart, that cover the interval."""
    count = max(math.ceil((high - low) / step - 1e-9), 1) + view_counts - 1
    return (low + high) / 2 + step * (np.arange(count) - (count - 1) / 2)


def _order_lines(lines: Sequence[Array]) -> list[tuple[int, int]]:
    """Return (line index, direction sign) in serpentine or, if shorter, nearest-neighbour order."""
    ends = np.array([(line[0], line[-1]) for line in lines])
    rows = [list(row) for _, row in groupby(range(len(lines)), lambda i: ends[i, 0].imag)]
    orders = [
        [
            (i, sign)
            for n, row in enumerate(rows)
            for sign in [first * (-1) ** n]
            for i in row[::sign]
        ]
        for first in (1, -1)
    ]
    if len(rows) < len(lines) <= _MAX_REORDERED_LINES:
        orders += [
            _order_by_nearest_neighbour(ends, start, sign)
            for start in (0, len(lines) - 1)
            for sign in (1, -1)
        ]

    def compute_transit_length(order: list[tuple[int, int]]) -> float:
        endpoints = np.array([ends[index, ::sign] for index, sign in order])
        return float(abs(endpoints[1:, 0] - endpoints[:-1, 1]).sum())

    return min(orders, key=compute_transit_length)


def _order_by_nearest_neighbour(ends: Array, index: int, sign: int) -> list[tuple[int, int]]:
    order, is_pending = [], np.ones(len(ends), bool)
    while is_pending.any():
        order.append((index, sign))
        is_pending[index] = False
        distances = np.where(is_pending[:, None], abs(ends - ends[index, ::sign][1]), np.inf)
        index, end = divmod(int(distances.argmin()), 2)
        sign = -1 if end else 1
    return order
