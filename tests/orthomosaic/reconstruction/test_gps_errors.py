import numpy as np
import pytest
from scipy.signal import lfilter

from landlens.orthomosaic.reconstruction.gps_errors import GpsError


@pytest.mark.parametrize(("correlation", "expected_length"), [(0, 1), (0.8, 9)])
def test_gps_error_recovers_autoregressive_noise(correlation, expected_length):
    noise = np.random.default_rng(0).normal(0, 10, (4000, 2)) @ [1, 1j]
    residuals = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)
    residuals[::200] += 500
    error = GpsError.from_residuals(residuals)
    assert error == pytest.approx((10, expected_length), rel=0.12)
    assert error.inflate_sigmas(np.array([1.5])) == pytest.approx(
        10 * expected_length**0.5, rel=0.1
    )
    assert error.inflate_sigmas(np.array([20.0])) == 20
