import pytest

import landlens
from landlens import InputError, OutputError
from landlens.training import trainer
from landlens.training.parameters import TrainerConfiguration, TrainingParameters
from landlens.training.runner import TrainingJob, TrainingProducts, run_training
from landlens.training.session import TrainingSession
from tests.models.samples import CARD, build_graph
from tests.training.linear_tasks import LinearRegressionTask


class RegressionJob(TrainingJob):
    task = "change"
    input_parameters = ()

    def __init__(self, architecture=(None, {}), interrupt_at_step=None, data_version=1, **options):
        super().__init__(TrainingParameters(steps=6, quiet=True, device="cpu", **options))
        self.architecture, self.data_version = architecture, data_version
        self.training_task = LinearRegressionTask(interrupt_at_step)

    def get_requested_architecture(self):
        return self.architecture

    def open_dataset(self, parent):
        return self.data_version

    def compute_dataset_fingerprint(self, dataset):
        return dataset

    def train_network(self, session, dataset, parent):
        session.fit_task(self.training_task)
        return TrainingProducts(build_graph(), CARD)


@pytest.mark.parametrize(
    ("terms", "expected_terms"), [("", "A."), ("A.", "A."), ("B <i>.", "B <i>. A.")]
)
def test_run_training_inherits_parent_terms_and_training_data(tmp_path, terms, expected_terms):
    parent = run_training(RegressionJob(terms="A."), tmp_path / "parent.onnx")
    child = run_training(RegressionJob(start_from=parent, terms=terms), tmp_path / "child.onnx")
    card = landlens.model_card(child)
    assert card["terms"] == expected_terms
    assert card["training_data"].endswith(
        f"parent.onnx, which was trained on: {CARD.training_data}"
    )
    assert "<i>." not in child.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("architecture", [("twin", {}), (None, {"encoder": "resnet18"})])
def test_run_training_rejects_architecture_that_conflicts_with_parent(tmp_path, architecture):
    parent = run_training(RegressionJob(), tmp_path / "parent.onnx")
    with pytest.raises(InputError, match=r"`start_from` .* conflicts with (twin|encoder=resnet18)"):
        run_training(RegressionJob(architecture, start_from=parent), tmp_path / "child.onnx")


@pytest.mark.parametrize(
    ("changes", "expected_step_count"),
    [({}, 2), ({"workers": 1}, 2), ({"learning_rate": 0.1}, 6), ({"data_version": 2}, 6)],
)
def test_run_training_resumes_only_identical_run(
    tmp_path, monkeypatch, changes, expected_step_count
):
    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_training(RegressionJob(interrupt_at_step=4), tmp_path / "m.onnx")
    job = RegressionJob(**changes)
    run_training(job, tmp_path / "m.onnx")
    assert job.training_task.step_count == expected_step_count
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.html", "m.onnx"]


def test_run_training_validates_output_path(tmp_path):
    with pytest.raises(OutputError, match=r"ends in \.onnx"):
        run_training(RegressionJob(), tmp_path / "m.tif")
    (tmp_path / "m.onnx").touch()
    with pytest.raises(OutputError, match="`overwrite=True`"):
        run_training(RegressionJob(), tmp_path / "m.onnx")
    assert run_training(RegressionJob(overwrite=True), tmp_path / "m.onnx").path.stat().st_size


def test_run_training_rejects_locked_output(tmp_path):
    session = TrainingSession(tmp_path / "m.onnx", "fingerprint", TrainerConfiguration())
    with session, pytest.raises(OutputError, match="Another landlens run"):
        run_training(RegressionJob(), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_train_change_rejects_unknown_keyword(tmp_path):
    with pytest.raises(InputError, match=r"Unknown keyword argument 'step'.* steps"):
        landlens.train_change(tmp_path, tmp_path / "m.onnx", step=3)
