"""The A3CLNN method, from training to a saved model."""

import numpy as np
import pytest

from landlens import classify
from landlens.models.model import Model
from tests.landcover.scenes import assert_equal_rasters, generate_scene, select_plot_labels

pytest.importorskip("torch")

from landlens.training.onnx_import import load_network


def test_classify_trains_validates_saves_and_applies_a3clnn():
    cube, height, codes = (values[..., :48, :64] for values in generate_scene())
    cube[:, :3, :9], height[40:, 60:] = np.nan, np.nan
    options = {"window": 5, "components": 3, "width": 4, "steps": 60, "workers": 1, "quiet": True}
    labels = select_plot_labels(codes)
    result = classify(cube, height=height, labels=labels, method="a3clnn", **options)
    classes = result.read("classes.tif")
    assert result.validation["folds"] == 1 and result.overall_accuracy > 0.9
    assert (classes == 0).sum() == 27 and (classes == codes).mean() > 0.85
    assert "Model, height branch: loss" in result.report.read_text(encoding="utf-8")

    model_path = result.files["model.onnx"]
    assert_equal_rasters(classify(cube, height=height, model=model_path, block_size=27), result)
    model = Model.open(model_path)
    tile = [np.ascontiguousarray(bands[None, :, :20, :20]) for bands in (cube, height[None])]
    assert np.allclose(
        load_network(model.content, model.card, model.name).run(*tile)[0],
        model.run(*tile)[0],
        atol=1e-4,
    )
