import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

from landlens import InputError, make_mosaic, open_source
from tests.helpers import UTM, generate_texture, write_raster

MARK_COLUMNS, MARK_ROWS = np.repeat([5, 100, 195], 3), np.tile([5, 90, 175], 3)


def transform_to_reference(columns, rows):
    return 25 + 0.9 * columns + 0.15 * rows + 4e-4 * rows**2, 50 + 0.95 * rows - 0.1 * columns


def write_scan(directory, band_count):
    """Return a reference source, and the paths of a warped copy and of its control points."""
    bands = generate_texture((band_count, 260, 260)).astype(np.float32)
    reference = open_source(write_raster(directory / "reference.tif", bands))
    xs, ys = transform_to_reference(*np.meshgrid(np.arange(200) + 0.5, np.arange(180) + 0.5))
    scan = np.stack([ndimage.map_coordinates(band, [ys - 0.5, xs - 0.5]) for band in bands])
    path = directory / ("scan.png" if band_count == 3 else "scan.tif")
    if band_count == 3:
        Image.fromarray(np.moveaxis(scan.round().astype(np.uint8), 0, -1)).save(path)
    else:
        write_raster(path, scan, crs=None)
    xs, ys = reference.grid.to_map(*transform_to_reference(MARK_COLUMNS, MARK_ROWS))
    marks = zip(xs, ys, MARK_COLUMNS, MARK_ROWS, strict=True)
    lines = [f"{x} {y} NaN {column} {row} {path.name}" for x, y, column, row in marks]
    (directory / "gcp.txt").write_text("\n".join([UTM, *lines]))
    return reference, path, directory / "gcp.txt"


@pytest.mark.parametrize("band_count", [3, 5])
def test_make_mosaic_rectifies_single_image(tmp_path, band_count):
    reference, scan_path, gcp_path = write_scan(tmp_path, band_count)
    result = make_mosaic(scan_path, gcp=gcp_path, order=2)
    values, valid = open_source(result.files["ortho.tif"]).read(reference.grid)
    assert result.control_rms_m < 0.01
    assert valid.sum() == pytest.approx(200 * 180 * 0.877, rel=0.03)
    assert abs(values - reference.read().values)[:, valid].mean() < 1.5


def test_make_mosaic_accepts_dataarray_and_geodataframe(tmp_path):
    rioxarray, geopandas = pytest.importorskip("rioxarray"), pytest.importorskip("geopandas")
    reference, scan_path, gcp_path = write_scan(tmp_path, 5)
    xs, ys = reference.grid.to_map(*transform_to_reference(MARK_COLUMNS, MARK_ROWS))
    columns = {"image_name": scan_path.name, "pixel_x": MARK_COLUMNS, "pixel_y": MARK_ROWS}
    points = geopandas.GeoDataFrame(columns, geometry=shapely.points(xs, ys), crs=UTM)
    expected = make_mosaic(scan_path, gcp=gcp_path, order=2)
    with rioxarray.open_rasterio(scan_path) as image:
        result = make_mosaic(image, gcp=points, order=2)
    assert result.control_marks == expected.control_marks
    assert result.read_dataarray().equals(expected.read_dataarray())


def test_make_mosaic_rejects_array_without_unambiguous_control(tmp_path):
    image = np.ones((3, 9, 9), np.uint8)
    with pytest.raises(InputError, match="Set `gcp`"):
        make_mosaic(image)
    (tmp_path / "gcp.txt").write_text(f"{UTM}\n5e5 36e5 0 1 1 a.jpg\n5e5 36e5 0 2 2 b.jpg")
    with pytest.raises(InputError, match=r"one image .* a\.jpg, b\.jpg"):
        make_mosaic(image, gcp=tmp_path / "gcp.txt")
