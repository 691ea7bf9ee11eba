"""Images and areas that cover only part of the site."""

import numpy as np

import landlens
from tests.fusion.samples import (
    COARSE_TRANSFORM,
    EARLY,
    FINE_TRANSFORM,
    LATE,
    MIDDLE,
    compute_rmse,
    fuse_date,
    render_coarse,
    render_fine,
    write_series,
)
from tests.helpers import build_transform, write_raster


def test_fuse_joins_fine_tiles_of_one_date(tmp_path):
    fine, coarse = write_series(tmp_path)
    (tmp_path / "tiles").mkdir()
    for name, start, stop in (("a", 40, 80), ("b", 80, 112), ("c", 0, 40), ("disjoint", 600, 640)):
        values = render_fine(EARLY)[..., start % 600 : stop % 600]
        transform = build_transform(30, west=500_000 + 30 * start)
        write_raster(tmp_path / "tiles" / f"{EARLY}_{name}.tif", values, transform)
    np.testing.assert_array_equal(fuse_date(tmp_path / "tiles", coarse), fuse_date(fine, coarse))


def test_fuse_extends_grid_beyond_partial_first_image(tmp_path):
    fine, coarse = write_series(tmp_path, (EARLY, LATE))
    write_raster(fine / f"{EARLY}.tif", render_fine(EARLY)[..., :24], FINE_TRANSFORM)
    assert compute_rmse(fuse_date(fine, coarse), render_fine(MIDDLE)) < 0.02


def test_fuse_does_not_count_uncovered_area_as_cloud(tmp_path):
    shape = (320, 320)
    fine = write_raster(tmp_path / f"fine_{EARLY}.tif", render_fine(EARLY, shape), FINE_TRANSFORM)
    for day in (EARLY, MIDDLE):
        values = render_coarse(day, shape)[:, :8, :8]
        write_raster(tmp_path / f"coarse_{day}.tif", values, COARSE_TRANSFORM)
    actual = fuse_date(fine, tmp_path / "coarse*", block_size=80)
    np.testing.assert_array_equal(fuse_date(fine, tmp_path / "coarse*"), actual)
    expected, reference = (render_fine(day, shape)[:, :64, :64] for day in (MIDDLE, EARLY))
    assert compute_rmse(actual[:, :64, :64], expected) < 0.5 * compute_rmse(reference, expected)
    assert np.isnan(actual[:, 140:]).all()


def test_fuse_fits_small_area_with_surrounding_context(tmp_path):
    series = write_series(tmp_path)
    area = (*FINE_TRANSFORM @ (60, 54), *FINE_TRANSFORM @ (75, 40))
    result = landlens.fuse(*series, date=MIDDLE, area=area)
    image = landlens.open_source(result.files[f"fused_{MIDDLE}.tif"])
    np.testing.assert_array_equal(image.read().values, fuse_date(*series)[:, 40:54, 60:75])
    assert image.grid.transform @ (0, 0) == FINE_TRANSFORM @ (60, 40)
