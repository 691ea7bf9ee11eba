"""Area-preserving regularisation of building rings into straight walls and right angles.

Dynamic programming partitions a ring into line segments (walls). A wall along one of the
building's two main axes has a lower penalty than an oblique one, so a corner becomes a right angle
only where the points support it. Private functions represent points as complex numbers.
"""

from __future__ import annotations

import cmath
import math

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

# Cost of each wall, in the unit of the fitting error: a sum of squared pixel distances. It grows
# with the ring's length, so that a shed keeps its four walls and a large roof has no small steps.
_PENALTY_PER_POINT, _MIN_PENALTY, _MAX_PENALTY = 0.22, 5.0, 36.0
_OBLIQUE_PENALTY_FACTOR = 2.5
# Orientation of a wall relative to the main axis.
_PARALLEL, _PERPENDICULAR, _OBLIQUE = range(3)
# Maximum distance from the ring, in pixels, of the intersection of two perpendicular walls.
_MAX_CORNER_DISTANCE = 7.0
# Two nearly parallel walls with a smaller offset share one corner.
_MIN_STEP_LENGTH = 2.0
# A ring whose area would change by a larger fraction is replaced by a rectangle.
_MAX_AREA_CHANGE = 0.2


def regularise_rings(points: Array, ring_offsets: Array) -> tuple[Array, Array]:
    """Replace each ring by the corners of its fitted walls.

    Parameters
    ----------
    points : (points, 2) array
        Vertices about one pixel apart. A ring does not repeat its first vertex.
    ring_offsets : (rings + 1,) array
        Index of each ring's first vertex, followed by the vertex count.

    Returns
    -------
    corners, corner_offsets : array
        The regularised rings, in the same layout.
    """
    rings = np.ascontiguousarray(points, np.float64).view(np.complex128)[:, 0]
    corners, offsets = np.empty(4 * len(rings), np.complex128), np.zeros_like(ring_offsets)
    # Allocating these inside the kernels would triple their compile time.
    costs, work = np.zeros(len(rings) + 1), np.zeros((4, len(rings) + 1), np.int64)
    _regularise_all(rings, ring_offsets, np.empty_like(rings), costs, work, corners, offsets)
    return corners[: offsets[-1], None].view(np.float64), offsets


@compile_kernel
def _regularise_all(
    points: Array,
    ring_offsets: Array,
    scratch: Array,
    costs: Array,
    work: Array,
    all_corners: Array,
    corner_offsets: Array,
) -> None:
    for ring_index in range(len(ring_offsets) - 1):
        source = points[ring_offsets[ring_index] : ring_offsets[ring_index + 1]]
        ring, corners = scratch[: len(source)], all_corners[corner_offsets[ring_index] :]
        centre = _compute_moments(source)[0]
        axis, first_index = _estimate_main_axis(source)
        for iteration in range(2):
            for index in range(len(ring)):
                ring[index] = (source[(first_index + index) % len(ring)] - centre) / axis
            breakpoints, orientations = _partition_ring(ring, costs, work)
            if not iteration:
                axis *= _refine_main_axis(ring, breakpoints, orientations)
        area = _compute_signed_area(ring)
        corner_count = _intersect_walls(ring, breakpoints, orientations, corners)
        area_change = abs(_compute_signed_area(corners[:corner_count]) / area - 1)
        if corner_count < 4 or not area_change < _MAX_AREA_CHANGE:
            corner_count = _fit_rectangle(ring, corners)
        scale = math.sqrt(abs(area / _compute_signed_area(corners[:corner_count])))
        for index in range(corner_count):
            corners[index] = centre + corners[index] * scale * axis
        corner_offsets[ring_index + 1] = corner_offsets[ring_index] + corner_count


@compile_kernel
def _estimate_main_axis(ring: Array) -> tuple[complex, int]:
    """Return the dominant direction modulo 90 degrees, and the index of the sharpest corner."""
    point_count, total, min_cosine, corner_index = len(ring), 0j, np.inf, 0
    for index in range(point_count):
        outgoing = ring[(index + 3) % point_count] - ring[index]
        incoming = ring[index] - ring[index - 3]
        squared_chord = (outgoing + incoming) * (outgoing + incoming)
        total += squared_chord * squared_chord / (abs(squared_chord) + 1e-9)
        cosine = (outgoing * incoming.conjugate()).real / (abs(outgoing * incoming) + 1e-9)
        if cosine < min_cosine:
            min_cosine, corner_index = cosine, index
    return cmath.exp(0.25j * cmath.phase(total)), corner_index


