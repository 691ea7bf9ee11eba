import re
from dataclasses import replace

import numpy as np
import pytest

from landlens.orthomosaic.inputs.video_frames import extract_frames


def test_extract_frames_derives_spacing_from_image_motion_without_height(flight, tmp_path):
    stations = flight.stations.mean(axis=0) * (1, 1, 0) + np.array([(0, -15, 18), (0, 15, 18)])
    scene = replace(flight.scene, footprints=np.array([]))
    low_flight = replace(flight, scene=scene, stations=stations, headings=np.zeros(2), speed=3)
    low_flight.write_video(tmp_path / "a.mp4", rate=4)
    log_path = tmp_path / "a.SRT"
    log_path.write_text(re.sub(r"rel_alt: \S+ abs_alt", "altitude", log_path.read_text()))
    photos, warnings = extract_frames(tmp_path / "a.mp4", "a.mp4", tmp_path)
    spacing = np.median(np.diff([photo.lat for photo in photos])) * 111_320
    footprint_length = 18 * flight.camera.height / flight.camera.focal_pixels
    assert 1 - spacing / footprint_length == pytest.approx(0.75, abs=0.05)
    assert warnings == []
