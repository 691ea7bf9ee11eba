"""Measuring a command in a process of its own, and printing tables."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("LANDLENS_DATA", ROOT.parent / "shared" / "data"))

# A child's peak memory starts from its parent's, so a small process in between does the measuring.
_MEASURING_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float

    def cells(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.cpu_seconds:.2f}", f"{self.peak_mib:,.0f}"]


COST_COLUMNS = ["Seconds", "CPU seconds", "Peak MiB"]


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        cells = ([f"{c:.3f}" if isinstance(c, float) else str(c) for c in line] for line in lines)
        return f"### {self.title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in cells)


def measure_python(*arguments: object) -> Cost:
    """Return the cost of `python ARGUMENTS`, including start-up and imports."""
    command = [sys.executable, "-c", _MEASURING_SCRIPT, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    seconds, cpu_seconds, peak = map(float, process.stdout.split())
    return Cost(seconds, cpu_seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def measure_landlens(*arguments: object) -> Cost:
    return measure_python("-m", "landlens", *arguments)
