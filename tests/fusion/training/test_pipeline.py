import numpy as np
import pytest

import landlens
from landlens.engine.tiled_inference import Tiling
from landlens.models.model import Model
from tests.fusion import samples
from tests.fusion.samples import EARLY, LATE, MIDDLE

OPTIONS = {"batch_size": 4, "workers": 1, "precision": "float32", "quiet": True}


@pytest.fixture(scope="module")
def series_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("series")
    samples.write_series(directory, ("2024-04-25", EARLY, LATE, "2024-08-20"))
    return directory


@pytest.fixture(scope="module")
def gan_stfm(series_directory, tmp_path_factory):
    model_path = tmp_path_factory.mktemp("model") / "gan.onnx"
    return landlens.train_fusion(series_directory, model_path, steps=50, **OPTIONS)


@pytest.fixture(scope="module")
def edcstfn(series_directory, tmp_path_factory):
    model_path = tmp_path_factory.mktemp("model") / "edcstfn.onnx"
    options = {"arch": "edcstfn", "steps": 50, "terms": "Research only.", **OPTIONS}
    return landlens.train_fusion(series_directory, model_path, **options)


def test_gan_stfm_predicts_without_coarse_reference(gan_stfm):
    assert set(gan_stfm.histories[1].losses[0]) == {"step", "discriminator", "generator"}
    fine = samples.render_fine("2024-09-20", shape=(64, 320))
    expected = samples.render_fine(MIDDLE, shape=(64, 320))
    inputs = {"2024-09-20": fine}, {MIDDLE: samples.render_coarse(MIDDLE, shape=(64, 320))}
    predicted = samples.fuse_date(*inputs, model=gan_stfm)
    assert samples.compute_rmse(predicted, expected) < 0.8 * samples.compute_rmse(fine, expected)
    np.testing.assert_array_equal(
        samples.fuse_date(*inputs, model=gan_stfm, block_size=64), predicted
    )


def test_gan_stfm_blends_tile_boundaries(gan_stfm, monkeypatch):
    # On a ramp, each tile has a different mean and therefore a different normalisation.
    ramp = np.broadcast_to(np.linspace(0.1, 0.4, 320, dtype=np.float32), (3, 64, 320))

    def compute_max_curvature():
        predicted = samples.fuse_date({EARLY: ramp}, {MIDDLE: ramp}, model=gan_stfm)
        return abs(np.diff(predicted[:, 32, 80:-10], 2)).max()

    blended_curvature = compute_max_curvature()
    monkeypatch.setattr(Model, "tiling", Tiling(128, 0, 1))
    assert blended_curvature < compute_max_curvature() / 5


def test_edcstfn_accepts_one_or_two_references_in_any_units(edcstfn):
    fine, coarse = samples.render_series((EARLY, LATE))
    fine[EARLY][:, :20] = np.nan
    expected = samples.render_fine(MIDDLE)
    for reference_count in (1, 2):
        predicted = samples.fuse_date(fine, coarse, model=edcstfn, references=reference_count)
        assert np.isfinite(predicted).all()
        assert samples.compute_rmse(predicted, expected) < samples.compute_rmse(
            fine[EARLY], expected
        )
    scaled = ({date: image * 1e4 for date, image in images.items()} for images in (fine, coarse))
    np.testing.assert_allclose(
        samples.fuse_date(*scaled, model=edcstfn) / 1e4, predicted, atol=1e-3
    )
    with pytest.raises(landlens.InputError, match="3 bands"):
        samples.fuse_date(*samples.render_series(bands=[3]), model=edcstfn)


def test_train_fusion_inherits_parent_weights_and_terms(edcstfn, series_directory, tmp_path):
    options = {"steps": 2, "learning_rate": 1e-7, "terms": "No resale.", **OPTIONS}
    tuned = landlens.train_fusion(
        series_directory, tmp_path / "tuned.onnx", start_from=edcstfn, **options
    )
    assert landlens.model_card(tuned)["terms"] == "No resale. Research only."
    assert tuned.card["scores"]["rmse"] == pytest.approx(edcstfn.card["scores"]["rmse"], rel=0.01)


def test_train_fusion_rejects_single_fine_date(tmp_path):
    samples.write_series(tmp_path)
    with pytest.raises(landlens.InputError, match="at least 2 clear fine dates"):
        landlens.train_fusion(tmp_path, tmp_path / "model.onnx", steps=1)
