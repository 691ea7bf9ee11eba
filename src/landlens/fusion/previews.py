"""Preview images of each date, with one contrast stretch so that dates are comparable."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from landlens.engine.block_engine import BlockEngine
from landlens.engine.block_store import BlockStore
from landlens.fusion.inputs.image_pairs import ReferencePair
from landlens.fusion.output_encoding import OutputEncoding
from landlens.fusion.reference_selection import PredictionStep
from landlens.io.source import Source
from landlens.numerics.integers import ceil_divide
from landlens.report.images import ContrastStretch, EncodedImage, render_preview

_MAX_PREVIEW_SIZE = 900
_RGB_NAMES = ["red", "green", "blue"]


class PreviewRenderer:
    """Renders the coarse and the fused image of a date, stretched like the fine references."""

    def __init__(
        self, template: Source, encoding: OutputEncoding, references: Sequence[ReferencePair]
    ) -> None:
        self._encoding = encoding
        self._rgb_indices = template.get_rgb_indices()
        names = [template.bands[index].name for index in self._rgb_indices]
        if template.band_count == 3 and names != _RGB_NAMES and template.dtype != np.uint8:
            # Satellite bands are ordered by wavelength, and the longest is displayed as red.
            self._rgb_indices = [2, 1, 0]
        samples = [reference.fine.sample[self._rgb_indices, ::9] for reference in references]
        self._stretch = ContrastStretch.fit(np.hstack(samples)[:, None])

    def format_caption(self) -> str:
        """Describe the displayed bands."""
        names = [self._encoding.band_names[index] for index in self._rgb_indices]
        if names == _RGB_NAMES:
            return "in natural colour"
        if len(set(self._rgb_indices)) == 1:
            return f"showing {names[0]} in grey"
        return f"showing {', '.join(names)} as red, green and blue"

    def render_previews(
        self,
        engine: BlockEngine,
        step: PredictionStep,
        fused_store: BlockStore,
        *,
        is_observed: bool,
    ) -> list[EncodedImage]:
        """Return the previews of the coarse target and of the encoded `fused_store`."""
        rgb_indices, encoding, target = self._rgb_indices, self._encoding, step.target
        factor = ceil_divide(max(fused_store.grid.shape), _MAX_PREVIEW_SIZE)
        grid = fused_store.grid.downsample(factor)
        fused_source = fused_store.as_source(encoding.nodata).take_bands(rgb_indices)
        stored = engine.read_thumbnail(fused_source, grid)
        fused = stored * encoding.scales[rgb_indices] + encoding.offsets[rgb_indices]
        cells = engine.read_thumbnail(target.cell_means.as_source().take_bands(rgb_indices), grid)
        coarse = target.unit_conversion.take_bands(rgb_indices).apply(cells)
        fused_label = f"{'Observed' if is_observed else 'Fused'} {step.date}"
        coarse_label = (
            f"Coarse {target.date}{' (interpolated)' if target.effective_gap_days else ''}"
        )
        return [
            render_preview(coarse_label, coarse, self._stretch),
            render_preview(fused_label, fused, self._stretch),
        ]
