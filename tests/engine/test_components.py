from functools import partial

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import rasterize
from scipy import ndimage

from landlens.engine.block_engine import BlockEngine
from landlens.engine.components.operations import (
    fill_holes,
    polygonise_components,
    remove_small_components,
)
from landlens.geometry.grid import Grid


def crop_block(values, block):
    return values[block.window.to_slices(block.grid.window)]


def store_array(engine, values):
    return engine.map_blocks("Storing", partial(crop_block, values), Grid.from_shape(*values.shape))


@st.composite
def generate_codes(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.integers(1, 70)), draw(st.integers(1, 70))
    codes = (rng.random(shape) < draw(st.sampled_from([0, 0.3, 0.6, 0.8, 1]))).astype(np.uint8)
    codes[rng.random(shape) < 0.01] = 255
    return codes


@given(generate_codes(), st.integers(16, 40))
def test_polygonise_components_matches_scipy_labels(tmp_path_factory, codes, block_size):
    values = np.random.default_rng(1).random(codes.shape, np.float32)
    runs = []
    for size in (block_size, 100):
        with BlockEngine(tmp_path_factory.mktemp("work"), block_size=size) as engine:
            runs.append(
                list(
                    polygonise_components(
                        engine, store_array(engine, codes), [1], store_array(engine, values)
                    )
                )
            )
    polygons, single_block_polygons = (
        np.concatenate([batch.polygons for batch in run]) for run in runs
    )
    means = np.concatenate([batch.means[:, 0] for batch in runs[0]])
    labels, count = ndimage.label(codes == 1)

    assert len(polygons) == count
    assert shapely.to_wkb(polygons).tolist() == shapely.to_wkb(single_block_polygons).tolist()
    assert shapely.is_valid(polygons).all()
    for polygon, mean in list(zip(polygons, means, strict=True))[::7]:
        mask = rasterize([polygon], codes.shape).astype(bool)
        np.testing.assert_array_equal(mask, labels == labels[mask][0])
        assert mean == pytest.approx(values[mask].mean(), rel=1e-5)


@given(generate_codes(), st.integers(16, 40), st.integers(1, 30))
def test_component_filters_match_scipy_labels(tmp_path_factory, codes, block_size, area):
    with BlockEngine(tmp_path_factory.mktemp("work"), block_size=block_size) as engine:
        store = store_array(engine, codes)
        filled, sieved = (
            fill_holes(engine, store, area).read(),
            remove_small_components(engine, store, area).read(),
        )

    labels = ndimage.label(codes == 1)[0]
    small = (np.bincount(labels.ravel()) < area)[labels] & (codes == 1)
    np.testing.assert_array_equal(sieved, np.where(small, 0, codes))

    labels = ndimage.label(codes == 0)[0]
    borders_nodata = ndimage.binary_dilation(codes == 255, border_value=1)
    hole = (np.bincount(labels.ravel()) <= area)[labels] & ~np.isin(labels, labels[borders_nodata])
    np.testing.assert_array_equal(filled, np.where(hole & (codes == 0), 1, codes))


def test_polygonise_components_separates_adjacent_codes(tmp_path):
    codes = np.zeros((40, 40), np.uint8)
    codes[5:30, 5:16], codes[5:30, 16:36] = 1, 2
    with BlockEngine(tmp_path, block_size=16) as engine:
        batches = list(polygonise_components(engine, store_array(engine, codes), [1, 2]))
    areas = {int(c): a for b in batches for c, a in zip(b.codes, b.areas, strict=True)}
    assert areas == pytest.approx({1: 25 * 11, 2: 25 * 20})
