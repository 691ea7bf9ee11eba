"""The polynomial transform from observed to surveyed positions of ground control points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from landlens.array_types import Array
from landlens.errors import InputError
from landlens.numerics.robust_regression import (
    build_similarity_design,
    fit_least_median_squares,
    is_mirrored,
    refit_inliers,
)
from landlens.orthomosaic.inputs.survey_points import ControlMark

# An integer is a polynomial order.
TransformType = Literal["shift", "similarity"] | int

# A more flexible transform is selected if it reduces the leave-one-out error to this fraction.
_MAX_ERROR_RATIO = 0.7
# The error of a control point that was surveyed with a phone.
_MAX_SURVEY_ERROR_M = 3.0


@dataclass(frozen=True, eq=False)
class PolynomialTransform:
    """A transform of complex positions. The default is the identity."""

    transform_type: TransformType = "shift"
    # Positions are normalised by these before the polynomial is evaluated.
    centre: complex = 0
    radius: float = 1
    coefficients: Array | tuple[complex] = (0,)

    @property
    def name(self) -> str:
        if isinstance(self.transform_type, str):
            return self.transform_type
        return f"polynomial of order {self.transform_type}"

    def build_design_matrix(self, positions: Array) -> Array:
        z = (positions.ravel() - self.centre) / self.radius
        if isinstance(self.transform_type, str):
            return build_similarity_design(z)[:, : _count_terms(self.transform_type)]
        powers = [(i, n - i) for n in range(self.transform_type + 1) for i in range(n + 1)]
        return np.column_stack([z.real**i * z.imag**j for i, j in powers]).astype(complex)

    def apply_forward(self, positions: Array) -> Array:
        if self.transform_type == "shift":
            return positions + self.coefficients[0]
        values = self.build_design_matrix(positions) @ np.asarray(self.coefficients)
        return values.reshape(positions.shape)

    def apply_inverse(self, targets: Array) -> Array:
        """Invert by Newton's method, so that the round-trip error is far below one pixel."""
        if self.transform_type == "shift":
            return targets - self.coefficients[0]
        positions = np.full(targets.shape, self.centre, complex)
        for _ in range(1 if self.transform_type in ("similarity", 1) else 8):
            d_east, d_north = self._compute_derivatives(positions)
            residuals = targets - self.apply_forward(positions)
            positions += (
                _compute_cross_product(residuals, d_north)
                + 1j * _compute_cross_product(d_east, residuals)
            ) / _compute_cross_product(d_east, d_north)
        return positions

    def compute_area_scales(self, positions: Array) -> Array:
        """Return the Jacobian determinant at each position."""
        return _compute_cross_product(*self._compute_derivatives(positions))

    def compute_length_scale(self, positions: Array) -> float:
        """Return the median linear scale factor over `positions`."""
        return float(np.sqrt(abs(np.median(self.compute_area_scales(positions)))))

    def _compute_derivatives(self, positions: Array) -> tuple[Array, Array]:
        values, step = self.apply_forward(positions), 1e-4 * self.radius
        d_east, d_north = (
            (self.apply_forward(positions + direction * step) - values) / step
            for direction in (1, 1j)
        )
        return d_east, d_north


class ControlFit(NamedTuple):
    """A fitted transform. The other fields have one entry per control mark."""

    transform: PolynomialTransform
    marks: Sequence[ControlMark]
    surveyed_positions: Array
    # Surveyed minus transformed position, in metres.
    residuals: Array
    inlier_mask: Array
    # The method, for the summary and the report.
    name: str
    # NaN where the point has no height or is not triangulated.
    vertical_residuals: Array
    # Whether there are more points than the transform needs, so that residuals can reveal errors.
    is_redundant: bool

    @property
    def rms_m(self) -> float:
        return float(np.sqrt(np.mean(abs(self.residuals[self.inlier_mask]) ** 2)))

    @property
    def inlier_positions(self) -> Array:
        """The surveyed position of each control point that has an inlier mark."""
        return np.unique(self.surveyed_positions[self.inlier_mask])


class CheckPoint(NamedTuple):
    """Surveyed minus mapped position, in metres, of a point that took no part in the fit."""

    label: str
    mark_count: int
    residual: complex
    # NaN if the point has no height or is not triangulated.
    vertical_residual: float


