import shutil

import numpy as np
import pytest
import rasterio

from landlens import InputError, open_source
from landlens.io.discovery.dated_images import open_dated_images
from landlens.io.discovery.scene_pairs import list_scenes
from tests.helpers import build_transform, write_raster
from tests.io.samples import (
    FILE_PREFIX,
    IS_CLOUD,
    MSI_CODES,
    SAFE_NAME,
    SCENE,
    SCL,
    SENTINEL2_METADATA,
    assert_scene,
    serve_directory,
    write_layers,
    write_safe,
)

LANDSAT_VALUES = np.rint((SCENE / 1e4 + 0.2) / 2.75e-5).astype("uint16")
LANDSAT_LAYERS = {
    **dict(zip(("SR_B2", "SR_B3", "SR_B4", "SR_B5"), LANDSAT_VALUES, strict=True)),
    "QA_PIXEL": np.where(IS_CLOUD, 22280, 21824).astype("uint16"),
}


@pytest.fixture(scope="module")
def safe(tmp_path_factory):
    root = write_safe(tmp_path_factory.mktemp("delivery"))
    shutil.make_archive(str(root), "zip", root.parent, SAFE_NAME)
    return root


@pytest.mark.parametrize("suffix", ["", ".zip", "/MTD_MSIL2A.xml", "/**/*_B0?_10m.jp2"])
def test_open_source_reads_every_form_of_safe(safe, suffix):
    assert_scene(open_source(f"{safe}{suffix}"))


@pytest.mark.parametrize("suffix", [".zip", "/MTD_MSIL2A.xml?sig=secret"])
def test_open_source_reads_safe_by_url(safe, suffix):
    with serve_directory(safe.parent) as server:
        source = open_source(f"{server.url}/{SAFE_NAME}{suffix}")
        assert_scene(source)
    assert "secret" not in source.name


@pytest.mark.parametrize("suffix", ["", ".zip"])
def test_open_dated_images_reads_safe(safe, suffix):
    (image,), skipped = open_dated_images(f"{safe}{suffix}", "fine", "auto")
    assert (str(image.date), skipped) == ("2023-06-01", [])
    assert_scene(image.source)


