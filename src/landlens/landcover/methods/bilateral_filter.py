"""Edge-preserving smoothing of class probabilities and of features."""

from collections.abc import Sequence

import numpy as np

from landlens.array_types import Array
from landlens.numerics.jit import compile_kernel

# (dilation, cutoff) of each 3 x 3 pass. A neighbour's weight falls to 0 as the squared distance
# between the two probability vectors approaches the cutoff. The first passes preserve only
# high-confidence edges, such as a narrow road, and remove noise that later passes would preserve.
_NOISE_PASSES = ((1, 2.4), (1, 2.4))
_EDGE_PASSES = (*_NOISE_PASSES, (2, 0.4), (4, 0.4))
# These passes measure the distance between guide vectors, whose total variance is 1.
_FIELD_PASSES = ((1, 1.0), (2, 1.0), (4, 1.0), (8, 1.0))
EDGE_FILTER_RADIUS = sum(dilation for dilation, _ in _EDGE_PASSES)
FIELD_FILTER_RADIUS = sum(dilation for dilation, _ in _NOISE_PASSES + _FIELD_PASSES)


def smooth_probabilities(probabilities: Array, valid: Array) -> Array:
    """Apply an iterated bilateral filter to float32 (classes, rows, columns) probabilities.

    Pixels outside `valid` have no weight, and are 0 in the result.
    """
    return apply_bilateral_filter(probabilities, valid, _EDGE_PASSES)


def smooth_within_fields(probabilities: Array, guide: Array, valid: Array) -> Array:
    """Average the probabilities over distant pixels that have similar `guide` planes.

    This joint bilateral filter stops at the edges in the image, not at those in the prediction.
    """
    planes = np.concatenate([guide, apply_bilateral_filter(probabilities, valid, _NOISE_PASSES)])
    valid_weights = valid.astype(np.float32)
    # The guide is filtered too, so that noise does not stop the later passes.
    for dilation, cutoff in _FIELD_PASSES:
        guide = planes[: len(guide)]
        planes = _apply_pass(planes, guide, valid_weights, dilation, np.float32(1 / cutoff))
    return planes[len(guide) :]


def apply_bilateral_filter(
    planes: Array,
    valid: Array,
    passes: Sequence[tuple[int, float]],
    fixed_guide: Array | None = None,
) -> Array:
    """Apply (dilation, cutoff) `passes`, guided by `fixed_guide` or by the previous result."""
    valid_weights = valid.astype(np.float32)
    for dilation, cutoff in passes:
        guide = planes if fixed_guide is None else fixed_guide
        planes = _apply_pass(planes, guide, valid_weights, dilation, np.float32(1 / cutoff))
    return planes


@compile_kernel
def _apply_pass(
    values: Array, guide: Array, valid_weights: Array, dilation: int, inverse_cutoff: np.float32
) -> Array:
    class_count, height, width = values.shape
    filtered = np.zeros_like(values)
    weights, weight_sums = np.empty(width, np.float32), np.empty(width, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for row in range(height):
        weight_sums[:] = 1e-20
        for neighbour_row in range(row - dilation, row + dilation + 1, dilation):
            for shift in range(-dilation, dilation + 1, dilation):
                start, stop = max(-shift, 0), min(width - shift, width)
                if neighbour_row < 0 or neighbour_row >= height or stop <= start:
                    continue
                # Loops along the row are vectorised only if their index starts at 0.
                column_count, sums = stop - start, weight_sums[start:stop]
                weights[:] = 0
                for guide_index in range(len(guide)):
                    centre = guide[guide_index, row, start:stop]
                    neighbour = guide[guide_index, neighbour_row, start + shift : stop + shift]
                    for col in range(column_count):
                        difference = centre[col] - neighbour[col]
                        weights[col] += difference * difference
                neighbour_valid = valid_weights[neighbour_row, start + shift : stop + shift]
                for col in range(column_count):
                    similarity = max(one - weights[col] * inverse_cutoff, zero)
                    weights[col] = (
                        similarity * similarity * similarity * similarity * neighbour_valid[col]
                    )
                    sums[col] += weights[col]
                for class_index in range(class_count):
                    output = filtered[class_index, row, start:stop]
                    neighbour = values[class_index, neighbour_row, start + shift : stop + shift]
                    for col in range(column_count):
                        output[col] += weights[col] * neighbour[col]
        for class_index in range(class_count):
            for col in range(width):
                filtered[class_index, row, col] *= valid_weights[row, col] / weight_sums[col]
    return filtered
