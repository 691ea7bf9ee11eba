import pytest
import torch

from landlens import InputError
from landlens.training import trainer
from landlens.training.trainer import fit_task
from tests.training.linear_tasks import LinearRegressionTask, TwoOptimiserTask

OPTIONS = {"quiet": True, "device": "cpu", "workers": 1}


def test_fit_task_steps_each_optimiser(tmp_path):
    task = TwoOptimiserTask()
    history = fit_task(task, tmp_path / "a.pt", steps=200, budget_fraction=0.5, **OPTIONS)
    assert task.get_weights() == pytest.approx([3, -1, 3, -1], abs=0.01)
    assert history.steps == 100
    assert [series.name for series in history.build_charts()[0].series] == ["regressor", "student"]


def test_fit_task_resumes_to_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted, resumed, reseeded = (LinearRegressionTask(dropout=0.3) for _ in range(3))
    fit_task(uninterrupted, tmp_path / "a.pt", steps=20, **OPTIONS)
    interrupted = LinearRegressionTask(interrupt_at_step=12, dropout=0.3)
    with pytest.raises(KeyboardInterrupt):
        fit_task(interrupted, tmp_path / "b.pt", steps=20, **OPTIONS)
    fit_task(resumed, tmp_path / "b.pt", steps=20, **OPTIONS)
    assert (resumed.step_count, resumed.get_weights()) == (8, uninterrupted.get_weights())
    fit_task(reseeded, tmp_path / "c.pt", steps=20, seed=1, **OPTIONS)
    assert reseeded.get_weights() != uninterrupted.get_weights()


def test_fit_task_loads_best_validated_weights(tmp_path):
    validated_weights = []

    class OverfittingTask(LinearRegressionTask):
        def compute_validation_metrics(self):
            assert not self.training
            validated_weights.append(self.get_weights())
            return {"loss": abs(len(validated_weights) - 3)}

    task = OverfittingTask()
    history = fit_task(task, tmp_path / "a.pt", steps=40, **OPTIONS)
    assert (len(validated_weights), history.best["step"]) == (8, 15)
    assert task.get_weights() == validated_weights[2] != validated_weights[-1]


def test_fit_task_stops_at_time_budget(tmp_path):
    task = LinearRegressionTask()
    history = fit_task(task, tmp_path / "a.pt", minutes=0.003, steps=10**9, **OPTIONS)
    assert history.finished
    assert history.seconds >= 0.18
    assert history.steps < 10**6


def test_fit_task_applies_mixed_precision(tmp_path):
    task, dtypes = LinearRegressionTask(), set()
    task.regressor.register_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype))
    fit_task(task, tmp_path / "a.pt", steps=2, precision="bfloat16", **OPTIONS)
    assert dtypes == {torch.bfloat16}


def test_fit_task_trains_in_two_processes(tmp_path, monkeypatch):
    """Runs the multi-GPU code path as two CPU processes on the loopback interface."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    task = TwoOptimiserTask()
    fit_task(task, tmp_path / "a.pt", steps=60, gpus=2, **OPTIONS)
    assert task.get_weights() == pytest.approx([3, -1, 3, -1], abs=0.02)


def test_fit_task_raises_on_divergence(tmp_path):
    task = LinearRegressionTask()
    task.learning_rate = 1e30
    with pytest.raises(InputError, match="diverged"):
        fit_task(task, tmp_path / "a.pt", steps=10, **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "`minutes` .* got 0"),
        ({"steps": -1}, "`steps` .* got -1"),
        ({"precision": "int8"}, "`precision`"),
        ({"device": "tpu"}, "`device` .* got 'tpu'"),
        ({"device": "cuda:63"}, "finds no cuda:63"),
    ],
)
def test_fit_task_rejects_invalid_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        fit_task(LinearRegressionTask(), tmp_path / "a.pt", **options)