def test_list_scenes_includes_product_archives(safe, tmp_path):
    for name in ("a.zip", "b.zip"):
        shutil.copy(f"{safe}.zip", tmp_path / name)
    assert list(list_scenes(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize(
    "name_format", [f"{FILE_PREFIX}_{{}}_10m.tif", "field_{}.tif", "clip_{}_June.TIF", "{}.tif"]
)
def test_open_source_reads_renamed_geotiffs_with_metadata(tmp_path, name_format):
    write_layers(
        tmp_path, name_format, {**dict(zip(MSI_CODES, SCENE + 1000, strict=True)), "SCL": SCL}
    )
    (tmp_path / "MTD_MSIL2A.xml").write_text(SENTINEL2_METADATA.format(""))
    source = open_source(tmp_path)
    assert_scene(source)
    assert not source.metadata.warnings


def test_open_source_reads_offset_from_tags(tmp_path):
    layers = dict(zip(MSI_CODES, SCENE + 1000, strict=True))
    for path in write_layers(tmp_path, "field_{}.tif", layers).values():
        with rasterio.open(path, "r+") as dataset:
            dataset.update_tags(1, BOA_ADD_OFFSET="-1000")
    assert_scene(open_source(tmp_path), np.zeros_like(IS_CLOUD))


@pytest.mark.parametrize(
    ("date", "values", "has_metadata", "offset", "warning_count"),
    [
        ("20230601", SCENE + 1000, False, -0.1, 1),
        ("20200601", SCENE + 1000, False, -0.1, 1),  # reprocessed
        ("20230601", SCENE, False, 0, 0),
        ("20230601", SCENE, True, 0, 1),  # harmonised by the distributor
        ("20200601", SCENE // 10 + 1500, False, 0, 0),  # desert
    ],
)
def test_open_source_checks_sentinel2_offset_against_pixels(
    tmp_path, date, values, has_metadata, offset, warning_count
):
    layers = dict(zip(MSI_CODES, values, strict=True))
    paths = write_layers(tmp_path, f"T51SXA_{date}T023551_{{}}_10m.tif", layers)
    if has_metadata:
        (tmp_path / "MTD_MSIL2A.xml").write_text(SENTINEL2_METADATA.format(""))
    for source in map(open_source, (tmp_path, paths["B08"])):
        assert (source.bands[-1].scale, source.bands[-1].offset) == pytest.approx((1e-4, offset))
        assert len(source.metadata.warnings) == warning_count


@pytest.mark.parametrize(
    "name_format",
    [
        "LC09_L2SP_119038_20230601_20230607_02_T1_{}.TIF",
        "LC08_CU_003009_20230601_20230607_02_{}.TIF",
        "clip_lc08_l2sp_119038_20230601_{}_masked.tif",
        "L08.002_{}_CU_doy2023152_aid0001.tif",
    ],
)
def test_open_source_scales_landsat_in_every_layout(tmp_path, name_format):
    write_layers(tmp_path / "scene", name_format, LANDSAT_LAYERS)
    archive = shutil.make_archive(str(tmp_path / "LC08_20230601"), "tar", tmp_path / "scene")
    for image in (tmp_path / "scene", archive):
        assert_scene(open_source(image), tolerance=2e-5)
        assert_scene(open_dated_images(image, "fine", "auto")[0][0].source, tolerance=2e-5)


def test_open_source_scales_and_masks_landsat_urls(tmp_path):
    paths = write_layers(tmp_path, "LC08_L2SP_119038_20230601_02_T1_{}.TIF", LANDSAT_LAYERS)
    with serve_directory(tmp_path) as server:
        urls = [f"{server.url}/{path.name}?sig=secret" for path in paths.values()]
        assert_scene(open_source(urls), tolerance=2e-5)
        assert_scene(open_dated_images(urls, "fine", "auto")[0][0].source, tolerance=2e-5)


@pytest.mark.parametrize(
    ("name_format", "codes"),
    [
        ("HLS.S30.T51SXA.2023152T023551.v2.0.{}.tif", ("B02", "B03", "B04", "B8A")),
        ("HLSS30.020_{}_doy2023152_aid0001_51N.tif", ("B02", "B03", "B04", "B8A")),
        ("HLSL30.020_{}_doy2023152_aid0001_51N.tif", ("B02", "B03", "B04", "B05")),
    ],
)
def test_open_dated_images_matches_hls_near_infrared(tmp_path, name_format, codes):
    layers = dict(zip(codes, SCENE.astype("int16"), strict=True))
    layers |= {"B08": SCENE[0].astype("int16"), "Fmask": np.where(IS_CLOUD, 2, 64).astype("uint8")}
    write_layers(tmp_path, name_format, layers)
    (image,), _ = open_dated_images(tmp_path, "fine", "auto")
    assert_scene(image.source.select_bands("blue,green,red,nir"))


@pytest.mark.parametrize(
    ("name_format", "codes"),
    [
        ("2023-06-01-00_00_2023-06-01-23_59_Sentinel-2_L2A_{}_(Raw).tiff", MSI_CODES),
        ("VNP09GA.002_SurfReflect_{}_1_doy2023152_aid0001.tif", ("M3", "M4", "M5", "M7")),
        ("MOD09GA.061_sur_refl_{}_1_doy2023152_aid0001.tif", ("b03", "b04", "b01", "b02")),
        ("plot_{}_2023-06-01.tif", ("blue", "green", "red", "NIR")),
    ],
)
def test_open_source_parses_band_code_at_any_position(tmp_path, name_format, codes):
    write_layers(tmp_path, name_format, dict(zip(codes, SCENE, strict=True)))
    (image,), _ = open_dated_images(tmp_path, "fine", "auto")
    for source in (open_source(tmp_path), image.source):
        stored = source.select_bands("blue,green,red,nir").read_stored().values
        np.testing.assert_array_equal(stored, SCENE)


def test_open_source_mosaics_tiles_whose_names_resemble_band_codes(tmp_path):
    write_layers(tmp_path, "dsm_{}_2020.tif", {"B1": SCENE[0]})
    write_layers(tmp_path, "dsm_{}_2020.tif", {"B2": SCENE[0]}, west=500_480)
    source = open_source(tmp_path)
    assert (source.band_count, source.grid.shape) == (1, (48, 96))


def test_open_source_names_the_images_of_an_ambiguous_archive(tmp_path):
    write_layers(tmp_path / "images", "{}.tif", {"north": SCENE, "south": SCENE})
    archive = shutil.make_archive(str(tmp_path / "images"), "zip", tmp_path / "images")
    with pytest.raises(InputError, match=r"north\.tif, south\.tif"):
        open_source(archive)


def test_open_source_reads_landsat_directory(tmp_path):
    scene, transform = "LC08_L2SP_119038_20200101_20200823_02_T1", build_transform(30)
    for number in range(1, 8):
        values = np.full((20, 20), 10_000 + 1000 * number, np.uint16)
        write_raster(tmp_path / f"{scene}_SR_B{number}.TIF", values, transform)
    write_raster(tmp_path / f"{scene}_ST_B10.TIF", values, transform)
    quality = np.full((20, 20), 21824, np.uint16)
    quality[:5] = 22280
    write_raster(tmp_path / f"{scene}_QA_PIXEL.TIF", quality, transform)

    source = open_source(tmp_path)
    assert [band.name for band in source.bands][1:5] == ["blue", "green", "red", "nir"]
    values, valid = source.select_bands("red").read()
    assert (source.band_count, valid.sum()) == (7, 300)
    assert values[0, -1, -1] == pytest.approx(14_000 * 2.75e-5 - 0.2)
    assert open_source(str(tmp_path / "*_B[234].TIF")).band_count == 3


def test_open_source_reads_sentinel2_safe_directory(tmp_path):
    (tmp_path / "MTD_MSIL2A.xml").write_text('<BOA_ADD_OFFSET band_id="0">-1000</BOA_ADD_OFFSET>')
    files = {10: ["B02", "B03", "B04", "B08", "TCI"], 20: ["B02", "B11", "B8A", "SCL"], 60: ["B09"]}
    profile = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}
    for metres, names in files.items():
        directory = tmp_path / "GRANULE" / "L2A" / "IMG_DATA" / f"R{metres}m"
        directory.mkdir(parents=True)
        for name in names:
            values = np.full((600 // metres,) * 2, 4 if name == "SCL" else 1000 + 10 * metres, "u2")
            path = directory / f"T51SXA_20230501T023551_{name}_{metres}m.jp2"
            write_raster(path, values, build_transform(metres), **profile)

    source = open_source(tmp_path)
    assert [band.label for band in source.bands] == ["B2", "B3", "B4", "B8", "B8A", "B11"]
    values, valid = source.read()
    assert valid.shape == (60, 60)
    assert values[:, 30, 30] == pytest.approx([0.01] * 4 + [0.02] * 2, abs=1e-6)
    assert open_source(tmp_path, bands="B04,b8a").band_count == 2


def test_open_source_rejects_directory_with_two_scenes(tmp_path):
    for name in ("a_B2", "a_B3", "b_B2", "b_B3"):
        write_raster(tmp_path / f"{name}.tif", np.ones((8, 8), np.uint8))
    with pytest.raises(InputError, match="2 scenes"):
        open_source(tmp_path)


def test_open_source_names_stacked_bands_by_sensor_and_band_code(tmp_path, monkeypatch):
    values = np.ones((3, 8, 8), np.uint8)
    write_raster(tmp_path / "LC08_044034_20200601.tif", values, names=["SR_B2", "SR_B5", "ST_B10"])
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [band.name for band in open_source("~/LC08*.tif").bands] == ["blue", "nir", None]
