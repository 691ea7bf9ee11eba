import numpy as np
import pytest
from sklearn.metrics import f1_score

from landlens.evaluation.threshold_sweep import ThresholdSweep


def test_find_best_threshold_matches_scikit_learn():
    rng = np.random.default_rng(0)
    reference = rng.random(20_000) < 0.2
    scores = np.clip(0.6 + 0.8 * reference + rng.normal(0, 0.25, reference.shape), 0, 2)
    sweep = ThresholdSweep(max_score=2)
    for batch in (np.s_[:7000], np.s_[7000:]):
        sweep.update(scores[batch], reference[batch])
    best = sweep.find_best_threshold()
    assert best["f1"] == pytest.approx(f1_score(reference, scores > best["threshold"]))
    assert best["threshold"] == pytest.approx(1.1, abs=0.06)
