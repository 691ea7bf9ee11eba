"""Extraction of overlapping frames from a video, located by its SRT flight log."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.atomic_files import open_atomic_file
from landlens.errors import InputError
from landlens.orthomosaic.inputs.photo_metadata import (
    DEFAULT_FOCAL_LENGTH,
    Photo,
    compute_cache_key,
    downsample_image,
)
from landlens.orthomosaic.inputs.srt_reader import METRES_PER_DEGREE, FlightLog, read_flight_log

_FRAME_OVERLAP = 0.75
_DEFAULT_FLYING_HEIGHT_M = 50.0
# Image motion is measured on this many pairs of frames, a short distance apart.
_MOTION_SAMPLE_COUNT, _MOTION_BASELINE_M = 9, 2.0
_MOTION_IMAGE_SIZE = 320
_MIN_CORRELATION_PEAK = 0.1
_MIN_SPEED_M_S = 0.5


def find_srt_file(video: Path) -> Path | None:
    """Return the .SRT file with the stem of `video`, in any letter case."""
    expected_name = f"{video.stem}.srt".casefold()
    files = sorted(video.parent.iterdir())
    return next((file for file in files if file.name.casefold() == expected_name), None)


def extract_frames(video: Path, name: str, cache_directory: Path) -> tuple[list[Photo], list[str]]:
    """Save the selected frames as JPEG files. Return them, and warnings about unused parts."""
    if (srt_path := find_srt_file(video)) is None:
        raise InputError(
            f"{video} has no positions: {video.stem}.SRT is missing from its directory. Copy it "
            "from the memory card; the drone writes it when video captions are enabled. A Mini 2 "
            "stores it inside the video instead: extract it with "
            "ffmpeg -i VIDEO.MP4 -map 0:s:0 VIDEO.SRT"
        )
    log = read_flight_log(srt_path)
    capture, warnings = cv2.VideoCapture(str(video.absolute())), []
    try:
        frame_rate = capture.get(cv2.CAP_PROP_FPS)
        width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        frame_count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        if not (capture.isOpened() and frame_rate > 0 and frame_count > 0):
            raise InputError(f"{video} is corrupt or not a video. Copy it from the drone again.")
        template = Photo(name, cache_directory / compute_cache_key(name), width, height)
        airborne = log.relative_altitude_m[log.relative_altitude_m > 2]
        if len(airborne):
            flying_height = float(np.percentile(airborne, 75))
        elif math.isnan(flying_height := _estimate_flying_height(video, log, template, frame_rate)):
            flying_height = _DEFAULT_FLYING_HEIGHT_M
            warnings.append(
                f"The log of {name} has no height above take-off, and its image motion gives "
                f"none. Frames are spaced for {flying_height:.0f} m, and may overlap too little."
            )
        selected = _select_frames(log, template, frame_rate, frame_count, flying_height)
        photos, next_index = [], 0
        for frame_index, photo in selected.items():
            if not photo.path.is_file():
                while next_index < frame_index and capture.grab():
                    next_index += 1
                is_decoded, image = capture.read()
                next_index += 1
                if not is_decoded:
                    break
                jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 97])[1]
                with open_atomic_file(photo.path) as stream:
                    stream.write(jpeg.tobytes())
            photos.append(photo)
    finally:
        capture.release()
    if len(photos) < len(selected):
        end_s = photos[-1].time_s if photos else 0
        warnings.append(f"{name} cannot be decoded after {end_s:.0f} s; the rest is excluded.")
    if (duration_s := frame_count / frame_rate) > log.time_s[-1] + 3:
        warnings.append(
            f"The positions of {name} end at {log.time_s[-1]:.0f} s of {duration_s:.0f} s."
        )
    return photos, warnings


def _select_frames(
    log: FlightLog, template: Photo, frame_rate: float, frame_count: int, flying_height: float
) -> dict[int, Photo]:
    """Return photos by frame index, spaced along the track for `_FRAME_OVERLAP`."""
    first_index = math.ceil(log.time_s[0] * frame_rate - 0.1)
    last_index = int(log.time_s[-1] * frame_rate + 0.1)
    frame_indices = np.arange(first_index, min(last_index + 1, frame_count))
    if not len(frame_indices):
        raise InputError(
            f"The subtitles of {template.name} start after the end of the video. "
            "Provide the .SRT file that was recorded with it."
        )
    times = frame_indices / frame_rate
    lon, lat, positions = _interpolate_track(log, times)
    cue_indices = np.searchsorted(log.time_s, times + 1e-3, "right").clip(1) - 1
    heights = log.relative_altitude_m[cue_indices]
    focal_length = _get_focal_length(log)
    short_side = min(template.width, template.height)
    spacing = (1 - _FRAME_OVERLAP) * flying_height / focal_length * short_side / template.long_side
    velocities = np.gradient(positions, times) if len(times) > 1 else np.zeros(1, complex)

    # Skip the climb and the descent, which cover little ground and have a different scale.
    at_height = np.flatnonzero(heights >= flying_height / 2)
    candidates = (
        np.arange(at_height[0], at_height[-1] + 1) if len(at_height) else np.arange(len(times))
    )
    selected = [candidates[0]]
    for i in candidates:
        min_distance = spacing / 3 if i == candidates[-1] else spacing
        if abs(positions[i] - positions[selected[-1]]) >= min_distance:
            selected.append(i)
    return {
        int(frame_indices[i]): replace(
            template,
            name=f"{template.name} at {times[i]:.2f} s",
            path=template.path.with_name(f"{template.path.name}.{frame_indices[i]}.jpg"),
            camera_id=f"video {template.width} {template.height} {log.focal_length:.2f}",
            camera_name="Video",
            focal_length=log.focal_length,
            lon=(lon[i] + 180) % 360 - 180,
            lat=lat[i],
            accuracy_m=log.accuracy_m,
            relative_altitude_m=heights[i],
            altitude_m=log.altitude_m[cue_indices[i]],
            pitch=log.pitch[cue_indices[i]],
            gimbal_yaw=log.yaw[cue_indices[i]],
            time_s=times[i],
            date=log.date,
            exposure_s=log.exposure_s[cue_indices[i]],
            velocity=velocities[i],
        )
        for i in selected
    }


def _estimate_flying_height(
    video: Path, log: FlightLog, template: Photo, frame_rate: float
) -> float:
    """Return the height at which the GPS speed gives the observed image motion, or NaN."""
    size = template.compute_scaled_size(_MOTION_IMAGE_SIZE)
    taper = cv2.createHanningWindow(size, cv2.CV_32F)
    capture, heights = cv2.VideoCapture(str(video.absolute())), []
    try:
        for time_s in np.linspace(log.time_s[0], log.time_s[-1], _MOTION_SAMPLE_COUNT + 2)[1:-1]:
            times = time_s + np.array([-1, 1]) * log.accuracy_m
            speed = abs(np.diff(_interpolate_track(log, times)[2])[0]) / (2 * log.accuracy_m)
            if speed < _MIN_SPEED_M_S:
                continue
            frame_step = math.ceil(frame_rate * _MOTION_BASELINE_M / speed)
            images = []
            for frame_index in round(time_s * frame_rate) + np.array([0, frame_step]):
                capture.set(cv2.CAP_PROP_POS_FRAMES, int(frame_index))
                is_decoded, image = capture.read()
                if is_decoded:
                    images.append(downsample_image(image, size)[..., 1].astype(np.float32))
            if len(images) == 2:
                shift, peak = cv2.phaseCorrelate(images[0], images[1], taper)
                if peak > _MIN_CORRELATION_PEAK and (pixels := math.hypot(*shift)) > 1:
                    baseline = speed * frame_step / frame_rate
                    heights.append(baseline * _get_focal_length(log) * max(size) / pixels)
    finally:
        capture.release()
    return float(np.median(heights)) if heights else math.nan


def _get_focal_length(log: FlightLog) -> float:
    return log.focal_length if log.focal_length > 0 else DEFAULT_FOCAL_LENGTH


def _interpolate_track(log: FlightLog, times: Array) -> tuple[Array, Array, Array]:
    """Return the longitudes, latitudes and positions in metres from the first, at `times`."""
    lon = _interpolate_between_fixes(log, np.unwrap(log.lon, period=360), times)
    lat = _interpolate_between_fixes(log, log.lat, times)
    positions = METRES_PER_DEGREE * ((lon - lon[0]) * np.cos(np.radians(lat)) + 1j * (lat - lat[0]))
    return lon, lat, positions


def _interpolate_between_fixes(log: FlightLog, values: Array, times: Array) -> Array:
    """Interpolate `values` at `times`, ignoring the cues that repeat the previous GPS fix."""
    is_fix = np.append(True, (np.diff(log.lon) != 0) | (np.diff(log.lat) != 0))
    # A position that repeats for longer than the update interval is a hover; keep its last cue.
    fix_ages = log.time_s - np.maximum.accumulate(np.where(is_fix, log.time_s, -np.inf))
    is_fix |= np.append(is_fix[1:], True) & (fix_ages > 2 * log.accuracy_m)
    return np.interp(times, log.time_s[is_fix], values[is_fix])
