"""Selection of the photo pairs to match: a bounded number per photo, for linear run time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from landlens.array_types import Array
from landlens.engine.block_engine import BlockEngine
from landlens.orthomosaic.inputs.pose_priors import PosePriors
from landlens.orthomosaic.matching.feature_matcher import PairMatch, match_candidates
from landlens.orthomosaic.matching.sift_features import KeypointCache
from landlens.orthomosaic.matching.view_graph import (
    estimate_relative_layout,
    find_largest_component,
    label_components,
)

IndexPair = tuple[int, int]

_NEAREST_NEIGHBOUR_COUNT = 4
_SECTOR_COUNT = 6
_SEQUENCE_RADIUS = 3
_RETRY_CANDIDATE_COUNT = 5
_UNLOCATED_CANDIDATE_COUNT = 24
# A photo with fewer matches is weakly constrained, and is retried at high resolution.
_MIN_RELIABLE_MATCH_COUNT = 40
# A fraction of the flying height.
_MAX_RELATIVE_BASELINE_ERROR = 0.12


def match_photos(engine: BlockEngine, cache: KeypointCache, priors: PosePriors) -> list[PairMatch]:
    """Select and match pairs of photos. Return the verified pairs that are consistent with GPS."""
    matches_by_pair: dict[IndexPair, PairMatch] = {}
    attempted: set[tuple[IndexPair, bool]] = set()

    def add_matches(pairs: Iterable[IndexPair], high_resolution: bool = False) -> list[PairMatch]:
        """Match the pairs that were not yet attempted, and return all matches so far."""
        pending = {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
        pending = {pair for pair in pending if (pair, high_resolution) not in attempted}
        attempted.update((pair, high_resolution) for pair in pending)
        for match in _match_pairs(engine, cache, priors, sorted(pending), high_resolution):
            key = match.first_index, match.second_index
            if key not in matches_by_pair or match.match_count > matches_by_pair[key].match_count:
                matches_by_pair[key] = match
        return list(matches_by_pair.values())

    min_focal_length = priors.focal_lengths.min()
    radius = priors.median_relative_altitude / min_focal_length * 1.3
    pair_matches = add_matches(
        [*_select_spatial_pairs(priors.positions, radius), *_select_pairs_without_gps(priors)]
    )
    if has_poor_gps := _has_poor_gps(priors, pair_matches):
        pair_matches = add_matches(_select_sequential_pairs(range(len(priors)), len(priors)))
    if has_poor_gps or not priors.has_position.all():
        pair_matches = add_matches(
            _select_cross_component_pairs(priors, pair_matches, has_poor_gps)
        )
        layout = estimate_relative_layout(priors.focal_lengths, pair_matches)
        # Each component has its own frame, so offset them to keep them from overlapping.
        positions = layout.positions + 1e6 * layout.components
        pair_matches = add_matches(_select_spatial_pairs(positions, 1 / min_focal_length))
    retry_pairs = _select_retry_pairs(priors, _filter_by_gps(priors, pair_matches), radius)
    return _filter_by_gps(priors, add_matches(retry_pairs, high_resolution=True))


def _match_pairs(
    engine: BlockEngine,
    cache: KeypointCache,
    priors: PosePriors,
    pairs: Sequence[IndexPair],
    high_resolution: bool,
) -> Iterator[PairMatch]:
    if high_resolution:
        photos = [priors.photos[index] for index in np.unique(np.array(pairs, int))]
        extract = partial(cache.extract_keypoints, high_resolution=True)
        list(engine.map_items("Detecting high-resolution features", extract, photos))
    candidates: dict[int, list[int]] = {}
    for first_index, second_index in pairs:
        candidates.setdefault(first_index, []).append(second_index)
    match = partial(match_candidates, cache, priors.photos, high_resolution)
    for pair_matches in engine.map_items("Matching features", match, list(candidates.items())):
        yield from pair_matches


def _select_spatial_pairs(positions: Array, radius: float) -> Iterator[IndexPair]:
    """Pair each photo with its nearest neighbours and with the nearest in each angular sector.

    The sectors connect adjacent strips. A NaN `radius` sets no limit.
    """
    located_indices = np.flatnonzero(np.isfinite(positions))
    for index in located_indices:
        offsets = positions[located_indices] - positions[index]
        order = np.argsort(abs(offsets), kind="stable")[:200]
        order = order[located_indices[order] != index]
        # Relative altitude can understate the height above ground, so always keep two.
        order = order[~(abs(offsets[order]) > radius) | (np.arange(len(order)) < 2)]
        if not len(order):
            continue
        # Bearings are relative to the nearest neighbour, which centres a sector on the strip.
        bearings = np.angle(offsets[order]) - np.angle(offsets[order[0]])
        sectors = np.round(bearings * _SECTOR_COUNT / (2 * np.pi)) % _SECTOR_COUNT
        ranks = {
            *np.unique(sectors, return_index=True)[1],
            *range(min(_NEAREST_NEIGHBOUR_COUNT, len(order))),
        }
        yield from ((int(index), int(located_indices[order[rank]])) for rank in ranks)


def _select_sequential_pairs(indices: Iterable[int], photo_count: int) -> Iterator[IndexPair]:
    for index in indices:
        start, stop = max(index - _SEQUENCE_RADIUS, 0), index + _SEQUENCE_RADIUS + 1
        yield from ((index, neighbour) for neighbour in range(start, min(stop, photo_count)))


def _select_pairs_without_gps(priors: PosePriors) -> Iterator[IndexPair]:
    """Pair unlocated photos in capture order, and photos that observe one control point."""
    yield from _select_sequential_pairs(np.flatnonzero(~priors.has_position).tolist(), len(priors))
    control = priors.control
    for position in np.unique(control.positions):
        observers = control.photo_indices[control.positions == position]
        yield from combinations(observers[:10].tolist(), 2)


def _select_cross_component_pairs(
    priors: PosePriors, pair_matches: Sequence[PairMatch], has_poor_gps: bool
) -> Iterator[IndexPair]:
    """Pair unlocated photos outside the largest component with photos of other components."""
    components = label_components(len(priors), pair_matches)
    is_disconnected = ~find_largest_component(components) & (has_poor_gps | ~priors.has_position)
    for index in np.flatnonzero(is_disconnected).tolist():
        candidates = np.flatnonzero(components != components[index])
        order = np.argsort(abs(candidates - index), kind="stable")[:_UNLOCATED_CANDIDATE_COUNT]
        yield from ((index, candidate) for candidate in candidates[order].tolist())


def _select_retry_pairs(
    priors: PosePriors, pair_matches: Sequence[PairMatch], radius: float
) -> Iterator[IndexPair]:
    """Pair weakly matched photos with their neighbours, and components at their nearest photos."""
    photo_count = len(priors)
    components = label_components(photo_count, pair_matches)
    match_counts = np.zeros(photo_count)
    for pair in pair_matches:
        match_counts[[pair.first_index, pair.second_index]] += pair.match_count
    is_weak = match_counts < _MIN_RELIABLE_MATCH_COUNT
    is_disconnected = ~find_largest_component(components)
    pairs_by_component: dict[int, list[tuple[float, IndexPair]]] = {}
    for index in np.flatnonzero(is_weak | is_disconnected).tolist():
        if priors.has_position[index]:
            distances = np.nan_to_num(abs(priors.positions - priors.positions[index]), nan=np.inf)
            distances[distances > radius] = np.inf
        else:
            distances = abs(np.arange(photo_count, dtype=float) - index)
        distances[index] = np.inf
        if is_weak[index]:
            nearest = np.argsort(distances, kind="stable")[:_RETRY_CANDIDATE_COUNT]
            yield from ((index, int(i)) for i in nearest if np.isfinite(distances[i]))
        distances[components == components[index]] = np.inf
        if is_disconnected[index] and np.isfinite(distances.min()):
            candidate = distances.min(), (index, int(distances.argmin()))
            pairs_by_component.setdefault(components[index], []).append(candidate)
    for candidates in pairs_by_component.values():
        yield from (pair for _, pair in sorted(candidates)[:_RETRY_CANDIDATE_COUNT])


def _compare_baselines(
    priors: PosePriors, pair_matches: Sequence[PairMatch]
) -> tuple[Array, Array, float] | None:
    """Return the baselines by GPS and by image motion, and the flying height that relates them."""
    positions, focal_lengths = priors.positions, priors.focal_lengths
    gps_baselines = np.array(
        [abs(positions[pair.first_index] - positions[pair.second_index]) for pair in pair_matches]
    )
    base_height_ratios = np.array(
        [abs(pair.translation) / focal_lengths[pair.second_index] for pair in pair_matches]
    )
    is_informative = np.isfinite(gps_baselines) & (base_height_ratios > 0.1)
    if is_informative.sum() < 5:
        return None
    flying_height = np.median(gps_baselines[is_informative] / base_height_ratios[is_informative])
    return gps_baselines, base_height_ratios * flying_height, float(flying_height)


def _has_poor_gps(priors: PosePriors, pair_matches: Sequence[PairMatch]) -> bool:
    """Return whether the positions are too inaccurate to have found every overlapping pair."""
    if (baselines := _compare_baselines(priors, pair_matches)) is None:
        return False
    gps_baselines, image_baselines, flying_height = baselines
    error = np.nanquantile(abs(gps_baselines - image_baselines), 0.75)
    return bool(error > _MAX_RELATIVE_BASELINE_ERROR * flying_height)


def _filter_by_gps(priors: PosePriors, pair_matches: Sequence[PairMatch]) -> list[PairMatch]:
    """Remove pairs whose baseline contradicts GPS, as caused by rows of identical houses."""
    if (baselines := _compare_baselines(priors, pair_matches)) is None:
        return list(pair_matches)
    gps_baselines, image_baselines, flying_height = baselines
    error = np.nanmedian(abs(gps_baselines - image_baselines))
    tolerance = 0.25 * flying_height + 4 * max(priors.get_tag_values("accuracy_m").max(), error)
    outlier_mask = gps_baselines > 1.5 * image_baselines + tolerance
    outlier_mask |= image_baselines > 1.5 * gps_baselines + tolerance
    # With many matches, the GPS position is the likelier outlier.
    return [
        pair
        for pair, is_outlier in zip(pair_matches, outlier_mask, strict=True)
        if not is_outlier or pair.match_count > 2 * _MIN_RELIABLE_MATCH_COUNT
    ]
