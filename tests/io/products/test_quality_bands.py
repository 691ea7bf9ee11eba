import numpy as np
import pytest
import rioxarray

from landlens import InputError, detect_change, open_source
from landlens.io.discovery.dated_images import open_dated_images
from landlens.io.discovery.scene_pairs import list_scenes
from tests.helpers import write_raster
from tests.io.samples import IS_CLOUD, NAMES, SCENE, SCL, assert_scene

MSI_LABELS = ("B2", "B3", "B4", "B8")
MODIS_LABELS = ("sur_refl_b03", "sur_refl_b04", "sur_refl_b01", "sur_refl_b02")
PLANET_PREFIX = "20230701_101530_12_2263_3B"


def write_stack(path, values, labels, **quality_bands):
    stack = np.concatenate([values, np.stack(list(quality_bands.values()))]).astype("uint16")
    return write_raster(path, stack, names=[*labels, *quality_bands])


def write_udm2(path, names=()):
    udm2 = np.zeros((8, *IS_CLOUD.shape), "uint8")
    udm2[0], udm2[5], udm2[6] = ~IS_CLOUD, IS_CLOUD, 95
    udm2[:2, 0, 0] = 0, 1  # snow
    return write_raster(path, udm2, names=names)


@pytest.mark.parametrize(
    ("name", "labels", "quality_bands"),
    [
        ("S2A_20230701", MSI_LABELS, {"SCL": SCL, "AOT": SCL, "MSK_CLDPRB": SCL}),
        ("export", MSI_LABELS, {"QA60": IS_CLOUD * 1024}),
        (
            "MOD09A1_2023_06_10",
            MODIS_LABELS,
            {"StateQA": IS_CLOUD + 8, "QA": SCL, "ViewZenith": SCL},
        ),
        ("export", MODIS_LABELS, {"State": IS_CLOUD * 1024}),
        ("export", MODIS_LABELS, {"SummaryQA": IS_CLOUD * 3, "DayOfYear": SCL}),
    ],
)
def test_open_source_applies_quality_band_of_stack(tmp_path, name, labels, quality_bands):
    path = write_stack(tmp_path / f"{name}.tif", SCENE, labels, **quality_bands)
    assert_scene(open_source(path))
    assert_scene(open_source(path, bands="1-4"))


@pytest.mark.parametrize(("is_rescaled", "scale"), [(False, 2.75e-5), (True, 1)])
def test_open_source_scales_landsat_stack_unless_rescaled(tmp_path, is_rescaled, scale):
    values = SCENE if is_rescaled else (SCENE / 1e4 + 0.2) / 2.75e-5
    labels, quality = ("SR_B2", "SR_B3", "SR_B4", "SR_B5"), np.where(IS_CLOUD, 22280, 21824)
    source = open_source(write_stack(tmp_path / "a.tif", values, labels, QA_PIXEL=quality))
    assert [band.scale for band in source.bands] == [scale] * 4
    np.testing.assert_array_equal(source.read().valid, ~IS_CLOUD)


def test_open_source_applies_quality_variable_of_dataset(tmp_path):
    path = write_stack(tmp_path / "a.tif", SCENE, NAMES, scl=SCL)
    data = rioxarray.open_rasterio(path).assign_coords(band=[*NAMES, "scl"]).to_dataset("band")
    values, valid = open_source(data).read()
    np.testing.assert_array_equal(values, SCENE * ~IS_CLOUD)
    np.testing.assert_array_equal(valid, ~IS_CLOUD)


def test_detect_change_ignores_flagged_cloud(tmp_path):
    noise = np.random.default_rng(0).normal(0, 8, SCENE.shape)
    before = write_stack(tmp_path / "a.tif", SCENE, MSI_LABELS, SCL=np.full_like(SCL, 4))
    after = write_stack(
        tmp_path / "b.tif", np.where(IS_CLOUD, 7000, SCENE + noise), MSI_LABELS, SCL=SCL
    )
    result = detect_change(before, after, workers=1)
    np.testing.assert_array_equal(result.read("change.tif").squeeze(), IS_CLOUD * 255)


def test_open_source_applies_udm2_beside_planetscope_image(tmp_path):
    image = write_raster(tmp_path / f"{PLANET_PREFIX}_AnalyticMS_SR_harmonized_clip.tif", SCENE)
    write_udm2(tmp_path / f"{PLANET_PREFIX}_udm2_clip.tif")
    write_raster(tmp_path / f"{PLANET_PREFIX}_AnalyticMS_DN_udm_clip.tif", SCL)
    assert_scene(open_source(image))
    assert_scene(open_source(tmp_path))
    assert_scene(open_dated_images(tmp_path, "fine", "auto")[0][0].source)


@pytest.mark.parametrize(("name", "labels"), [("a_udm2", ()), ("mask", ["clear"]), ("mask", ())])
def test_open_source_recognises_udm2_mask(tmp_path, name, labels):
    source = open_source(SCENE, mask=write_udm2(tmp_path / f"{name}.tif", labels))
    np.testing.assert_array_equal(source.read().valid, ~IS_CLOUD)


def test_open_source_rejects_mask_with_different_bands():
    assert open_source(SCENE, mask=np.stack([IS_CLOUD] * 3)).read().valid.sum() == (~IS_CLOUD).sum()
    with pytest.raises(InputError, match="`mask_kind`"):
        open_source(SCENE, mask=np.stack([~IS_CLOUD, IS_CLOUD]))


def test_list_scenes_excludes_only_the_companions_of_product_images(tmp_path):
    for stem in (f"{PLANET_PREFIX}_AnalyticMS_SR", f"{PLANET_PREFIX}_udm2", "other"):
        write_raster(tmp_path / f"{stem}.tif", SCENE)
    assert list(list_scenes(tmp_path)) == [f"{PLANET_PREFIX}_AnalyticMS_SR", "other"]
