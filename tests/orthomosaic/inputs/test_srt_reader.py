import math

import numpy as np
import pytest

from landlens import InputError
from landlens.orthomosaic.inputs.srt_reader import read_flight_log

CUE_WITHOUT_FIX = "1\n00:00:00,000 --> 00:00:01,000\n[latitude: 0.000000] [longitude: 0.000000]\n\n"


@pytest.mark.parametrize(
    "cue",
    [
        "[iso: 100] [shutter: 1/500.0] [latitude: 47.3769] [longitude: -8.5417] "
        "[rel_alt: 61.5 abs_alt: 470]",
        "[shutter : 1/500] [focal_len : 240] [latitude : 47.3769] [longtitude : -8.5417] "
        "[rel_alt: 61.500]",
        "HOME(-8.1,47.1) 2017.08.05 14:11:51\nGPS(-8.5417,47.3769,16) "
        "BAROMETER:61.5\nISO:100 Shutter:500",
        "F/2.8, SS 500.00, ISO 100, GPS (-8.5417, 47.3769, 19), D 9.10m, H 61.50m, "
        "H.S 4.81m/s, V.S 0.10m/s",
        "Shutter:500 GPS(47.3769,-8.5417,0.0M) BAROMETER:61.5M",
    ],
)
def test_read_flight_log_parses_each_dji_format(tmp_path, cue):
    path = tmp_path / "video.srt"
    path.write_text(f"{CUE_WITHOUT_FIX}2\n00:01:02,500 --> 00:01:03,000\n{cue}\n")
    log = read_flight_log(path)
    values = np.ravel([log.time_s, log.lon, log.lat, log.relative_altitude_m, log.exposure_s])
    assert values == pytest.approx([62.5, -8.5417, 47.3769, 61.5, 0.002])
    assert log.accuracy_m > 3
    expected_focal_length = 24 / 36 if "focal_len" in cue else math.nan
    assert log.focal_length == pytest.approx(expected_focal_length, nan_ok=True)


def test_read_flight_log_rejects_file_without_fix(tmp_path):
    (tmp_path / "video.srt").write_text(CUE_WITHOUT_FIX)
    with pytest.raises(InputError, match="contains no GPS position"):
        read_flight_log(tmp_path / "video.srt")


def test_read_flight_log_parses_gimbal_angles_of_phantom_4_rtk(tmp_path):
    cue = (
        "2021.3.9 GPS (2.162162, 41.42, 15), D 60.00m, H 80.00m, "
        "F.PRY (2.0\u00b0, 1.0\u00b0, 5.0\u00b0), G.PRY (-24.4\u00b0, 0.0\u00b0, 110.4\u00b0)"
    )
    (tmp_path / "video.srt").write_text(f"1\n00:00:00,000 --> 00:00:01,000\n{cue}\n", "utf-8")
    log = read_flight_log(tmp_path / "video.srt")
    assert (log.pitch[0], log.yaw[0], log.date) == (-24.4, 110.4, "2021-03-09")
