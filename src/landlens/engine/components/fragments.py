"""The parts of connected components within one block, and their adjacency across blocks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from landlens.array_types import Array
from landlens.engine.block_store import BlockStore
from landlens.engine.components import kernels
from landlens.geometry.grid import Window

# The code of invalid pixels, and of pixels outside the scene.
NODATA_CODE = 255


class BlockBoundaryLabels(NamedTuple):
    """For each block edge, the label of the fragment that continues across it, or -1."""

    top: Array
    bottom: Array
    left: Array
    right: Array

    def relabel(self, new_labels: Array) -> BlockBoundaryLabels:
        lookup = np.append(new_labels, -1)
        return BlockBoundaryLabels(*(lookup[edge] for edge in self))

    def get_boundary_labels(self) -> Array:
        """Return the sorted labels of the fragments that continue into another block."""
        fragments = np.unique(np.concatenate(self))
        return fragments[fragments >= 0]


@dataclass(frozen=True, eq=False)
class Fragments:
    """The connected components of one block, run-length encoded, with their statistics."""

    window: Window
    runs: Array
    codes: Array
    statistics: Array
    sums: Array
    boundary_labels: BlockBoundaryLabels

    @classmethod
    def from_block(
        cls,
        store: BlockStore,
        selected_codes: Collection[int],
        value_store: BlockStore | None,
        window: Window,
    ) -> Fragments:
        codes = store.read(window.pad(1), fill=NODATA_CODE)
        runs, count = kernels.find_runs(codes, np.isin(np.arange(256), list(selected_codes)))
        statistics, fragment_codes = kernels.compute_run_statistics(
            runs, count, codes, NODATA_CODE, window.row, window.col, store.grid.width
        )
        sums = np.zeros((count, 0))
        if value_store is not None:
            values = value_store.read(window if count else Window(0, 0, 1, 1))
            values = values.reshape(-1, *values.shape[-2:]).astype(np.float32, copy=False)
            sums = kernels.compute_run_sums(runs, count, values)
        return cls(
            window,
            runs,
            fragment_codes,
            statistics,
            sums,
            _find_boundary_labels(runs, codes, store, window),
        )

    def __len__(self) -> int:
        return len(self.codes)

    def polygonise(self) -> Array:
        """Return the polygon of each fragment in scene pixel coordinates."""
        if not len(self):
            return np.empty(0, object)
        labels = np.full(self.window.pad(1).shape, -1, np.int32)
        new_labels = np.arange(len(self), dtype=np.int32)
        kernels.fill_runs(labels[1:-1, 1:-1], self.runs, new_labels)
        points, starts, ring_labels = kernels.trace_boundaries(self.runs, labels)
        origin = np.array([self.window.col, self.window.row], float)
        ring_indices = np.repeat(np.arange(len(ring_labels)), np.diff(starts))
        rings = shapely.linearrings(points + origin, indices=ring_indices)
        order = np.argsort(ring_labels, kind="stable")
        return shapely.polygons(rings[order], indices=ring_labels[order])


def _find_boundary_labels(
    runs: Array, codes: Array, store: BlockStore, window: Window
) -> BlockBoundaryLabels:
    height, width = codes.shape[0] - 2, codes.shape[1] - 2
    rows, starts, stops, fragments = runs.T

    def label_row(row: int) -> Array:
        edge = np.full(width + 1, 0, np.int64)
        run_mask = rows == row
        edge[starts[run_mask]] += fragments[run_mask] + 1
        edge[stops[run_mask]] -= fragments[run_mask] + 1
        return np.cumsum(edge[:-1]) - 1

    def label_column(run_mask: Array) -> Array:
        edge = np.full(height, -1, np.int64)
        edge[rows[run_mask]] = fragments[run_mask]
        return edge

    # Nodata pixels match the padding outside the scene, where there is no adjacent block.
    has_block_below, has_block_right = (
        window.bottom < store.grid.height,
        window.right < store.grid.width,
    )
    return BlockBoundaryLabels(
        np.where(codes[0, 1:-1] == codes[1, 1:-1], label_row(0), -1),
        np.where((codes[-1, 1:-1] == codes[-2, 1:-1]) & has_block_below, label_row(height - 1), -1),
        np.where(codes[1:-1, 0] == codes[1:-1, 1], label_column(starts == 0), -1),
        np.where(
            (codes[1:-1, -1] == codes[1:-1, -2]) & has_block_right, label_column(stops == width), -1
        ),
    )


class FragmentMerger:
    """Adjacency of fragments. Add blocks in row-major order, with scene-wide labels."""

    def __init__(self) -> None:
        self._left = np.empty(0, np.int64)
        self.previous_row: dict[int, Array] = {}
        self._links = [np.empty((2, 0), np.int64)]

    def add_block(self, window: Window, boundary_labels: BlockBoundaryLabels) -> None:
        if window.col:
            self.add_links(self._left, boundary_labels.left)
        if window.row:
            self.add_links(self.previous_row[window.col], boundary_labels.top)
        self._left, self.previous_row[window.col] = boundary_labels.right, boundary_labels.bottom

    def add_links(self, first: Array, second: Array) -> None:
        pairs = np.stack([first, second])[:, (first >= 0) & (second >= 0)]
        self._links.append(pairs[:, np.diff(pairs, prepend=-1).any(axis=0)])

    def pop_component_labels(self, count: int) -> Array:
        """Return the component label of each of `count` fragments, and clear the links."""
        links, self._links = np.concatenate(self._links, axis=1), self._links[:1]
        if not links.size:
            return np.arange(count)

        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
        return connected_components(graph, directed=False)[1]


def merge_fragments(labels: Array, fragments: Mapping[str, Array]) -> dict[str, Array]:
    """Aggregate the codes, statistics and sums of `fragments` by component label."""
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    statistics = np.add.reduceat(fragments["statistics"][order], starts)
    first_pixels = fragments["statistics"][order, kernels.FIRST_PIXEL]
    statistics[:, kernels.FIRST_PIXEL] = np.minimum.reduceat(first_pixels, starts)
    sums = np.add.reduceat(fragments["sums"][order], starts)
    return {"codes": fragments["codes"][order[starts]], "statistics": statistics, "sums": sums}
