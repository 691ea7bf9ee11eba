import shutil

import geopandas
import numpy as np
import pytest
import rioxarray
import shapely
from PIL import Image
from typer.testing import CliRunner

import landlens
from landlens import InputError
from landlens.change.training.dataset import open_change_scenes
from landlens.change.training.parameters import parse_architecture_options
from landlens.cli import app
from tests.helpers import build_transform, generate_texture, write_raster, write_vector


def generate_pair(seed, band_count=3, size=96):
    """Return (before, after, mask), where bright squares appear on a textured background."""
    rng = np.random.default_rng(seed)
    before = generate_texture((band_count, size, size), seed, high=150)
    mask = np.zeros((size, size), np.uint8)
    for row, column in rng.integers(0, size - 20, (size**2 // 2000, 2)):
        mask[row : row + 20, column : column + 20] = 1
    after = np.where(mask, 230, before + rng.normal(0, 3, before.shape))
    return before.astype(np.uint8), after.astype(np.uint8), mask


def write_dataset(root, seeds, subdirectories=("A", "B", "label")):
    for seed in seeds:
        before, after, mask = generate_pair(seed)
        for name, values in zip(subdirectories, (before.T, after.T, mask.T * 255), strict=True):
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(root / name / f"场景 {seed}.png")
    return root


def list_scene_numbers(data):
    splits = open_change_scenes(data)
    return {split: "".join(scene.name[-1] for scene in splits[split]) for split in splits}


def test_open_change_scenes_reads_unsplit_directories(tmp_path):
    subdirectories = ("T1", "t2", "GT")
    write_dataset(tmp_path, range(3), subdirectories)
    (tmp_path / "T1" / "Thumbs.db").touch()
    (tmp_path / "T1" / "._场景 0.png").touch()
    assert list_scene_numbers(tmp_path) == {"train": "012"}
    assert list_scene_numbers([tmp_path / name for name in subdirectories]) == {"train": "012"}


def test_open_change_scenes_reads_split_directories(tmp_path):
    for seed, split in enumerate(("Train", "validation", "test")):
        write_dataset(tmp_path / split, [seed])
    assert list_scene_numbers(tmp_path) == {"train": "0", "val": "1", "test": "2"}


def test_open_change_scenes_reads_split_list_variants(tmp_path):
    (write_dataset(tmp_path, range(4)) / "list").mkdir()
    (tmp_path / "list" / "val.txt").write_bytes("\ufeffA\\场景 3.PNG\r\n\r\n".encode())
    assert list_scene_numbers(tmp_path) == {"train": "012", "val": "3"}
    (tmp_path / "list" / "train.txt").write_text("场景 1\n 场景 2.png \n", encoding="utf-8")
    assert list_scene_numbers(tmp_path)["train"] == "12"
    (tmp_path / "list" / "train.txt").write_text("场景 0.png\t场景 0.png\t场景 0.png", "utf-8")
    assert list_scene_numbers(tmp_path)["train"] == "0"
    (tmp_path / "list" / "train.txt").write_text("absent_scene\n")
    with pytest.raises(InputError, match="absent_scene"):
        list_scene_numbers(tmp_path)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_open_change_scenes_splits_band_stack(tmp_path, dtype):
    before, after, mask = generate_pair(0)
    stack = np.concatenate([before, after, mask[None]]).astype(dtype)
    stack[:, :12, :12] = 0
    write_raster(tmp_path / "stack.tif", stack, nodata=0)
    for data in (tmp_path, tmp_path / "stack.tif"):
        (scene,) = open_change_scenes(data)["train"]
        sample = scene.read(scene.grid.window)
        assert np.array_equal(sample.images[1], stack[3:6].transpose(1, 2, 0))
        assert np.array_equal(sample.labels, stack[6])
        assert sample.valid.sum() == 96**2 - 12**2


def test_open_change_scenes_reads_polygon_labels_from_files_or_objects(tmp_path):
    before, after, _ = generate_pair(0)
    polygon = shapely.box(500_010, 3_599_970, 500_030, 3_599_980)
    paths = [
        write_raster(tmp_path / "Before.tif", before),
        write_raster(tmp_path / "After.tif", after),
        write_vector(tmp_path / "labels.gpkg", [polygon]),
    ]
    objects = [*map(rioxarray.open_rasterio, paths[:2]), geopandas.read_file(paths[2])]
    for data in (tmp_path, paths, objects):
        (scene,) = open_change_scenes(data)["train"]
        assert scene.count_foreground_pixels() == 200
        assert np.array_equal(scene.read(scene.grid.window).images[1], after.transpose(1, 2, 0))


def test_parse_architecture_options_reads_json_values():
    options = parse_architecture_options(["PAM-residual=False", "widths=[8,16,24]"])
    assert options == {"pam_residual": False, "widths": [8, 16, 24]}
    with pytest.raises(InputError, match="NAME=VALUE"):
        parse_architecture_options(["alpha"])


def test_train_change_reports_cause_of_invalid_data(tmp_path):
    model_path = tmp_path / "m.onnx"
    with pytest.raises(InputError, match="no training data"):
        landlens.train_change(tmp_path, model_path)
    data = write_dataset(tmp_path / "data" / "train", range(2)).parent
    with pytest.raises(InputError, match="not a stack"):
        landlens.train_change(data / "train" / "A", model_path)
    with pytest.raises(InputError, match="cannot be built with encoder=resnet18"):
        landlens.train_change(data, model_path, arch="fc-ef", encoder="resnet18")
    with pytest.raises(InputError, match="`window_size` must be a multiple of 32; got 100"):
        landlens.train_change(data, model_path, window_size=100)
    shutil.copytree(data / "train", data / "val")
    with pytest.raises(InputError, match="same image"):
        landlens.train_change(data, model_path)
    Image.fromarray(generate_pair(0)[2]).save(data / "val" / "label" / "场景 0.png")
    with pytest.raises(InputError, match=r" 1\b.* 255"):
        landlens.train_change(data, model_path)
    (data / "val" / "B" / "场景 1.png").unlink()
    with pytest.raises(InputError, match=r"B has no file .*1\.png"):
        landlens.train_change(data, model_path)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_train_change_trains_and_fine_tunes_on_16_bit_pair(tmp_path):
    def write_pair(seed, size):
        *images, mask = generate_pair(seed, band_count=5, size=size)
        arrays = [*(image.astype(np.uint16) * 40 for image in images), mask]
        transform = build_transform(2, west=500_000 + 1000 * seed)
        return [
            write_raster(tmp_path / f"{seed}{index}.tif", array, transform)
            for index, array in enumerate(arrays)
        ]

    parent_path = tmp_path / "parent.onnx"
    flags = "--window-size 64 --batch-size 4 --workers 1 --precision float32 --steps 60 --terms MIT"
    arguments = ["train", "change", *write_pair(0, 192), "-o", parent_path, *flags.split()]
    invocation = CliRunner().invoke(app, list(map(str, arguments)))
    assert "Validation F1" in invocation.stdout, invocation.exception
    assert "Training: validation" in (tmp_path / "parent.html").read_text(encoding="utf-8")

    options = {"steps": 2, "window_size": 64, "batch_size": 4, "workers": 1, "quiet": True}
    tuned = landlens.train_change(
        write_pair(1, 128), tmp_path / "tuned.onnx", start_from=parent_path, **options
    )
    assert (tuned.card["terms"], len(tuned.card["bands"])) == ("MIT", 5)
    assert tuned.card["pixel_size_m"] == pytest.approx(2, rel=0.01)
    before, after, truth = write_pair(2, 100)
    assert landlens.detect_change(before, after, model=tuned, truth=truth).scores["f1"] > 0.8
    assert not list(tmp_path.glob(".*"))
