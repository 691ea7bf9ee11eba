import re

import numpy as np
import pytest

import landlens
from benchmarks.change_scoring import (
    RAW_OPTIONS,
    compute_pooled_f1,
    find_scene_files,
    list_scene_names,
)
from landlens.models.model import Model
from landlens.training.onnx_import import create_torch_inference_function
from tests.helpers import generate_texture, run_cli

MODEL_NAME = "building-change"


def test_model_card_states_size_and_terms():
    card = landlens.model_card("Building_Change")
    assert card["bytes"] <= 12e6
    assert "LEVIR-CD" in card["terms"]
    assert "research" in card["terms"]
    assert MODEL_NAME in run_cli("models").stdout


def test_model_file_contains_no_source_paths():
    assert not re.search(rb"/\w{3,}\.py", Model.open(MODEL_NAME).content)


def test_run_is_invariant_to_date_order():
    before, after = (generate_texture((3, 96, 128), seed).astype("f4")[None] for seed in (0, 1))
    model = Model.open(MODEL_NAME)
    np.testing.assert_allclose(model.run(before, after)[0], model.run(after, before)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "site", "min_f1"), [(MODEL_NAME, "levir", 0.88), ("land-change", "clcd", 0.68)]
)
def test_detect_change_reaches_f1_on_held_out_scenes(data, model, site, min_f1):
    directory = data / "change" / f"{site}_validation"
    names = list_scene_names(directory)[:4]
    assert compute_pooled_f1(directory, names, model=model, pixel_size=0.5) >= min_f1


def test_detect_change_is_insensitive_to_tile_size(data):
    paths = find_scene_files(data / "change" / "levir", "test_9")[:2]
    small_tile_mask, large_tile_mask = (
        landlens.detect_change(*paths, model=MODEL_NAME, tile_size=size, **RAW_OPTIONS).read(
            "change.tif"
        )
        for size in (256, 1024)
    )
    assert large_tile_mask.mean() > 0.005
    assert (small_tile_mask == large_tile_mask).mean() >= 0.998


def test_quantised_graph_matches_stored_float_weights(data):
    model = Model.open(MODEL_NAME)
    paths = find_scene_files(data / "change" / "levir", "test_10")[:2]
    images = [landlens.open_source(path).read().values[None, :, 256:512, 256:512] for path in paths]
    run_torch = create_torch_inference_function(model.content, model.card, model.name, "cpu")
    quantised_mask, float_mask = model.run(*images)[0] > 0.5, run_torch(images)[0] > 0.5
    assert float_mask.mean() > 0.03
    assert (quantised_mask == float_mask).mean() > 0.995
