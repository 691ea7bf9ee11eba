from pathlib import Path

import geopandas
import numpy as np
import pytest
import rioxarray

import landlens
from landlens.buildings.extraction.extractor import BuildingExtractor
from landlens.buildings.parameters import ExtractionOptions
from landlens.buildings.training.dataset import open_building_scenes
from landlens.buildings.training.parameters import BuildingTrainingParameters
from landlens.buildings.training.partial_labels import mask_unlabelled_area
from landlens.buildings.training.pipeline import BuildingTrainingJob
from landlens.geometry.features import transform_to_pixels
from landlens.geometry.rasterisation import rasterise_geometries
from landlens.io.discovery.dataset_layouts import find_labelled_images
from landlens.models.model import Model
from tests.helpers import write_raster, write_vector

OPTIONS = {"steps": 2, "batch_size": 2, "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def extractor():
    return BuildingExtractor(Model.open("buildings-fast"), ExtractionOptions())


@pytest.fixture(scope="module")
def footprints(village, grid):
    return village.compute_footprints(grid).geometries


def find_label_names(directory, file_names):
    for name in file_names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return {pair.image.name: pair.labels.name for pair in find_labelled_images(directory)}


def open_dataset(**parameters):
    return BuildingTrainingJob(BuildingTrainingParameters(**parameters)).open_dataset(None)


def test_find_labelled_images_reads_both_layouts(tmp_path):
    names = "a.tif a.geojson a_mask.tif B.JPG b_Mask.png more/Images/c.png more/masks/c.png"
    expected = {"a.tif": "a.geojson", "B.JPG": "b_Mask.png", "c.png": "c.png"}
    assert find_label_names(tmp_path, names) == expected
    with pytest.raises(landlens.InputError, match=r"d\.tif has no labels"):
        find_label_names(tmp_path, "d.tif")


def test_find_labelled_images_strips_suffix_only_if_image_exists(tmp_path):
    names = "site_buildings.tif site_buildings.gpkg x/images/a.tif x/labels/a_mask.tif"
    expected = {"site_buildings.tif": "site_buildings.gpkg", "a.tif": "a_mask.tif"}
    assert find_label_names(tmp_path, names) == expected


def test_open_dataset_uses_split_directories_and_distinguishes_sites(tmp_path):
    rng = np.random.default_rng(0)
    for site in ("train/town", "train/village", "Val", "test"):
        for subdirectory, band_count, high in (("images", 3, 250), ("labels", 1, 2)):
            (tmp_path / site / subdirectory).mkdir(parents=True)
            values = rng.integers(1, high, (band_count, 40, 40), np.uint8)
            write_raster(tmp_path / site / subdirectory / "a.tif", values, crs=None)
    dataset = open_dataset(data=tmp_path, pixel_size=0.3)
    sites = [Path(scene.name).parts[-3] for scene in (*dataset.training, *dataset.validation)]
    assert sites == ["town", "village", "Val"]
    assert len(set(dataset.site_names)) == 2


def test_open_dataset_reads_dataarray_and_geodataframe_like_files(ortho, truth):
    file_dataset = open_dataset(data=ortho, labels=truth, coverage="complete")
    object_dataset = open_dataset(
        data=rioxarray.open_rasterio(ortho), labels=geopandas.read_file(truth), coverage="complete"
    )
    for expected, actual in zip(file_dataset.training, object_dataset.training, strict=True):
        window = expected.grid.window
        np.testing.assert_equal(tuple(actual.read(window)), tuple(expected.read(window)))


def test_mask_unlabelled_area_preserves_complete_labels(ortho, truth, extractor):
    (scene,) = open_building_scenes([(ortho, truth)], 0.3)
    assert mask_unlabelled_area(scene, extractor, "auto") is scene


def test_mask_unlabelled_area_excludes_unlabelled_roofs(
    tmp_path, ortho, footprints, grid, extractor
):
    label_path = write_vector(tmp_path / "partial.gpkg", list(footprints[::3]), grid.crs.to_wkt())
    (scene,) = open_building_scenes([(ortho, label_path)], 0.3)
    scene = mask_unlabelled_area(scene, extractor, "auto")
    _, labels, valid = scene.read(scene.grid.window)
    polygons = transform_to_pixels(footprints, scene.grid)
    roof_mask = rasterise_geometries(polygons, np.ones(len(polygons), "u1"), scene.grid.window)
    background = valid & (labels == 0)
    assert valid[labels > 0].all()
    assert background.sum() > (labels > 0).sum()
    assert roof_mask[background].mean() < 0.02


def test_mask_unlabelled_area_assumes_partial_labels_if_model_detects_nothing(
    tmp_path, pixels, footprints, grid, extractor
):
    image = write_raster(tmp_path / "a.tif", np.full_like(pixels, 90), grid.transform, grid.crs)
    label_path = write_vector(tmp_path / "partial.gpkg", list(footprints[:2]), grid.crs.to_wkt())
    (scene,) = open_building_scenes([(image, label_path)], 0.3)
    assert mask_unlabelled_area(scene, extractor, "auto").labels.masks


def test_train_buildings_fine_tunes_bundled_model(tmp_path, ortho, truth):
    tuned = landlens.train_buildings(
        ortho, tmp_path / "tuned.onnx", labels=truth, start_from="buildings-fast", **OPTIONS
    )
    assert "OpenStreetMap" in tuned.card["training_data"]
    assert tuned.card["terms"] == landlens.model_card("buildings-fast")["terms"]
    assert tuned.card["details"]["range_scale"] > 0
    assert tuned.path.stat().st_size < 6e6
    assert tuned.card["scores"]["iou"] >= tuned.card["scores"]["parent_iou"] > 0.7
    assert "before fine-tuning" in tuned.report.read_text(encoding="utf-8")
    assert landlens.measure_buildings(ortho, model=tuned, truth=truth).scores["iou"] > 0.7


def test_train_buildings_trains_parallel_cnn_on_masks(tmp_path, pixels, footprints, grid):
    polygons = transform_to_pixels(footprints, grid)
    mask = rasterise_geometries(polygons, np.full(len(polygons), 255, np.uint8), grid.window)
    (tmp_path / "data").mkdir()
    for name, values in (("a.png", pixels), ("a_mask.png", mask)):
        write_raster(tmp_path / "data" / name, values, crs=None, driver="PNG")
    arguments = tmp_path / "data", tmp_path / "m.onnx"
    options = {"arch": "parallel-cnn", "encoder": "test_resnet", "pretrained": False, **OPTIONS}
    with pytest.raises(landlens.InputError, match="`pixel_size`"):
        landlens.train_buildings(*arguments, **options)
    trained = landlens.train_buildings(*arguments, pixel_size=0.15, **options)
    result = landlens.measure_buildings(pixels, model=trained, pixel_size=0.15)
    assert "Automatic colour equalisation" in result.report.read_text(encoding="utf-8")
    assert Model.open(trained).run(np.zeros((1, 3, 96, 192), "f4"))[0].shape == (1, 18, 96, 192)
