"""The steps that all training jobs share, from the parent model to the written model file."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from landlens._version import __version__
from landlens.engine.atomic_files import open_atomic_file
from landlens.errors import InputError, OutputError, require_extra
from landlens.io.input_types import PathLike
from landlens.models.card import ModelCard
from landlens.models.model import Model
from landlens.models.onnx_file import save_model
from landlens.report.model_card import format_card_fields
from landlens.report.page import KeyMetric, ReportPage, ReportSection
from landlens.training.history import TrainingHistory
from landlens.training.parameters import TrainingParameters

if TYPE_CHECKING:
    import onnx

    from landlens.training.session import TrainingSession

ParametersT = TypeVar("ParametersT", bound=TrainingParameters)
DatasetT = TypeVar("DatasetT")

# These may change when an interrupted run is resumed. The parent is identified by its content.
_EXCLUDED_FROM_FINGERPRINT = frozenset(
    [
        "cpu_time",
        "device",
        "gpus",
        "precision",
        "workers",
        "quiet",
        "overwrite",
        "terms",
        "start_from",
    ]
)


@dataclass(frozen=True)
class TrainedModel:
    """The result of a training function. It is path-like, so it can be passed as `model`.

    Attributes
    ----------
    path : pathlib.Path
        The model file.
    report : pathlib.Path
        The HTML report, with the training curves and the card.
    card : dict
        The model card. See docs/models.md.
    key_metrics : tuple of KeyMetric
        The metrics at the top of the report.
    histories : tuple of TrainingHistory
        The losses and validation scores of each training stage.
    """

    path: Path
    report: Path
    card: dict[str, Any] = field(repr=False)
    key_metrics: tuple[KeyMetric, ...] = ()
    histories: tuple[TrainingHistory, ...] = field(default=(), repr=False)

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class TrainingProducts:
    """A trained graph. `run_training` adds the terms of use and the parent's data to `card`."""

    graph: onnx.ModelProto
    card: ModelCard
    key_metrics: Sequence[KeyMetric] = ()
    report_sections: Sequence[ReportSection] = ()


class TrainingJob(ABC, Generic[ParametersT, DatasetT]):
    """The task-specific steps of `run_training`. `parent` is the model being fine-tuned, if any.

    `open_dataset` must not import PyTorch, so that invalid data are reported without that delay.
    """

    # The value of `ModelCard.task`.
    task: ClassVar[str]
    # The parameters whose content `compute_dataset_fingerprint` covers.
    input_parameters: ClassVar[tuple[str, ...]]

    def __init__(self, parameters: ParametersT) -> None:
        self.parameters = parameters

    @abstractmethod
    def get_requested_architecture(self) -> tuple[str | None, dict[str, Any]]:
        """Return the architecture name and options that the caller set explicitly."""

    @abstractmethod
    def open_dataset(self, parent: Model | None) -> DatasetT:
        """Open, validate and split the data. Nothing is written."""

    @abstractmethod
    def compute_dataset_fingerprint(self, dataset: DatasetT) -> Any:
        """Return JSON values that change whenever the data change."""

    @abstractmethod
    def train_network(
        self, session: TrainingSession, dataset: DatasetT, parent: Model | None
    ) -> TrainingProducts:
        """Build or load the network, train it with `session.fit_task`, and export it."""


def run_training(job: TrainingJob[Any, Any], output_path: PathLike) -> TrainedModel:
    """Run `job`, resuming an interrupted identical run, and write the model file and its report."""
    require_extra("train", "lightning", "Training")
    parameters: TrainingParameters = job.parameters
    model_path = Path(output_path).absolute()
    report_path = _resolve_report_path(model_path, parameters.overwrite)
    parent = _open_parent_model(job)
    dataset = job.open_dataset(parent)

    from landlens.training.session import TrainingSession

    fingerprint = _compute_run_fingerprint(job, dataset, parent)
    with TrainingSession(model_path, fingerprint, parameters) as session:
        # Another run may have finished while the dataset was being opened.
        _resolve_report_path(model_path, parameters.overwrite)
        products = job.train_network(session, dataset, parent)
        card = _add_provenance(products.card, parameters.terms, parent)
        histories = tuple(session.histories)
        key_metrics = (*products.key_metrics, _build_duration_metric(histories))
        charts = [chart for history in histories for chart in history.build_charts()]
        report = ReportPage(
            f"Model {model_path.stem}",
            f"{card.architecture}, for {card.task}",
            key_metrics,
            [text for text in (card.scored_on, card.terms) if text],
            sections=[
                ReportSection("Training", charts=charts),
                *products.report_sections,
                ReportSection("Model card", properties=format_card_fields(card.as_dict())),
            ],
        )
        with open_atomic_file(report_path) as stream:
            stream.write(report.render_html().encode(errors="replace"))
        save_model(products.graph, card, model_path)
    return TrainedModel(model_path, report_path, card.as_dict(), key_metrics, histories)


def _resolve_report_path(model_path: Path, overwrite: bool) -> Path:
    """Return the path of the report, after checking that both output files may be written."""
    if model_path.suffix.lower() != ".onnx" or model_path.is_dir():
        raise OutputError(f"`out` must be a file name that ends in .onnx; got {model_path}.")
    report_path = model_path.with_suffix(".html")
    for path in (model_path, report_path):
        if path.exists() and not overwrite:
            raise OutputError(
                f"{path} exists. Set `overwrite=True` to replace it, or set `out` to another file."
            )
    return report_path


def _open_parent_model(job: TrainingJob[Any, Any]) -> Model | None:
    if job.parameters.start_from is None:
        return None
    parent = Model.open(job.parameters.start_from, job.task)
    card = parent.card
    architecture, options = job.get_requested_architecture()
    conflicts = [
        f"{name}={value}"
        for name, value in options.items()
        if card.architecture_options.get(name) != value
    ]
    if architecture not in (None, card.architecture):
        conflicts.insert(0, str(architecture))
    if conflicts:
        raise InputError(
            f"`start_from` fixes the architecture to that of {parent.name} ({card.architecture}), "
            f"which conflicts with {', '.join(conflicts)}. Omit one or the other."
        )
    return parent


def _compute_run_fingerprint(job: TrainingJob[Any, Any], dataset: Any, parent: Model | None) -> str:
    hyperparameters = {
        name: value
        for name, value in job.parameters.to_dict().items()
        if name not in _EXCLUDED_FROM_FINGERPRINT and name not in job.input_parameters
    }
    parent_fingerprint = parent.fingerprint if parent else None
    values = [__version__, job.compute_dataset_fingerprint(dataset), parent_fingerprint]
    text = json.dumps([*values, hyperparameters], default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _add_provenance(card: ModelCard, terms: str, parent: Model | None) -> ModelCard:
    """Set the terms of use. A fine-tuned model inherits its parent's terms and data credits."""
    if parent is None:
        return replace(card, terms=terms)
    training_data = f"{card.training_data}; fine-tuned from {parent.name}"
    if parent.card.training_data:
        training_data += f", which was trained on: {parent.card.training_data}"
    distinct_terms = dict.fromkeys(text for text in (terms, parent.card.terms) if text)
    return replace(card, training_data=training_data, terms=" ".join(distinct_terms))


def _build_duration_metric(histories: Sequence[TrainingHistory]) -> KeyMetric:
    step_count = sum(history.steps for history in histories)
    minutes = sum(history.seconds for history in histories) / 60
    return KeyMetric("Training", f"{step_count:,} steps", f"{minutes:.1f} minutes")
