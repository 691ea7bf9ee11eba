"""The training loop, on Lightning Fabric."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.strategies.ddp import DDPStrategy
from torch import Tensor, nn

from landlens.array_types import Array
from landlens.engine.atomic_files import open_atomic_file
from landlens.engine.executors import ThreadExecutor
from landlens.errors import InputError
from landlens.training.devices import resolve_device, resolve_fabric_precision, validate_devices
from landlens.training.history import TrainingHistory
from landlens.training.parameters import TrainerConfiguration, TrainerOptions
from landlens.training.task import TrainingTask

_CHECKPOINT_INTERVAL_SECONDS = 30
_LOSS_RECORD_COUNT = 100


def fit_task(
    task: TrainingTask,
    checkpoint_path: Path,
    label: str = "Training",
    budget_fraction: float = 1.0,
    **options: Unpack[TrainerOptions],
) -> TrainingHistory:
    """Train `task` for `budget_fraction` of the budget, and load its best weights on the CPU.

    Training resumes from `checkpoint_path` if it exists, so the path must identify the run.
    """
    configuration = TrainerConfiguration(**options).scale_budget(budget_fraction)
    validate_devices(configuration.device, configuration.gpus)
    thread_count = torch.get_num_threads()
    try:
        # Fabric rebuilds dataclass arguments field by field, which fails on a frozen one.
        run_process = partial(
            _run_process, configuration=configuration, checkpoint_path=checkpoint_path, label=label
        )
        _create_fabric(configuration, task).launch(run_process, task)
    finally:
        torch.set_num_threads(thread_count)
    checkpoint = _read_checkpoint(checkpoint_path)
    task.cpu().eval().load_state_dict(checkpoint["best"] or checkpoint["weights"])
    return TrainingHistory(**checkpoint["history"])


def _read_checkpoint(path: Path) -> dict[str, Any]:
    return torch.load(path, map_location="cpu", weights_only=True)


def _create_fabric(configuration: TrainerConfiguration, task: TrainingTask) -> Fabric:
    for logger_name in ("lightning.fabric", "lightning.pytorch"):
        logging.getLogger(logger_name).setLevel(logging.WARNING)
    device, process_count = resolve_device(configuration.device), configuration.gpus
    first_index = device.index or 0
    cuda_indices = list(range(first_index, first_index + process_count))
    precision = configuration.precision
    if precision == "auto" and not task.mixed_precision:
        precision = "float32"
    # Lightning's default launcher would run the caller's entire program again.
    distributed_strategy = DDPStrategy(
        start_method="spawn", find_unused_parameters=True, broadcast_buffers=False
    )
    return Fabric(
        accelerator=device.type,
        devices=cuda_indices if device.type == "cuda" else process_count,
        strategy=distributed_strategy if process_count > 1 else "auto",
        precision=resolve_fabric_precision(precision, device),
        # Single node. Automatic detection would start MPI or read SLURM's variables.
        plugins=[LightningEnvironment()],
    )


def _run_process(
    fabric: Fabric,
    task: TrainingTask,
    configuration: TrainerConfiguration,
    checkpoint_path: Path,
    label: str,
) -> None:
    if configuration.workers:
        torch.set_num_threads(configuration.workers)
    task.to(fabric.device)
    for parameter in task.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    loop = _TrainingLoop(fabric, task, configuration, TrainingHistory(label, task.monitor))
    if checkpoint_path.exists():
        loop.restore_checkpoint(checkpoint_path)
    if not loop.history.finished:
        loop.run_steps(checkpoint_path)


class _LossModule(nn.Module):
    """Computes a task's next loss inside `forward`, where Fabric applies autocast and DDP."""

    def __init__(self, task: TrainingTask) -> None:
        super().__init__()
        self.task = task

    def forward(self, losses: Iterator[tuple[str, Tensor]]) -> tuple[str, Tensor]:
        return next(losses)