def fit_ground_control(
    marks: Sequence[ControlMark],
    observed: Array,
    surveyed: Array,
    boundary: Array,
    *,
    order: int | None,
    pixel_size_m: float,
    has_gps: bool,
) -> ControlFit:
    """Fit a transform from observed to surveyed positions, rejecting outlier marks.

    Parameters
    ----------
    marks : sequence of ControlMark
        The observations of the control points.
    observed, surveyed : ndarray of complex, shape (n,)
        The position of each mark in the image or mosaic, and that of its control point.
    boundary : ndarray of complex
        Positions along the image boundary, within which the transform must be invertible.
    order : int or None
        The polynomial order. None selects the transform type by leave-one-out error.
    pixel_size_m : float
        The ground sample distance. A residual below five pixels is never an outlier.
    has_gps : bool
        Whether GPS already determined the scale and heading of `observed`.

    Returns
    -------
    ControlFit

    Raises
    ------
    InputError
        If the control points are mirrored, too few, or too unevenly distributed for `order`.
    """
    point_count = len(np.unique(surveyed))
    centre = complex(observed.mean())
    radius = float(abs(observed - centre).max()) or 1.0
    min_threshold = 5 * pixel_size_m
    if point_count >= 3 and _is_control_mirrored(observed, surveyed):
        raise InputError(
            "The control points are a mirror image of their marks. Check that each line has the "
            "easting or longitude before the northing, and pixel_x before pixel_y."
        )

    def fit_transform(
        transform_type: TransformType, initial_mask: Array | None = None
    ) -> tuple[PolynomialTransform, Array]:
        design = PolynomialTransform(transform_type, centre, radius).build_design_matrix(observed)
        targets = surveyed - observed if transform_type == "shift" else surveyed
        if initial_mask is None:
            coefficients, mask = fit_least_median_squares(design, targets, min_threshold)
        else:
            coefficients, mask = refit_inliers(design, targets, initial_mask, min_threshold)
        return PolynomialTransform(transform_type, centre, radius, coefficients), mask

    def cross_validate(transform: PolynomialTransform, mask: Array) -> float:
        """Return the mean error over the marks in `mask`, leaving out one point at a time."""
        design = transform.build_design_matrix(observed)
        errors = []
        for position in np.unique(surveyed[mask]):
            is_held_out = surveyed == position
            training_mask = mask & ~is_held_out
            coefficients = np.linalg.lstsq(design[training_mask], surveyed[training_mask])[0]
            errors.append(np.mean(abs(design[mask & is_held_out] @ coefficients - position)))
        return float(np.mean(errors))

    def is_improvement(
        candidate: PolynomialTransform, current: PolynomialTransform, mask: Array
    ) -> bool:
        return cross_validate(candidate, mask) < _MAX_ERROR_RATIO * cross_validate(current, mask)

    # A tight cluster would extrapolate its errors into the rotation and scale of the whole flight.
    is_clustered = point_count < 2 or radius < 0.1 * np.abs(boundary - boundary.mean()).max()
    if order is None and has_gps and is_clustered:
        transform, inlier_mask = fit_transform("shift")
    else:
        _validate_point_count(order or "similarity", point_count)
        transform, inlier_mask = fit_transform("similarity")
        if point_count >= 5 and not _is_collinear(surveyed):
            # In an oblique or scanned image, valid marks are outliers of a similarity.
            affine, affine_mask = fit_transform(1)
            if is_improvement(affine, transform, affine_mask):
                transform, inlier_mask = affine, affine_mask
        if order is not None:
            if len(np.unique(surveyed[inlier_mask])) < _count_terms(order):
                inlier_mask = np.ones(len(observed), bool)
            transform, inlier_mask = fit_transform(order, inlier_mask)
            if _is_collinear(surveyed[inlier_mask]) or _is_degenerate(transform, boundary):
                raise InputError(
                    "The control points are too unevenly distributed for a polynomial of order "
                    f"{order}: it would not be invertible over the image. Lower or omit `order`."
                )
        elif point_count >= 10:
            quadratic, quadratic_mask = fit_transform(2, inlier_mask)
            is_better = is_improvement(quadratic, transform, quadratic_mask)
            if is_better and not _is_degenerate(quadratic, boundary):
                transform, inlier_mask = quadratic, quadratic_mask
    residuals = surveyed - transform.apply_forward(observed)
    return ControlFit(
        transform,
        marks,
        surveyed,
        residuals,
        inlier_mask,
        transform.name,
        vertical_residuals=np.full(len(marks), np.nan),
        is_redundant=len(np.unique(surveyed[inlier_mask])) > len(transform.coefficients),
    )


def summarise_check_points(
    marks: Sequence[ControlMark], residuals: Array, vertical_residuals: Array
) -> list[CheckPoint]:
    """Average the complex and the vertical residuals of the marks of each point."""
    groups: dict[tuple[str, float, float], list[int]] = {}
    for index, mark in enumerate(marks):
        groups.setdefault((mark.label, mark.x, mark.y), []).append(index)
    return [
        CheckPoint(
            label,
            len(indices),
            complex(residuals[indices].mean()),
            float(vertical_residuals[indices].mean()),
        )
        for (label, _, _), indices in groups.items()
    ]


def _count_terms(transform_type: TransformType) -> int:
    if isinstance(transform_type, str):
        return 1 if transform_type == "shift" else 2
    return (transform_type + 1) * (transform_type + 2) // 2


def _validate_point_count(transform_type: TransformType, point_count: int) -> None:
    if point_count < (required_count := _count_terms(transform_type)):
        alternative = "" if isinstance(transform_type, str) else " or lower `order`"
        raise InputError(
            f"A {PolynomialTransform(transform_type).name} requires {required_count} control "
            f"points; got {point_count} in the photos. Mark more points{alternative}."
        )


def _is_control_mirrored(observed: Array, surveyed: Array) -> bool:
    """Test one median per control point, so that many marks on the mirror axis cannot dominate."""
    positions = np.unique(surveyed)
    groups = [observed[surveyed == position] for position in positions]
    medians = np.array([complex(np.median(group.real), np.median(group.imag)) for group in groups])
    return is_mirrored(medians, positions, max(0.2 * float(np.std(positions)), _MAX_SURVEY_ERROR_M))


def _is_collinear(positions: Array) -> bool:
    offsets = positions - positions.mean()
    major, minor = np.linalg.svd(np.column_stack([offsets.real, offsets.imag]), compute_uv=False)
    return bool(minor < 0.03 * major)


def _is_degenerate(transform: PolynomialTransform, boundary: Array) -> bool:
    """Return whether the area scale differs from that at the centre by a factor of 5 or more."""
    centre_scale = transform.compute_area_scales(np.array([transform.centre]))
    positions = np.append(boundary, (boundary + transform.centre) / 2)
    scales = transform.compute_area_scales(positions) / centre_scale
    return not ((scales > 0.2) & (scales < 5)).all()


def _compute_cross_product(first: Array, second: Array) -> Array:
    return (np.conj(first) * second).imag
