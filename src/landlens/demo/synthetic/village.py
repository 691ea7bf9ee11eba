"""A simulated village among fields, with known building footprints."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from shapely import affinity

from landlens.array_types import Array
from landlens.geometry.features import Features, transform_to_map
from landlens.geometry.grid import Grid

RGBColour = tuple[float, float, float]

_CROPS = ((92, 122, 64), (112, 134, 72), (78, 108, 62), (152, 146, 96), (132, 112, 86))
_ROOFS = ((168, 92, 70), (186, 110, 84), (196, 198, 200), (142, 146, 152), (96, 126, 164))
_YARD, _VERGE, _ROAD, _TREE = (116, 126, 84), (150, 140, 112), (112, 112, 114), (50, 82, 46)
# Fractional bits of the fixed-point vertex coordinates, for subpixel edges.
_FRACTION_BITS = 4


@dataclass(frozen=True)
class SimulatedBuilding:
    # In metres right and down from the scene's top left corner.
    footprint: shapely.Polygon
    ridge: shapely.LineString
    colour: RGBColour
    height: float


@dataclass(frozen=True)
class Village:
    """Geometry in metres, which `render` rasterises at any pixel size."""

    width: float
    height: float
    fields: tuple[shapely.Polygon, ...]
    roads: tuple[shapely.LineString, ...]
    # Rows of x, y and crown radius.
    trees: Array
    buildings: tuple[SimulatedBuilding, ...]
    seed: int

    @classmethod
    def generate(cls, width: float, height: float, seed: int = 0) -> Village:
        rng = np.random.default_rng(seed)
        roads = _generate_roads(rng, width, height)
        buildings = _generate_buildings(rng, roads, shapely.box(3, 3, width - 3, height - 3))
        fields = _generate_fields(rng, width, height)
        occupied = shapely.union_all([*shapely.buffer(roads, 6), *(b.footprint for b in buildings)])
        trees = _generate_trees(rng, fields, buildings, occupied)
        return cls(width, height, fields, roads, trees, buildings, seed)

    def select_buildings(self, selection_mask: Array) -> Village:
        """Return a copy with only the buildings for which `selection_mask` is True."""
        selected = tuple(
            building
            for building, is_selected in zip(self.buildings, selection_mask, strict=True)
            if is_selected
        )
        return replace(self, buildings=selected)

    def compute_shape(self, pixel_size: float) -> tuple[int, int]:
        return round(self.height / pixel_size), round(self.width / pixel_size)

    def compute_footprints(self, grid: Grid) -> Features:
        """Return the footprints in the map coordinates of `grid`, which spans the scene."""
        scale = grid.width / self.width
        footprints = np.array([building.footprint for building in self.buildings], object)
        pixels = shapely.transform(footprints, lambda points: points * scale)
        return Features(transform_to_map(pixels, grid), {}, grid.crs, "the simulated roofs")

    def render(self, pixel_size: float, season: float = 0.0, noise_seed: int = 0) -> Array:
        """Return a uint8 image, (3, rows, columns). `season`, 0 to 1, shifts crop colours."""
        renderer = _VillageRenderer(self.compute_shape(pixel_size), pixel_size)
        rng = np.random.default_rng(self.seed + 1)
        for field in self.fields:
            crop = np.array(_CROPS[rng.integers(len(_CROPS))]) * rng.uniform(0.92, 1.08)
            renderer.fill_shape(field, crop + season * rng.uniform(0.3, 1) * np.array([14, 4, 3]))
            renderer.shade_shape(_generate_furrows(field, rng.uniform(2.5, 5)), 0.94)
        renderer.fill_shape(shapely.union_all(shapely.buffer(self.roads, 26)), _YARD)
        renderer.add_texture(rng, ((14, 0.05), (2.5, 0.04), (0.5, 0.04)))
        renderer.fill_shape(shapely.union_all(shapely.buffer(self.roads, 4)), _VERGE)
        renderer.fill_shape(shapely.union_all(shapely.buffer(self.roads, 2.8)), _ROAD)
        for building in self.buildings:
            shadow = affinity.translate(
                building.footprint, 0.22 * building.height, -0.28 * building.height
            )
            renderer.shade_shape(shapely.convex_hull(building.footprint | shadow), 0.55)
        for x, y, radius in self.trees:
            renderer.shade_shape(
                shapely.Point(x + 0.5 * radius, y - 0.6 * radius).buffer(radius), 0.62
            )
        for x, y, radius in self.trees:
            for dx, dy, brightness in rng.uniform((-0.5, -0.5, 0.8), (0.5, 0.5, 1.3), (5, 3)):
                crown = shapely.Point(x + dx * radius, y + dy * radius).buffer(0.6 * radius, 4)
                renderer.fill_shape(crown, np.array(_TREE) * (brightness + 0.3 * (dy - dx)))
        for building in self.buildings:
            renderer.fill_shape(building.footprint, building.colour)
            slope = building.ridge.buffer(20, single_sided=True) & building.footprint
            renderer.shade_shape(slope, 0.82)
        renderer.add_texture(rng, ((0.8, 0.015),))
        noise = np.random.default_rng(noise_seed).standard_normal(renderer.pixels.shape, np.float32)
        image = cv2.GaussianBlur(renderer.pixels, (0, 0), 0.5) + 1.5 * noise
        return np.ascontiguousarray(np.moveaxis(image.clip(1, 255).round().astype(np.uint8), -1, 0))


class _VillageRenderer:
    def __init__(self, shape: tuple[int, int], pixel_size: float) -> None:
        self.pixels: Array = np.full((*shape, 3), _YARD, np.float32)
        self._pixel_size = pixel_size

    def fill_shape(self, shape: shapely.Geometry, colour: RGBColour | Array) -> None:
        view, coverage = self._compute_coverage(shape)
        view += coverage * (np.asarray(colour, np.float32) - view)

    def shade_shape(self, shape: shapely.Geometry, brightness: float) -> None:
        view, coverage = self._compute_coverage(shape)
        view *= 1 - coverage * np.float32(1 - brightness)

    def add_texture(
        self, rng: np.random.Generator, scales: tuple[tuple[float, float], ...]
    ) -> None:
        """Modulate brightness at each (size in metres, amplitude) of `scales`."""
        height, width = self.pixels.shape[:2]
        for size, strength in scales:
            cells = [max(round(length * self._pixel_size / size), 2) for length in (height, width)]
            coarse = rng.standard_normal(cells, np.float32)
            interpolation = cv2.INTER_CUBIC if size > self._pixel_size else cv2.INTER_AREA
            self.pixels *= (
                1
                + strength
                * cv2.resize(coarse, (width, height), interpolation=interpolation)[..., None]
            )

    def _compute_coverage(self, shape: shapely.Geometry) -> tuple[Array, Array]:
        """Return a view of the pixels around `shape`, and the covered fraction of each."""
        bounds = np.nan_to_num(shapely.bounds(shape)) / self._pixel_size
        left, top = np.maximum(np.floor(bounds[:2]), 0).astype(int)
        right, bottom = np.maximum(np.ceil(bounds[2:]), 0).astype(int)
        view = self.pixels[top:bottom, left:right]
        if not view.size:
            return view, view
        supersampling = 4 if view.size < 100_000 else 1
        mask = np.zeros((view.shape[0] * supersampling, view.shape[1] * supersampling), np.uint8)
        rings = [
            (shapely.get_coordinates(ring) / self._pixel_size - (left, top)) * supersampling - 0.5
            for ring in shapely.get_rings(shapely.get_parts(shape))
        ]
        corners = [np.round(ring * 2**_FRACTION_BITS).astype(np.int32) for ring in rings]
        cv2.fillPoly(mask, corners, (255,), shift=_FRACTION_BITS)
        coverage = cv2.resize(mask, view.shape[1::-1], interpolation=cv2.INTER_AREA)
        return view, coverage[..., None] / np.float32(255)


def _generate_roads(
    rng: np.random.Generator, width: float, height: float
) -> tuple[shapely.LineString, ...]:
    """Generate curved horizontal and vertical roads, about 200 m apart."""
    roads = []
    for length, breadth, order in ((width, height, 1), (height, width, -1)):
        count = max(round(breadth / 220), 1)
        distances = np.linspace(-30, length + 30, 40)
        for offset in (np.arange(count) + rng.uniform(0.35, 0.65, count)) * breadth / count:
            bend = 10 * np.sin(distances / 70 + rng.uniform(0, 6)) + rng.uniform(-0.15, 0.15) * (
                distances - length / 2
            )
            roads.append(
                shapely.LineString(np.column_stack([distances, offset + bend])[:, ::order])
            )
    return tuple(roads)


def _generate_buildings(
    rng: np.random.Generator, roads: tuple[shapely.LineString, ...], extent: shapely.Polygon
) -> tuple[SimulatedBuilding, ...]:
    verges = shapely.union_all(shapely.buffer(roads, 5))
    buildings: list[SimulatedBuilding] = []
    for road in roads:
        for distance in np.arange(10, road.length - 10, 19):
            origin, ahead = (np.array(road.interpolate(distance + d).coords[0]) for d in (0, 1))
            direction = (ahead - origin) / np.linalg.norm(ahead - origin)
            for side in (-1, 1):
                length, depth, setback, random_value = rng.uniform((9, 6.5, 12, 0), (16, 10, 17, 1))
                footprint = shapely.box(-length / 2, -depth / 2, length / 2, depth / 2)
                if random_value < 0.2:
                    footprint |= shapely.box(0, 0, length / 2, side * (depth / 2 + 4))
                x, y = origin + side * setback * np.array([-direction[1], direction[0]])
                matrix = (direction[0], -direction[1], direction[1], direction[0], x, y)
                footprint = affinity.affine_transform(footprint, matrix)
                is_too_close = any(
                    footprint.distance(building.footprint) < 3 for building in buildings
                )
                if (
                    random_value < 0.75
                    and extent.contains(footprint)
                    and not (is_too_close or verges.intersects(footprint))
                ):
                    ridge = affinity.affine_transform(
                        shapely.LineString([(-20, 0), (20, 0)]), matrix
                    )
                    red, green, blue = np.array(_ROOFS[rng.integers(len(_ROOFS))]) * rng.uniform(
                        0.9, 1.1
                    )
                    buildings.append(
                        SimulatedBuilding(footprint, ridge, (red, green, blue), rng.uniform(3, 7))
                    )
    return tuple(buildings)


def _generate_fields(
    rng: np.random.Generator, width: float, height: float
) -> tuple[shapely.Polygon, ...]:
    """Generate rectangles by recursive subdivision, rotated by 9 degrees."""
    margin = 0.2 * max(width, height)
    pending, plots = [np.array([-margin, -margin, width + margin, height + margin])], []
    while pending:
        plot = pending.pop()
        axis = int(plot[3] - plot[1] > plot[2] - plot[0])
        if plot[axis + 2] - plot[axis] < rng.uniform(50, 110):
            plots.append(shapely.box(*plot).buffer(-1, join_style="mitre"))
            continue
        first, second = plot.copy(), plot.copy()
        first[axis + 2] = second[axis] = np.interp(rng.uniform(0.35, 0.65), (0, 1), plot[axis::2])
        pending += [first, second]
    rotated = (affinity.rotate(plot, 9, (width / 2, height / 2)) for plot in plots)
    return tuple(plot for plot in rotated if plot.intersects(shapely.box(0, 0, width, height)))


def _generate_furrows(field: shapely.Polygon, spacing: float) -> shapely.Geometry:
    a, b, c = shapely.get_coordinates(field)[:3]
    steps = np.arange(0.02, 0.98, spacing / np.linalg.norm(c - b))[:, None] * (c - b)
    lines = shapely.linestrings(np.stack([a + steps, b + steps], axis=1))
    return shapely.multipolygons(shapely.buffer(lines, spacing / 5, cap_style="flat"))


def _generate_trees(
    rng: np.random.Generator,
    fields: tuple[shapely.Polygon, ...],
    buildings: tuple[SimulatedBuilding, ...],
    occupied: shapely.Geometry,
) -> Array:
    """Generate hedgerow and garden trees, as rows of (x, y, radius)."""
    positions = [
        shapely.get_coordinates(b.footprint.centroid) + rng.normal(0, 12, (2, 2)) for b in buildings
    ]
    for field in fields:
        start, end = shapely.get_coordinates(field)[:2]
        count = int(np.linalg.norm(end - start) / 5) * (rng.random() < 0.45)
        positions.append(np.linspace(start, end, count) + rng.normal(0, 1, (count, 2)))
    centres = np.concatenate(positions)
    radii = rng.uniform(2, 4.2, len(centres))
    is_unoccupied = shapely.distance(occupied, shapely.points(centres)) > radii + 1
    return np.column_stack([centres, radii])[is_unoccupied]
