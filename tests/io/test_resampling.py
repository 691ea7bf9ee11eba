import numpy as np
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS
from rasterio.warp import Resampling, calculate_default_transform, reproject

from landlens.geometry.grid import Grid, Window
from landlens.io.formats.arrays import create_array_source
from tests.helpers import UTM, build_transform, generate_texture

GRID = Grid(CRS.from_string(UTM), build_transform(2), 90, 110)
windows = st.builds(
    Window, st.integers(-20, 60), st.integers(-20, 60), st.integers(1, 50), st.integers(1, 50)
)


@st.composite
def generate_target_grids(draw):
    transform = (
        Affine.translation(draw(st.floats(-9, 9)), draw(st.sampled_from([0, 3, 0.4])))
        @ Affine.rotation(draw(st.sampled_from([0, 0, 17, 180])), (55, 45))
        @ Affine.scale(draw(st.sampled_from([1, 0.37, 2, 3.3])))
    )
    return Grid(GRID.crs, GRID.transform @ transform, 60, 70)


@given(generate_target_grids(), windows, st.sampled_from(["nearest", "bilinear", "cubic"]))
def test_read_is_independent_of_window(grid, window, resampling):
    values = np.random.default_rng(0).random((2, *GRID.shape), np.float32)
    values[:, 30:40, 20:50] = np.nan
    source, outer = create_array_source(values, GRID), Window(-20, -20, 130, 130)
    full, subset = source.read(grid, outer, resampling), source.read(grid, window, resampling)
    np.testing.assert_array_equal(subset.values, full.values[:, *window.to_slices(outer)])
    np.testing.assert_array_equal(subset.valid, full.valid[window.to_slices(outer)])
    assert not subset.values[:, ~subset.valid].any()


def compute_pixel_centres(grid):
    return grid.to_map(*np.meshgrid(np.arange(grid.width) + 0.5, np.arange(grid.height) + 0.5))


def evaluate_plane(grid):
    xs, ys = compute_pixel_centres(grid)
    return (xs - 500_000) + 2 * (ys - 3_600_000)


@given(generate_target_grids(), st.sampled_from(["bilinear", "cubic"]))
def test_read_reproduces_plane(grid, resampling):
    values, valid = create_array_source(evaluate_plane(GRID), GRID).read(grid, None, resampling)
    cols, rows = GRID.to_pixels(*compute_pixel_centres(grid))
    interior = (cols > 6) & (cols < 104) & (rows > 6) & (rows < 84)
    assert valid[interior].all()
    np.testing.assert_allclose(values[0][interior], evaluate_plane(grid)[interior], atol=0.25)


def test_read_downsamples_by_block_mean_in_strips(monkeypatch):
    monkeypatch.setattr("landlens.io.resampling._MAX_VALUES_PER_READ", 1)
    values = generate_texture((2, 90, 110))
    means = create_array_source(values, GRID).read(GRID.downsample(5)).values
    np.testing.assert_allclose(means, values.reshape(2, 18, 5, 22, 5).mean(axis=(2, 4)), rtol=1e-5)


def test_read_reprojects_as_gdal_does():
    values, lonlat = generate_texture((1, 90, 110)).astype(np.float32), CRS.from_epsg(4326)
    bounds = 500_000, 3_599_820, 500_220, 3_600_000
    transform, width, height = calculate_default_transform(UTM, lonlat, 220, 180, *bounds)
    actual, valid = create_array_source(values, GRID).read(Grid(lonlat, transform, height, width))
    expected = np.full_like(actual, np.nan)
    reproject(
        values,
        expected,
        src_crs=UTM,
        src_transform=GRID.transform,
        dst_crs=lonlat,
        dst_transform=transform,
        resampling=Resampling.bilinear,
    )
    assert valid.mean() > 0.95
    np.testing.assert_allclose(actual[:, 4:-4, 4:-4], expected[:, 4:-4, 4:-4], atol=0.05)
