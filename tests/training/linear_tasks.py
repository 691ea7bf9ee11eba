"""Minimal training tasks, in a separate module so that a spawned process can import them."""

import numpy as np
import torch
from torch import nn

from landlens.training.task import TrainingTask


class LinearRegressionTask(TrainingTask):
    """Fits y = 3x - 1."""

    learning_rate, weight_decay, mixed_precision = 0.2, 0.0, False

    def __init__(self, interrupt_at_step=None, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.regressor = nn.Sequential(nn.Dropout(dropout), nn.Linear(1, 1))
        self.interrupt_at_step, self.step_count = interrupt_at_step, 0

    def sample_batch(self, rng):
        x = rng.normal(size=(16, 1)).astype(np.float32)
        return x, 3 * x - 1

    def compute_losses(self, x, y):
        if self.step_count == self.interrupt_at_step:
            raise KeyboardInterrupt
        self.step_count += 1
        yield "loss", (self.regressor(x) - y).square().mean()

    def get_weights(self):
        return [parameter.item() for parameter in self.parameters()]


class TwoOptimiserTask(LinearRegressionTask):
    """Adds a student that is fitted to the regressor's output by a second optimiser."""

    def __init__(self):
        super().__init__()
        self.student = nn.Linear(1, 1)

    def create_optimisers(self):
        modules = self.regressor, self.student
        return [torch.optim.SGD(module.parameters(), 0.2) for module in modules]

    def compute_losses(self, x, y):
        predicted = self.regressor(x)
        yield "regressor", (predicted - y).square().mean()
        yield "student", (self.student(x) - predicted.detach()).square().mean()
