"""Loss and validation history of one training stage."""

from __future__ import annotations

from dataclasses import dataclass, field

from landlens.report.charts import ChartSeries, LineChart


@dataclass
class TrainingHistory:
    """The progress of one stage. Each record maps "step" and metric names to their values."""

    label: str
    # The validation metric that selects the best checkpoint.
    monitor: str
    steps: int = 0
    seconds: float = 0.0
    finished: bool = False
    # The mean of each loss since the previous record.
    losses: list[dict[str, float]] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)
    # The validation record of the best checkpoint.
    best: dict[str, float] = field(default_factory=dict)

    def build_charts(self) -> list[LineChart]:
        """Return the loss chart and the validation chart, each if it has records."""
        charts = []
        if self.losses:
            series = [_build_series(name, self.losses) for name in self.losses[0] if name != "step"]
            charts.append(LineChart(f"{self.label}: loss", "Step", "Loss", series))
        if self.validations:
            charts.append(
                LineChart(
                    f"{self.label}: validation",
                    "Step",
                    self.monitor,
                    [_build_series(self.monitor, self.validations)],
                    vertical_lines={"best checkpoint": self.best["step"]},
                )
            )
        return charts


def _build_series(name: str, records: list[dict[str, float]]) -> ChartSeries:
    steps = [record["step"] for record in records]
    return ChartSeries(name, steps, [record[name] for record in records])
