"""Layout of line charts, which the template draws as SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from landlens.array_types import Array

PALETTE = (
    (31, 119, 180), (230, 120, 20), (44, 160, 44), (214, 39, 40), (148, 103, 189),
    (140, 86, 75), (227, 119, 194), (110, 110, 110), (170, 170, 30), (23, 190, 207),
)  # fmt: skip
# The plot area, in the coordinates of the SVG view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 540, 14, 240
_MAX_TICK_INTERVALS = 6


class ChartSeries(NamedTuple):
    """A polyline, interrupted at NaN. `colour` defaults to the next entry of `PALETTE`.

    `margins` are the half-widths of a shaded band around the points, and `is_marked` selects the
    points that are drawn as dots.
    """

    name: str
    xs: Sequence[float] | Array
    ys: Sequence[float] | Array
    colour: tuple[int, int, int] | None = None
    margins: Array | None = None
    is_marked: Array | None = None

    def compute_band_edges(self) -> list[Array]:
        """Return the lower and the upper edge of the band, or nothing if there is no band."""
        if self.margins is None:
            return []
        return [np.asarray(self.ys) + sign * self.margins for sign in (-1, 1)]


@dataclass(frozen=True)
class LineChart:
    """A chart with linear axes.

    `x_ticks` maps positions to labels, for an axis of dates or names. `vertical_lines` maps labels
    to positions, for values such as a threshold.
    """

    title: str
    x_label: str
    y_label: str
    series: Sequence[ChartSeries]
    x_ticks: Mapping[float, str] = field(default_factory=dict)
    vertical_lines: Mapping[str, float] = field(default_factory=dict)

    def compute_layout(self) -> dict[str, Any]:
        """Return the plot area, paths, ticks and vertical lines in SVG coordinates."""
        x_values = [*(series.xs for series in self.series), list(self.vertical_lines.values())]
        x_axis = _Axis.from_values(x_values, _LEFT, _RIGHT)
        y_values = [
            ys for series in self.series for ys in (series.ys, *series.compute_band_edges())
        ]
        y_axis = _Axis.from_values(y_values, _BOTTOM, _TOP)
        lines = [
            {
                "name": series.name,
                "colour": series.colour or PALETTE[index % len(PALETTE)],
                "path": _format_path(x_axis.to_svg(series.xs), y_axis.to_svg(series.ys)),
                "band": _format_band(
                    x_axis.to_svg(series.xs), *map(y_axis.to_svg, series.compute_band_edges())
                ),
                "dots": _format_dots(
                    x_axis.to_svg(series.xs), y_axis.to_svg(series.ys), series.is_marked
                ),
            }
            for index, series in enumerate(self.series)
        ]
        x_ticks = self.x_ticks or x_axis.compute_ticks()
        return {
            "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
            "lines": lines,
            "x_ticks": [(x_axis.to_svg(x), label) for x, label in x_ticks.items()],
            "y_ticks": [(y_axis.to_svg(y), label) for y, label in y_axis.compute_ticks().items()],
            "vertical_lines": [
                (x_axis.to_svg(x), label) for label, x in self.vertical_lines.items()
            ],
        }


class _Axis(NamedTuple):
    """A linear map from the data range [low, high] to the SVG range [start, end]."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def from_values(cls, groups: Sequence[Any], start: float, end: float) -> _Axis:
        values = np.concatenate([np.asarray(group, float) for group in groups])
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0.0, 1.0)
        margin = 0 if high > low else abs(low) / 10 or 1
        return cls(float(low - margin), float(high + margin), start, end)

    def to_svg(self, values: Any) -> Any:
        fractions = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.round(self.start + fractions * (self.end - self.start), 1)

    def compute_ticks(self) -> dict[float, str]:
        min_step = (self.high - self.low) / _MAX_TICK_INTERVALS
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(n * magnitude for n in (1, 2, 5, 10) if n * magnitude >= min_step)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)
        return {n * step: f"{n * step:,.6g}" for n in multiples}


def _format_band(xs: Array, *edges: Array) -> str:
    """Return SVG path data with one polygon between the `edges` for each run of finite points."""
    if not edges:
        return ""
    lows, highs = edges
    indices = np.flatnonzero(np.isfinite(xs + lows + highs))
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    outlines = ((np.r_[xs[run], xs[run][::-1]], np.r_[lows[run], highs[run][::-1]]) for run in runs)
    return "".join(_format_path(*outline) for outline in outlines)


def _format_dots(xs: Array, ys: Array, is_marked: Array | None) -> str:
    """Return SVG path data with a subpath of zero length at each marked point."""
    if is_marked is None:
        return ""
    return "".join(_format_path(xs[[index]], ys[[index]]) for index in np.flatnonzero(is_marked))


def _format_path(xs: Array, ys: Array) -> str:
    """Return SVG path data. A subpath starts with `h0`, so that an isolated point is visible."""
    commands, is_connected = [], False
    for x, y in zip(xs, ys, strict=True):
        if math.isfinite(x + y):
            commands.append(f"L{x} {y}" if is_connected else f"M{x} {y}h0")
        is_connected = math.isfinite(x + y)
    return "".join(commands)
