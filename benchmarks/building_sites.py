"""The labelled building sites: for training, for validation and for the final test."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from benchmarks.harness import DATA
from landlens.buildings.parameters import DEFAULT_PIXEL_SIZE_M
from landlens.buildings.training.dataset import BuildingDataset
from landlens.demo.inputs import build_demo_grid
from landlens.io.formats.arrays import create_array_source
from landlens.training.data.labelled_scene import LabelledScene, TrainingSample

TRAINING_DIRECTORY = DATA / "buildings/sites"
VALIDATION_DIRECTORY = DATA / "buildings/validation_sites"
SATELLITE_SITES = ("idabd_louisiana", "xbd_guatemala", "xbd_palu", "xbd_santa_rosa")
NEGATIVE_SITES = ("negative_rsscn7_field", "negative_ucmerced")
# No bundled model was trained on these sites, or on others in their countries.
HELD_OUT_SITES = ("kampala", "zanzibar")
DRONE_SCENES = ("kampala_a", "zanzibar_north", "zanzibar_utm")
# These selected the checkpoint, the threshold and the defaults.
TUNING_SITES = ("xbd_guatemala", "xbd_santa_rosa")
# Many of its roofs are unlabelled, which limits its IoU to about 0.5.
VILLAGE_SITE = "china_village_ywc"
# Mask values. Background is 0, and other roof pixels are 255.
UNLABELLED, SHARED_WALL = 128, 200
_SAMPLE_SIZE = 512
_VALIDATION_STRIDE = 60


class Chip(NamedTuple):
    # uint8 (3, rows, columns).
    image: np.ndarray
    mask: np.ndarray
    pixel_size: float

    @property
    def grid(self):
        return build_demo_grid(*self.mask.shape, self.pixel_size)

    def label_buildings(self) -> np.ndarray:
        """Return int32 building indices from 1, with shared walls assigned to the nearest roof."""
        labels = ndimage.label(self.mask > SHARED_WALL)[0].astype(np.int32)
        if (self.mask == SHARED_WALL).any():
            nearest = ndimage.distance_transform_edt(labels == 0, None, False, True)
            labels = labels[*nearest] * (self.mask >= SHARED_WALL)
        return labels


def read_site_metadata(directory: Path) -> dict:
    return json.loads((directory / "source.json").read_text(encoding="utf-8"))


@cache
def read_site(directory: Path) -> list[Chip]:
    pixel_size = read_site_metadata(directory)["pixel_size_m"]
    return [
        _read_chip(path.with_name(path.name.replace("_mask.png", ".jpg")), path, pixel_size)
        for path in sorted(directory.glob("*_mask.png"))
    ]


def list_training_sites() -> list[Path]:
    paths = sorted(TRAINING_DIRECTORY.iterdir())
    return [path for path in paths if path.name not in HELD_OUT_SITES]


def read_held_out_site(name: str) -> list[Chip]:
    """Return the chips of a site that was not trained on. Drone imagery is at 0.3 m."""
    return read_site(
        (TRAINING_DIRECTORY if name in HELD_OUT_SITES else VALIDATION_DIRECTORY) / name
    )


def crop_densest_quadrant(chips: list[Chip]) -> Chip:
    """Return the window of 512 pixels with the largest roof area, as a quick sample of a site."""
    crops = [
        Chip(chip.image[:, *window], chip.mask[window], chip.pixel_size)
        for chip in chips
        for row in range(0, chip.mask.shape[0], _SAMPLE_SIZE)
        for column in range(0, chip.mask.shape[1], _SAMPLE_SIZE)
        for window in [np.s_[row : row + _SAMPLE_SIZE, column : column + _SAMPLE_SIZE]]
    ]
    return max(crops, key=lambda crop: (crop.mask >= SHARED_WALL).sum())


def open_training_dataset(*, include_unlabelled: bool = False) -> BuildingDataset:
    """Return the training sites, with every 60th chip held out to select the checkpoint.

    The `box_*` sites have no labelled roof, so they are useful only with a teacher.
    """
    training, site_names, validation = [], [], []
    for directory in list_training_sites():
        if directory.name.startswith("box_") and not include_unlabelled:
            continue
        has_instances = read_site_metadata(directory).get("has_instances", False)
        for index, chip in enumerate(read_site(directory), 1):
            scene = _create_scene(f"{directory.name}/{index}", chip, has_instances)
            if index % _VALIDATION_STRIDE == _VALIDATION_STRIDE // 2:
                validation.append(scene)
            else:
                training.append(scene)
                site_names.append(directory.name)
    return BuildingDataset(training, site_names, validation, DEFAULT_PIXEL_SIZE_M)


def _read_chip(image_path: Path, mask_path: Path, pixel_size: float) -> Chip:
    image = cv2.imread(str(image_path))[..., ::-1].transpose(2, 0, 1)
    return Chip(image, cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE), pixel_size)


def _create_scene(name: str, chip: Chip, has_instances: bool) -> LabelledScene:
    scale = min(chip.pixel_size / DEFAULT_PIXEL_SIZE_M, 2)
    image = cv2.resize(chip.image.transpose(1, 2, 0), None, fx=scale, fy=scale)
    mask = cv2.resize(chip.mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    chip = Chip(image.transpose(2, 0, 1), mask, DEFAULT_PIXEL_SIZE_M)
    labels = chip.label_buildings() if has_instances else (mask >= SHARED_WALL).view(np.uint8)
    return LabelledScene(
        name,
        chip.grid,
        (create_array_source(chip.image, chip.grid),),
        create_array_source((labels > 0).view(np.uint8), chip.grid),
        cached_sample=TrainingSample((image,), labels, mask != UNLABELLED),
    )
