"""The locked checkpoint directory of one training run."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import torch
from filelock import FileLock, Timeout

from landlens.errors import LandlensError, OutputError
from landlens.io.gdal.dataset_pool import close_idle_datasets
from landlens.training.devices import validate_devices
from landlens.training.history import TrainingHistory
from landlens.training.parameters import TrainerConfiguration
from landlens.training.task import TrainingTask
from landlens.training.trainer import fit_task


class TrainingSession:
    """A context manager that locks `model_path`, seeds PyTorch and checkpoints each stage.

    Checkpoints are deleted on success. After an interruption, a session with the same
    `fingerprint` resumes from them.
    """

    def __init__(
        self, model_path: Path, fingerprint: str, configuration: TrainerConfiguration
    ) -> None:
        validate_devices(configuration.device, configuration.gpus)
        self.histories: list[TrainingHistory] = []
        self._model_path = model_path
        self._fingerprint = fingerprint
        self._configuration = configuration
        self._directory = model_path.with_name(f".{model_path.name}.training")
        self._lock = FileLock(self._directory / "lock", timeout=0)

    def __enter__(self) -> Self:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout as error:
            raise OutputError(
                f"Another landlens run is training {self._model_path}. "
                "Wait for it, or set `out` to another file."
            ) from error
        except OSError as error:
            raise OutputError(
                f"The directory {self._model_path.parent} cannot be written. "
                "Set `out` to a file in another directory."
            ) from error
        torch.manual_seed(self._configuration.seed)
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        close_idle_datasets()
        if error is None:
            shutil.rmtree(self._directory, ignore_errors=True)
        self._lock.release()
        if isinstance(error, LandlensError) and not any(self._directory.glob("*.pt")):
            with suppress(OSError):
                shutil.rmtree(self._directory)

    def fit_task(
        self, task: TrainingTask, label: str = "Training", budget_fraction: float = 1.0
    ) -> TrainingHistory:
        """Run the next stage with `budget_fraction` of the budget, and load its best weights."""
        checkpoint_path = self._directory / f"{self._fingerprint}_{len(self.histories)}.pt"
        options = self._configuration.to_dict(*TrainerConfiguration.get_declarations())
        history = fit_task(task, checkpoint_path, label, budget_fraction, **options)
        self.histories.append(history)
        return history
