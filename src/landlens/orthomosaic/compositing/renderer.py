"""Rendering: each photo is decoded and warped once, then the warped tiles are blended by block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from landlens.array_types import Array
from landlens.engine.atomic_files import has_arrays, load_arrays, save_arrays, write_array
from landlens.engine.block_store import BlockStore
from landlens.engine.blocks import Block, BlockResult
from landlens.geometry.grid import Window
from landlens.io.backend import Pixels
from landlens.numerics.integers import ceil_divide
from landlens.orthomosaic.compositing.exposure_compensation import ExposureModel, compute_gains
from landlens.orthomosaic.compositing.motion_blur import predict_blurs, verify_blur
from landlens.orthomosaic.compositing.warp_geometry import WarpGeometry, WarpPlan
from landlens.orthomosaic.inputs.photo_metadata import Photo
from landlens.orthomosaic.reconstruction.scene_model import SceneModel
from landlens.restoration.filters.deblur import PATCH_SIZE, MotionBlur, compute_halo, remove_blur
from landlens.workflow.job_context import JobContext

THUMBNAIL_NAME = "mosaic"
# Photos are processed in strips, because full-size float arrays would need ten times the memory.
_STRIP_HEIGHT = 192


class _WarpTask(NamedTuple):
    photo: Photo
    # The warped cells, (n, 4, size, size). A checkpoint beside it lists their rows and columns.
    tile_path: Path
    compute_geometry: Callable[[], WarpGeometry]
    cell_size: int
    gain_coefficients: Array
    # The long side at which the photo is decoded.
    long_side: int
    blur_candidates: list[MotionBlur]


def render_mosaic(
    context: JobContext, scene: SceneModel, plan: WarpPlan, exposure: ExposureModel, deblur: bool
) -> tuple[BlockStore, dict[int, float]]:
    """Return the RGBA mosaic, and the removed blur length in pixels by photo index."""
    tasks = [
        _build_warp_task(scene, plan, exposure, deblur, context.cache_directory, index)
        for index in plan.geometries
    ]
    tiles, blur_lengths = [], {}
    results = context.map_items("Warping photos", _warp_photo, tasks)
    for index, task, (window, blur_length) in zip(plan.geometries, tasks, results, strict=True):
        tiles.append((window, task.tile_path))
        if blur_length:
            blur_lengths[index] = blur_length
    blend = partial(_blend_tiles, tiles, plan.cell_size)
    return context.map_blocks("Blending", blend, scene.grid), blur_lengths


def _build_warp_task(
    scene: SceneModel,
    plan: WarpPlan,
    exposure: ExposureModel,
    deblur: bool,
    cache_directory: Path,
    photo_index: int,
) -> _WarpTask:
    photo = scene.photos[photo_index]
    factor = scene.grid.transform.a / scene.pixel_sizes[photo_index]
    long_side = photo.long_side if factor < 1.3 else max(round(photo.long_side / factor), 16)
    blurs = predict_blurs(scene, photo_index) if deblur else []
    return _WarpTask(
        photo=photo,
        tile_path=cache_directory / f"tile{photo_index}.npy",
        compute_geometry=plan.geometries[photo_index],
        cell_size=plan.cell_size,
        gain_coefficients=exposure.coefficients[photo_index].astype(np.float32),
        long_side=long_side,
        blur_candidates=[blur for blur in blurs if blur.length * long_side / photo.long_side >= 1],
    )


def _warp_photo(task: _WarpTask) -> tuple[Window, float]:
    """Cache the warped RGB and weight bands. Return their cell window and the removed blur."""
    checkpoint_path = task.tile_path.with_suffix(".npz")
    if has_arrays(checkpoint_path):
        window_values, blur_length = load_arrays(checkpoint_path, "window", "blur")
        return Window(*window_values.tolist()), float(blur_length)
    geometry = task.compute_geometry()
    size = np.array(task.photo.compute_scaled_size(task.long_side))
    coordinates = geometry.image_points * task.long_side + (size / 2 - 0.5).astype(np.float32)
    # Often a tenth of the photo. The padding leaves room to estimate and remove blur.
    left, top, width, height = cv2.boundingRect(coordinates[np.isfinite(coordinates[..., 0])])
    window = Window(top, left, height, width).pad(PATCH_SIZE if task.blur_candidates else 4)
    window = window.intersect(Window(0, 0, *size[::-1].tolist()))
    coordinates = np.nan_to_num(coordinates - np.array([window.col, window.row], np.float32))
    image = task.photo.reload_image(task.long_side, window)
    scale = task.long_side / task.photo.long_side
    candidates = [MotionBlur(blur.length * scale, blur.angle) for blur in task.blur_candidates]
    if (blur := verify_blur(image, candidates)) is not None:
        image = _deblur_image(image, blur)

    cell_window = Window(0, 0, *geometry.cell_window.shape)
    strips = cell_window.split(max(_STRIP_HEIGHT // task.cell_size, 1), cell_window.width)
    tiles = [_warp_strip(task, geometry, image, coordinates, strip) for strip in strips]
    write_array(task.tile_path, np.concatenate(tiles))
    blur_length = np.array(blur.length / scale if blur else 0.0)
    cells = (np.argwhere(geometry.mask) + geometry.cell_window[:2]).astype(np.int32)
    save_arrays(
        checkpoint_path, cells=cells, window=np.array(geometry.cell_window), blur=blur_length
    )
    return geometry.cell_window, float(blur_length)


def _warp_strip(
    task: _WarpTask, geometry: WarpGeometry, image: Array, coordinates: Array, strip: Window
) -> Array:
    """Return the red, green, blue and weight bands of the cells to render in `strip`."""
    full_window, size = Window(0, 0, *geometry.mask.shape), task.cell_size
    mask = geometry.mask[strip.to_slices(full_window)]
    left, _, width, _ = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return np.zeros((0, 4, size, size), np.uint8)
    strip = strip._replace(col=left, width=width)
    padded = strip.pad(1).intersect(full_window)
    slices = padded.to_slices(full_window)

    def upsample_cells(values: Array) -> Array:
        return cv2.resize(values, None, fx=size, fy=size)

    pixel_map = upsample_cells(coordinates[slices])
    gains = compute_gains(task.gain_coefficients, np.nan_to_num(geometry.image_points[slices]))
    colours = cv2.remap(image, pixel_map, None, cv2.INTER_CUBIC)
    colours = cv2.multiply(colours, upsample_cells(gains), dtype=cv2.CV_8U)
    # Exclude the border, where interpolation mixes in the black fill value.
    valid = cv2.inRange(pixel_map, (1, 1), (image.shape[1] - 2.0, image.shape[0] - 2.0))
    # The minimum weight of 1 beyond a seam fills slivers that the adjacent photo does not cover.
    weights = cv2.convertScaleAbs(
        upsample_cells(geometry.weights[slices]).clip(1 / 255, 1), alpha=255
    )
    bands = np.array([*cv2.split(colours), cv2.min(weights, valid)])
    cells = bands.reshape(4, padded.height, size, padded.width, size).transpose(1, 3, 0, 2, 4)
    return cells[strip.to_slices(padded)][geometry.mask[strip.to_slices(full_window)]]


def _deblur_image(image: Array, blur: MotionBlur) -> Array:
    full_window, output = Window(0, 0, *image.shape[:2]), np.empty_like(image)
    for strip in full_window.split(2 * _STRIP_HEIGHT, full_window.width):
        padded = strip.pad(compute_halo(blur)).intersect(full_window)
        bands = np.moveaxis(image[padded.to_slices(full_window)], -1, 0)
        bands = remove_blur(bands, np.ones(padded.shape, bool), blur)[:, *strip.to_slices(padded)]
        output[strip.to_slices(full_window)] = np.moveaxis((bands + 0.5).clip(0, 255), 0, -1)
    return output


def _blend_tiles(tiles: Sequence[tuple[Window, Path]], cell_size: int, block: Block) -> BlockResult:
    """Return the weighted mean of the tiles. Integer sums make it independent of block size."""
    row, column = block.window.row // cell_size, block.window.col // cell_size
    height = ceil_divide(block.window.bottom, cell_size) - row
    width = ceil_divide(block.window.right, cell_size) - column
    cell_window = Window(row, column, height, width)
    sums = np.zeros((height, width, 4, cell_size, cell_size), np.float32)
    for window, path in tiles:
        if window.intersect(cell_window).size:
            rows, columns = (load_arrays(path.with_suffix(".npz"), "cells")[0] - (row, column)).T
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            tile = np.load(path, mmap_mode="r")[inside].astype(np.float32)
            # Make the minimum weight negligible wherever another tile has a higher one.
            tile[:, 3] *= np.where(tile[:, 3] > 1, np.float32(64), np.float32(1))
            tile[:, :3] *= tile[:, 3:]
            sums[rows[inside], columns[inside]] += tile
    pixel_window = Window(*(n * cell_size for n in cell_window))
    planes: Array = sums.transpose(2, 0, 3, 1, 4).reshape(4, *pixel_window.shape)
    sums = planes[:, *block.window.to_slices(pixel_window)]
    valid = sums[3] > 0
    sums[:3] /= np.maximum(sums[3], 1)
    sums[3] = np.where(valid, np.float32(255), np.float32(0))
    rgba = np.rint(sums, out=sums).astype(np.uint8)
    return BlockResult(rgba, thumbnails={THUMBNAIL_NAME: Pixels(rgba[:3], valid)})
