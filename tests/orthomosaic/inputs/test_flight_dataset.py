import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from landlens import InputError
from landlens.buildings.flight_input import is_flight
from landlens.orthomosaic.inputs.flight_dataset import open_flight_dataset
from landlens.workflow.job_context import JobContext
from tests.helpers import generate_texture, write_raster


def read_mean_brightness(directory):
    """Return one value per usable photo."""
    with JobContext("mosaic", None, inputs={}, settings={}, outputs=[]) as context:
        photos, _ = open_flight_dataset(directory).read_photos(context)
        return [photo.decode_image(16).mean() for photo in photos]


def test_read_photos_ignores_incidental_image_and_previous_outputs(photos, tmp_path):
    shutil.copytree(photos.directory, tmp_path / "DCIM/100MEDIA")
    Image.new("RGB", (99, 99)).save(tmp_path / "logo.png")
    write_raster(tmp_path / "ortho.tif", generate_texture().astype(np.uint8))
    (tmp_path / "summary.json").write_text("{}")
    assert is_flight(tmp_path)
    assert len(read_mean_brightness(tmp_path)) == len(photos.files)


def test_read_photos_separates_videos_with_the_same_name(tmp_path):
    for directory_name, brightness in (("100MEDIA", 50), ("101MEDIA", 200)):
        (video := tmp_path / directory_name / "DJI_0001.MP4").parent.mkdir()
        writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 1, (64, 48))
        writer.write(np.full((48, 64, 3), brightness, np.uint8))
        writer.release()
        video.with_suffix(".srt").write_text("00:00:00,000 --> \n[latitude: 47] [longitude: 8]")
    assert read_mean_brightness(tmp_path) == pytest.approx([50, 200], abs=6)


def test_read_photos_rejects_separate_bands(tmp_path):
    for index, band in enumerate(("Red", "NIR")):
        xmp = f"<Camera:BandName>{band}</Camera:BandName>".encode()
        Image.new("L", (200, 200), 99 * index).save(tmp_path / f"{band}.jpg", xmp=xmp)
    assert not is_flight(tmp_path)
    assert is_flight(tmp_path, gcp="marks.txt")
    with pytest.raises(InputError, match=r"separate bands \(NIR, Red\)"):
        read_mean_brightness(tmp_path)


def test_is_flight_distinguishes_photos_from_orthophotos(photos, tmp_path):
    assert is_flight(photos.directory)
    assert is_flight("DJI_0001.MP4")
    assert not is_flight(photos.files[0])
    assert not is_flight(np.zeros((3, 9, 9)))
    assert not is_flight(tmp_path)
    write_raster(tmp_path / "ortho.tif", generate_texture().astype(np.uint8))
    assert not is_flight(tmp_path)
    shutil.copy(photos.files[0], tmp_path / "sheet.jpg")
    (tmp_path / "sheet.jgw").write_text("1\n0\n0\n-1\n500000\n3600000\n")
    assert not is_flight(tmp_path)
