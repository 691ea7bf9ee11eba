"""Sub-pixel misregistration of the references."""

from scipy import ndimage

from tests.fusion.samples import compute_rmse, fuse_date, get_day, render_coarse, render_fine


def test_fuse_removes_misregistration_of_references():
    bands, shifts = [3], (0.3, -0.3, 0.3, 0.3, -0.3, -0.3)
    days = [get_day(2 * index) for index in range(len(shifts))]
    fine = {
        day: ndimage.shift(render_fine(day, bands=bands), (0, shift, -shift), mode="nearest")
        for day, shift in zip(days, shifts, strict=True)
    }
    coarse = {day: render_coarse(day, bands=bands) for day in (*days, get_day(5))}
    expected = render_fine(get_day(5), bands=bands)
    actual = fuse_date(fine, coarse, get_day(5), self_check=False)
    linear = (fine[get_day(4)] + fine[get_day(6)]) / 2
    assert compute_rmse(actual, expected) < 0.7 * compute_rmse(linear, expected)