@compile_kernel
def _partition_ring(ring: Array, costs: Array, work: Array) -> tuple[Array, Array]:
    """Return the minimum-cost partition: (walls + 1,) breakpoints and (walls,) orientations."""
    point_count = len(ring)
    starts, orientations, breakpoints, wall_orientations = work[0], work[1], work[2], work[3]
    aligned_penalty = min(max(_PENALTY_PER_POINT * point_count, _MIN_PENALTY), _MAX_PENALTY)
    oblique_penalty = _OBLIQUE_PENALTY_FACTOR * aligned_penalty
    for end in range(1, point_count + 1):
        costs[end] = np.inf
        sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
        for start in range(end - 1, -1, -1):
            x, y, weight = ring[start].real, ring[start].imag, 1 / (end - start)
            sum_x, sum_y = sum_x + x, sum_y + y
            sum_xx, sum_yy, sum_xy = sum_xx + x * x, sum_yy + y * y, sum_xy + x * y
            # The scatter matrix. Its smaller eigenvalue is the error of the best oblique line.
            xx = sum_xx - sum_x * sum_x * weight
            yy = sum_yy - sum_y * sum_y * weight
            xy = sum_xy - sum_x * sum_y * weight
            oblique_error = (xx + yy) / 2 - math.sqrt((xx - yy) * (xx - yy) / 4 + xy * xy)
            cost = min(xx, yy) + aligned_penalty
            orientation = _PARALLEL if yy < xx else _PERPENDICULAR
            if oblique_error + oblique_penalty < cost:
                cost, orientation = oblique_error + oblique_penalty, _OBLIQUE
            if costs[start] + cost < costs[end]:
                costs[end], starts[end], orientations[end] = costs[start] + cost, start, orientation
            elif costs[start] + oblique_error > costs[end] + oblique_penalty:
                break  # the segment already contains a corner
    breakpoints[point_count] = index = point_count
    while breakpoints[index]:
        wall_orientations[index] = orientations[breakpoints[index]]
        breakpoints[index - 1], index = starts[breakpoints[index]], index - 1
    return breakpoints[index : point_count + 1], wall_orientations[index + 1 : point_count + 1]


@compile_kernel
def _compute_moments(points: Array) -> tuple[complex, complex]:
    """Return the centroid and the second moment, whose angle is twice the best-fit line's."""
    total = squared_total = 0j
    for point in points:
        total, squared_total = total + point, squared_total + point * point
    return total / len(points), squared_total - total * total / len(points)


@compile_kernel
def _refine_main_axis(ring: Array, breakpoints: Array, orientations: Array) -> complex:
    """Return the least-squares direction of the axis-aligned walls, or 1 if there are none."""
    total = 1e-9 + 0j
    for index in range(len(orientations)):
        if orientations[index] != _OBLIQUE:
            moment = _compute_moments(ring[breakpoints[index] : breakpoints[index + 1]])[1]
            total += moment if orientations[index] == _PARALLEL else -moment
    return cmath.exp(0.5j * cmath.phase(total))


@compile_kernel
def _intersect_walls(ring: Array, breakpoints: Array, orientations: Array, corners: Array) -> int:
    """Write the corners at which consecutive walls meet to `corners`, and return their count."""
    wall_count, corner_count, centre, direction = len(orientations), 0, 0j, 0j
    for step in range(-1, wall_count):
        index, previous_centre, previous_direction = step % wall_count, centre, direction
        centre, moment = _compute_moments(ring[breakpoints[index] : breakpoints[index + 1]])
        direction = cmath.exp(0.5j * cmath.phase(moment))
        if orientations[index] != _OBLIQUE:
            direction = 1 + 0j if orientations[index] == _PARALLEL else 1j
        if step < 0:
            continue
        junction = (ring[breakpoints[index]] + ring[breakpoints[index] - 1]) / 2
        sine = (previous_direction / direction).imag
        distance = ((centre - previous_centre) / direction).imag / sine
        corners[corner_count] = previous_centre + distance * previous_direction
        if not abs(corners[corner_count] - junction) < _MAX_CORNER_DISTANCE * abs(sine):
            # Nearly parallel walls are joined by a step, which also prevents spikes.
            distance = ((junction - previous_centre) / previous_direction).real
            end = previous_centre + distance * previous_direction
            start = centre + ((junction - centre) / direction).real * direction
            corners[corner_count] = (start + end) / 2
            if abs(start - end) >= _MIN_STEP_LENGTH:
                corners[corner_count], corners[corner_count + 1] = end, start
                corner_count += 1
        corner_count += 1
    return corner_count


@compile_kernel
def _fit_rectangle(ring: Array, corners: Array) -> int:
    """Write an axis-aligned rectangle with the proportions of the centred `ring` to `corners`."""
    width = height = 1e-9
    for point in ring:
        width, height = max(width, abs(point.real)), max(height, abs(point.imag))
    corners[0], corners[1] = complex(width, height), complex(-width, height)
    corners[2], corners[3] = -corners[0], -corners[1]
    return 4


@compile_kernel
def _compute_signed_area(ring: Array) -> float:
    total = 0.0
    for index in range(len(ring)):
        total += (ring[index - 1].conjugate() * ring[index]).imag
    return total / 2
