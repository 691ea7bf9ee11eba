import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from landlens import InputError
from landlens.orthomosaic.inputs.survey_points import ControlMark
from landlens.orthomosaic.reconstruction.ground_control import fit_ground_control

BOUNDARY = 60 * np.exp(2j * np.pi * np.arange(12) / 12)


def fit_positions(observed, surveyed, order=None, has_gps=False):
    marks = [ControlMark(str(index), 0, 0, "a.jpg", 0, 0) for index in range(len(observed))]
    options = {"order": order, "pixel_size_m": 0.03, "has_gps": has_gps}
    return fit_ground_control(marks, np.array(observed), np.array(surveyed), BOUNDARY, **options)


def generate_lattice(rng, size):
    axis = np.linspace(-50, 50, size)
    return (axis + 1j * axis[:, None]).ravel() + rng.normal(0, 2, (size * size, 2)) @ [1, 1j]


@given(st.integers(0, 10_000), st.sampled_from([1, 2, 3]))
def test_fit_ground_control_recovers_polynomial_with_outlier(seed, order):
    def apply_polynomial(z):
        terms = [7 + 1.1j * z + 0.1 * z.imag, 4e-4 * z.real * z.imag, 3e-6j * z.real**3]
        return sum(terms[:order])

    rng = np.random.default_rng(seed)
    observed = generate_lattice(rng, 5)
    surveyed = apply_polynomial(observed) + rng.normal(0, 0.01, (25, 2)) @ [1, 1j]
    outlier_index = rng.integers(25)
    surveyed[outlier_index] += 15
    fit = fit_positions(observed, surveyed, order)
    assert np.flatnonzero(~fit.inlier_mask).tolist() == [outlier_index]
    assert abs(fit.residuals[outlier_index]) == pytest.approx(15, abs=0.2)
    transformed = fit.transform.apply_forward(BOUNDARY)
    assert abs(transformed - apply_polynomial(BOUNDARY)).max() < 0.2
    assert abs(fit.transform.apply_inverse(transformed) - BOUNDARY).max() < 1e-6


@pytest.mark.parametrize(
    ("transform", "expected_type"),
    [
        (lambda z: 1j * z, "similarity"),
        (lambda z: z + 0.1 * z.real, 1),
        (lambda z: z + 0.002 * z.real**2, 2),
    ],
)
def test_fit_ground_control_selects_simplest_transform(transform, expected_type):
    rng = np.random.default_rng(0)
    observed = generate_lattice(rng, 4)
    surveyed = transform(observed) + rng.normal(0, 0.3, (16, 2)) @ [1, 1j]
    assert fit_positions(observed, surveyed).transform.transform_type == expected_type


def test_fit_ground_control_translates_by_single_point_with_gps():
    transform = fit_positions([5 + 5j], [7 + 4j], has_gps=True).transform
    assert transform.apply_forward(np.array([0j])) == pytest.approx(2 - 1j)


@pytest.mark.parametrize(
    ("positions", "order", "message"),
    [
        ([0, 40, 40j, 40 + 40j], 2, "order 2 requires 6 control points; got 4"),
        ([1j], None, "requires 2 control points; got 1"),
        (np.arange(5) * (10 + 10j), 1, "unevenly distributed"),
    ],
)
def test_fit_ground_control_rejects_insufficient_points(positions, order, message):
    with pytest.raises(InputError, match=message):
        fit_positions(positions, positions, order)


def test_fit_ground_control_rejects_swapped_axes():
    observed = np.array([0, 0, 0, 0, -30 - 30j, 35 + 35j, 30 - 30j, -30 + 30j])
    with pytest.raises(InputError, match="mirror image"):
        fit_positions(observed, 1j * observed.conj())
