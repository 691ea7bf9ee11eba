"""xarray, GeoPandas, rasterio and NumPy objects as inputs and results of fuse."""

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
import xarray

import landlens
from landlens import InputError
from tests.fusion.samples import (
    BAND_NAMES,
    EARLY,
    FINE_TRANSFORM,
    LATE,
    MIDDLE,
    fuse_date,
    render_series,
    write_series,
)
from tests.helpers import UTM, write_vector


def open_time_series(directory):
    paths = sorted(directory.iterdir())
    times = xarray.DataArray(
        [np.datetime64(f"{path.stem}T10:30", "ns") for path in paths], dims="time"
    )
    return xarray.concat([rioxarray.open_rasterio(path).load() for path in paths], times)


@pytest.fixture(scope="module")
def file_job(tmp_path_factory):
    """The fine and coarse directories, the zones file, and their result."""
    directory = tmp_path_factory.mktemp("series")
    fine, coarse = write_series(directory, (EARLY, LATE))
    box = shapely.box(*FINE_TRANSFORM @ (10, 10), *FINE_TRANSFORM @ (40, 30))
    zones = write_vector(directory / "fields.gpkg", [box], name=["wheat"])
    return fine, coarse, zones, landlens.fuse(fine, coarse, zones=zones)


def test_fuse_gives_same_result_for_dataarray_and_geodataframe(file_job):
    fine, coarse, zones, expected = file_job
    actual = landlens.fuse(
        open_time_series(fine), open_time_series(coarse), zones=geopandas.read_file(zones)
    )
    xarray.testing.assert_equal(actual.read_dataarray(), expected.read_dataarray())
    assert actual.files["zones.csv"].read_bytes() == expected.files["zones.csv"].read_bytes()


def test_fuse_accepts_datasets_and_scalar_time_coordinates(file_job):
    fine, coarse, _, expected = file_job
    fine_dataset = open_time_series(fine).assign_coords(band=list(BAND_NAMES)).to_dataset("band")
    coarse_images = list(open_time_series(coarse))
    actual = fuse_date(fine_dataset, coarse_images)
    np.testing.assert_array_equal(actual, expected.read(f"fused_{MIDDLE}.tif"))


def test_fuse_takes_date_of_open_dataset_from_its_name(file_job):
    fine, coarse, _, expected = file_job
    with rasterio.open(fine / f"{EARLY}.tif") as dataset:
        actual = fuse_date([dataset, fine / f"{LATE}.tif"], coarse)
    np.testing.assert_array_equal(actual, expected.read(f"fused_{MIDDLE}.tif"))


def test_fuse_georeferences_arrays_with_transform(file_job):
    result = landlens.fuse(*render_series((EARLY, LATE)), crs=UTM, transform=FINE_TRANSFORM)
    xarray.testing.assert_equal(result.read_dataarray(), file_job[-1].read_dataarray())


def test_fuse_rejects_dataarray_without_time(file_job):
    fine, coarse, *_ = file_job
    with pytest.raises(InputError, match="`fine` has no time coordinate"):
        landlens.fuse(open_time_series(fine).isel(time=0, drop=True), coarse)


def test_read_dataarray_stacks_dates(file_job):
    result = file_job[-1]
    series = result.read_dataarray()
    assert series.dims == ("time", "band", "y", "x")
    assert (series.rio.crs, series.rio.transform()) == (UTM, FINE_TRANSFORM)
    assert "DATE" not in series.attrs
    for day in (EARLY, MIDDLE, LATE):
        np.testing.assert_array_equal(series.sel(time=day), result.read(f"fused_{day}.tif"))
    assert result.read_dataarray(f"fused_{MIDDLE}.tif").dims == ("band", "y", "x")
    assert list(result.read_dataframe()["date"]) == [EARLY, MIDDLE, LATE]


def test_read_dataarray_keeps_singleton_time_and_band_dimensions():
    series = landlens.fuse(*render_series(bands=[3]), date=MIDDLE).read_dataarray()
    assert dict(series.sizes) == {"time": 1, "band": 1, "y": 96, "x": 112}
