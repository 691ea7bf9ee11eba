"""Simulated drone photos and video of an `ExtrudedScene`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from PIL import ExifTags, Image

from landlens.array_types import Array
from landlens.demo.synthetic.extruded_scene import ExtrudedScene, SimulatedExposure
from landlens.flight_planning.cameras import CameraSpecification
from landlens.flight_planning.outputs import FlightPlanResult
from landlens.geometry.crs import LONLAT, transform_points
from landlens.io.vector.reader import read_features

_START = datetime(2026, 6, 1, 11, 0)
_TAKEOFF_ELEVATION_M = 35.0
# Correlation time of the GPS drift.
_DRIFT_SECONDS = 60.0


class FlightConditions(NamedTuple):
    """Standard deviations of the flight's errors, and the motion blur."""

    # GPS drift. The independent error of each fix is half of this.
    gps_m: float = 1.0
    # Deviation from the planned route, and of the gimbal from nadir.
    route_error_m: float = 0.5
    tilt_degrees: float = 1.0
    exposure: float = 0.08
    blur_pixels: float = 2.0


@dataclass(frozen=True, eq=False)
class SimulatedFlight:
    """The execution of a `plan_flight` result over a scene."""

    scene: ExtrudedScene
    camera: CameraSpecification
    # East, north and height of each planned exposure, and its heading in radians from grid north.
    stations: Array
    headings: Array
    speed: float
    conditions: FlightConditions = FlightConditions()  # noqa: RUF009 - immutable
    seed: int = 0

    @classmethod
    def from_plan(
        cls,
        scene: ExtrudedScene,
        camera: CameraSpecification,
        plan: FlightPlanResult,
        conditions: FlightConditions | None = None,
        seed: int = 0,
    ) -> SimulatedFlight:
        exposures = read_features(f"{plan.files['flight.gpkg']}:exposures").to_crs(scene.grid.crs)
        stations = np.column_stack(
            [shapely.get_coordinates(exposures.geometries), exposures.fields["altitude_m"]]
        )
        headings = np.radians(exposures.fields["heading_deg"])
        return cls(
            scene,
            camera,
            stations,
            headings,
            plan.speed_m_s,
            conditions or FlightConditions(),
            seed,
        )

    @property
    def times(self) -> Array:
        return (
            np.append(0, np.linalg.norm(np.diff(self.stations, axis=0), axis=1).cumsum())
            / self.speed
        )

    @property
    def exposure_s(self) -> float:
        pixel = self.stations[0, 2] / self.camera.focal_pixels
        return float(max(self.conditions.blur_pixels, 0.1) * pixel / self.speed)

    def write_photos(self, directory: Path, dji_tags: bool = True) -> list[SimulatedExposure]:
        """Write geotagged JPEG files. Without `dji_tags` they have no altitude or attitude tags."""
        directory.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(self.seed)
        exposures, fixes = self._simulate_trajectory(self.times, self.headings, rng, jitter=True)
        for index, (exposure, fix, seconds) in enumerate(
            zip(exposures, fixes, self.times, strict=True), 1
        ):
            tags = {
                "RelativeAltitude": fix[2],
                "GimbalPitchDegree": -90,
                "GimbalYawDegree": (np.degrees(exposure.heading) + 180) % 360 - 180,
            }
            attributes = " ".join(
                f'drone-dji:{name}="{value:+.2f}"' for name, value in tags.items()
            )
            Image.fromarray(self.scene.render_photo(self.camera, exposure, rng)).save(
                directory / f"simulated_{index:04}.jpg",
                quality=92,
                exif=self._build_exif(fix, seconds, dji_tags),
                xmp=_XMP.format(attributes).encode() if dji_tags else b"",
            )
        return exposures

    def write_video(self, path: Path, rate: float = 3.0) -> None:
        """Write an MP4 file and its DJI subtitle file."""
        rng = np.random.default_rng(self.seed + 1)
        times = np.arange(0, self.times[-1], 1 / rate)
        exposures, fixes = self._simulate_trajectory(
            times, np.interp(times, self.times, np.unwrap(self.headings)), rng, jitter=False
        )
        size = self.camera.width, self.camera.height
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
        for exposure in exposures:
            writer.write(
                cv2.cvtColor(self.scene.render_photo(self.camera, exposure, rng), cv2.COLOR_RGB2BGR)
            )
        writer.release()
        cues = [
            f"{index}\n{_format_timestamp(seconds)} --> {_format_timestamp(seconds + 1 / rate)}\n"
            f'<font size="28">FrameCnt: {index}, DiffTime: {1000 / rate:.0f}ms\n'
            f"[iso: 100] [shutter: 1/{1 / self.exposure_s:.1f}] "
            f"[focal_len: {self._focal_length_35mm:.2f}] "
            f"[latitude: {lat:.6f}] [longitude: {lon:.6f}] "
            f"[rel_alt: {height:.3f} abs_alt: {height + _TAKEOFF_ELEVATION_M:.3f}] </font>\n\n"
            for index, (seconds, (lon, lat, height)) in enumerate(zip(times, fixes, strict=True), 1)
        ]
        path.with_suffix(".SRT").write_text("".join(cues), encoding="ascii")

    @property
    def _focal_length_35mm(self) -> float:
        return 36 * self.camera.focal_pixels / self.camera.width

    def _simulate_trajectory(
        self, times: Array, headings: Array, rng: np.random.Generator, jitter: bool
    ) -> tuple[list[SimulatedExposure], Array]:
        """Return the true exposures, and the recorded (longitude, latitude, height) rows."""
        conditions = self.conditions

        def generate_drift(count: int, seconds: float) -> Array:
            knots = np.arange(0, times[-1] + 2 * seconds, seconds)
            return np.column_stack(
                [np.interp(times, knots, v) for v in rng.normal(size=(count, len(knots)))]
            )

        positions = np.column_stack(
            [np.interp(times, self.times, axis) for axis in self.stations.T]
        )
        positions += conditions.route_error_m * generate_drift(3, 3)
        tilts = np.radians(conditions.tilt_degrees) * generate_drift(3, 3)
        gains = np.exp(conditions.exposure * generate_drift(1, 3)[:, 0])
        exposures = [
            SimulatedExposure(
                coordinates, heading + tilt[2], tilt[0], tilt[1], gain, conditions.blur_pixels
            )
            for coordinates, heading, tilt, gain in zip(
                positions, headings, tilts, gains, strict=True
            )
        ]
        # The fixes of a video are smoothed by the drone's navigation filter.
        noise = rng.normal(size=positions.shape) if jitter else generate_drift(3, 2)
        recorded = positions + conditions.gps_m * (
            generate_drift(3, _DRIFT_SECONDS) + noise / 2
        ) * [
            1,
            1,
            0.4,
        ]
        lon, lat = transform_points(recorded[:, 0], recorded[:, 1], self.scene.grid.crs, LONLAT)
        return exposures, np.column_stack([lon, lat, recorded[:, 2]])

    def _build_exif(self, fix: Sequence[float], seconds: float, with_altitude: bool) -> Image.Exif:
        def convert_to_sexagesimal(degrees: float) -> tuple[float, float, float]:
            minutes, remainder = divmod(abs(degrees) * 3600, 60)
            return *divmod(minutes, 60), round(remainder, 4)

        lon, lat, height = map(float, fix)
        tag, exif = ExifTags.Base, Image.Exif()
        exif[tag.Model] = "Simulated"
        exif[ExifTags.IFD.Exif] = {
            tag.DateTimeOriginal: f"{_START + timedelta(seconds=seconds):%Y:%m:%d %H:%M:%S}",
            tag.ExposureTime: round(self.exposure_s, 6),
            tag.FocalLength: self.camera.focal_length_mm,
            tag.FocalPlaneXResolution: round(
                25.4 * self.camera.width / self.camera.sensor_width_mm, 3
            ),
        }
        position = {
            1: "NS"[lat < 0],
            2: convert_to_sexagesimal(lat),
            3: "EW"[lon < 0],
            4: convert_to_sexagesimal(lon),
        }
        altitude = {5: 0, 6: round(height + _TAKEOFF_ELEVATION_M, 3)} if with_altitude else {}
        exif[ExifTags.IFD.GPSInfo] = position | altitude
        return exif


_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" {}/>'
    "</rdf:RDF></x:xmpmeta>"
)


def _format_timestamp(seconds: float) -> str:
    return f"{_START.replace(hour=0) + timedelta(seconds=seconds):%H:%M:%S,%f}"[:-3]