class _TrainingLoop:
    def __init__(
        self,
        fabric: Fabric,
        task: TrainingTask,
        configuration: TrainerConfiguration,
        history: TrainingHistory,
    ) -> None:
        self.fabric, self.task = fabric, task
        self.configuration, self.history = configuration, history
        self.loss_module, *self.optimisers = fabric.setup(
            _LossModule(task), *task.create_optimisers()
        )
        self.peak_learning_rates = [group["lr"] for group in self._list_parameter_groups()]
        self.best_weights: dict[str, Tensor] = {}
        self.pending_losses: defaultdict[str, list[Tensor]] = defaultdict(list)

    def run_steps(self, checkpoint_path: Path) -> None:
        """Train until the budget is spent, with periodic validations and checkpoints."""
        history, configuration = self.history, self.configuration
        clock = time.process_time if configuration.cpu_time else time.perf_counter
        start_time, checkpoint_time = clock() - history.seconds, time.monotonic()
        progress = self._compute_progress()
        # Batches are prefetched, so that a GPU does not wait for file reads.
        is_cpu = self.fabric.device.type == "cpu"
        executor = ThreadExecutor(1 if is_cpu else configuration.workers or 4)
        try:
            for seed, batch in executor.map(self._sample_batch, range(history.steps, sys.maxsize)):
                self._run_step(seed, batch, progress)
                history.steps, history.seconds = history.steps + 1, clock() - start_time
                previous_progress = progress
                # All processes must stop at the same step.
                progress = self.fabric.broadcast(self._compute_progress())
                history.finished = progress >= 1
                if _crosses_interval(previous_progress, progress, _LOSS_RECORD_COUNT):
                    self._record_losses()
                if self.fabric.is_global_zero:
                    if _crosses_interval(previous_progress, progress, self.task.validation_count):
                        self._run_validation(progress)
                    checkpoint_age = time.monotonic() - checkpoint_time
                    if history.finished or checkpoint_age > _CHECKPOINT_INTERVAL_SECONDS:
                        self._save_checkpoint(checkpoint_path)
                        checkpoint_time = time.monotonic()
                if history.finished:
                    break
        finally:
            executor.close()

    def restore_checkpoint(self, path: Path) -> None:
        checkpoint = _read_checkpoint(path)
        self.history = TrainingHistory(**checkpoint["history"])
        self.best_weights = checkpoint["best"]
        self.task.load_state_dict(checkpoint["weights"])
        # A finished stage stores no optimiser state.
        for optimiser, state in zip(self.optimisers, checkpoint["optimisers"], strict=False):
            optimiser.load_state_dict(state)
        self._print_progress(f"resuming from step {self.history.steps:,}")

    def _list_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self.optimisers for group in optimiser.param_groups]

    def _compute_progress(self) -> float:
        """Return the larger of the spent fractions of the time and step budgets, at most 1."""
        time_fraction = self.history.seconds / (60 * (self.configuration.minutes or math.inf))
        step_fraction = self.history.steps / (self.configuration.steps or math.inf)
        return min(max(time_fraction, step_fraction), 1)

    def _sample_batch(self, step: int) -> tuple[int, Sequence[Array]]:
        """Return the PyTorch seed and the batch of `step`, independent of all earlier steps."""
        rng = np.random.default_rng([self.configuration.seed, self.fabric.global_rank, step])
        return int(rng.integers(2**62)), self.task.sample_batch(rng)

    def _run_step(self, seed: int, batch: Sequence[Array], progress: float) -> None:
        task = self.task
        # Seeds dropout. `torch.manual_seed` would initialise every backend.
        torch.default_generator.manual_seed(seed)
        if self.fabric.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        factor = task.compute_learning_rate_factor(progress)
        groups = self._list_parameter_groups()
        for group, peak_rate in zip(groups, self.peak_learning_rates, strict=True):
            group["lr"] = peak_rate * factor
        if not task.training or not self.pending_losses:
            task.train()
        losses = task.compute_losses(*map(task.convert_to_tensor, batch))
        for optimiser in self.optimisers:
            name, loss = self.loss_module(losses)
            optimiser.zero_grad()
            self.fabric.backward(loss)
            if task.max_gradient_norm:
                self.fabric.strategy.precision.unscale_gradients(optimiser.optimizer)
                parameters = [p for group in optimiser.param_groups for p in group["params"]]
                nn.utils.clip_grad_norm_(parameters, task.max_gradient_norm)
            optimiser.step()
            self.pending_losses[name].append(loss.detach())

    def _record_losses(self) -> None:
        means = {
            name: float(torch.stack(losses).mean()) for name, losses in self.pending_losses.items()
        }
        self.pending_losses.clear()
        if not all(map(math.isfinite, means.values())):
            raise InputError(
                f"Training diverged at step {self.history.steps:,}. "
                'Lower `learning_rate`, or set `precision="float32"`.'
            )
        self.history.losses.append({"step": self.history.steps, **means})

    def _run_validation(self, progress: float) -> None:
        task, history = self.task.eval(), self.history
        with torch.no_grad(), self.fabric.autocast():
            metrics = {
                name: float(value) for name, value in task.compute_validation_metrics().items()
            }
        if metrics:
            history.validations.append({"step": history.steps, **metrics})
            if self._is_best_score(metrics[task.monitor]):
                history.best = history.validations[-1]
                self.best_weights = {
                    name: tensor.to("cpu", copy=True) for name, tensor in task.state_dict().items()
                }
        record = {**history.losses[-1], **metrics} if history.losses else metrics
        text = ", ".join(f"{name} {value:.4g}" for name, value in record.items() if name != "step")
        self._print_progress(f"{progress:4.0%}, step {history.steps:,}, {text}")

    def _is_best_score(self, score: float) -> bool:
        best_score = self.history.best.get(self.task.monitor, math.nan)
        if math.isnan(best_score):
            return True
        return score >= best_score if self.task.higher_is_better else score <= best_score

    def _save_checkpoint(self, path: Path) -> None:
        optimisers = [] if self.history.finished else self.optimisers
        checkpoint = {
            "history": asdict(self.history),
            "weights": self.task.state_dict(),
            "best": self.best_weights,
            "optimisers": [optimiser.state_dict() for optimiser in optimisers],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic_file(path) as stream:
            torch.save(checkpoint, stream)

    def _print_progress(self, text: str) -> None:
        if self.fabric.is_global_zero and not self.configuration.quiet:
            print(f"{self.history.label}: {text}", file=sys.stderr, flush=True)


def _crosses_interval(previous_progress: float, progress: float, interval_count: int) -> bool:
    """Return whether a step ended one of `interval_count` equal intervals of the budget."""
    return int(progress * interval_count) > int(previous_progress * interval_count)
