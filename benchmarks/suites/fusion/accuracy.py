"""Accuracy of the methods that need no training, on held-out dates."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.fusion_sites import (
    SIMULATED_DATES,
    SINGLE_REFERENCE_METHODS,
    SITE_DIRECTORY,
    FusionCase,
    build_case,
    write_simulated_series,
)
from benchmarks.harness import Table

NEEDS_DATA = True

_PEER_CASES = [
    FusionCase(SITE_DIRECTORY / "cia", ["2001-11-25"], "2002-01-12"),
    build_case("boreas", 2001, "05-24", "07-11"),
    build_case("salton_sea", 2020, "10-17", "11-10"),
]
# None of these was used to tune the constants of `auto`.
_TEST_CASES = [
    FusionCase(SITE_DIRECTORY / "cia", ["2002-01-12"], "2001-11-25"),
    build_case("boreas", 2001, "07-11", "05-24"),
    build_case("boreas", 2001, "07-11", "08-12"),
    build_case("boreas", 2001, "05-24", "08-12"),
    build_case("salton_sea", 2020, "10-09", "10-12"),
    build_case("salton_sea", 2020, "10-09", "10-25"),
    build_case("salton_sea", 2020, "10-27", "10-09"),
    build_case("salton_sea", 2020, "10-12", "11-11"),
    build_case("salton_sea", 2020, "11-11", "11-21"),
    build_case("kranj", 2020, "03-08", "03-17"),
    build_case("kranj", 2020, "04-02", "03-17"),
]
_TWO_SIDED_CASES = [
    build_case("boreas", 2001, "05-24 08-12", "07-11"),
    build_case("salton_sea", 2020, "10-09 10-27", "10-17"),
    build_case("kranj", 2020, "03-08 04-02", "03-17"),
]


def run(work_directory: Path) -> Iterator[Table]:
    directory, days = write_simulated_series(work_directory), [str(day) for day in SIMULATED_DATES]
    yield _build_table(
        "RMSE from one reference, on the peers' dates", _PEER_CASES, SINGLE_REFERENCE_METHODS
    )
    test_cases = [
        *_TEST_CASES,
        FusionCase(directory, [days[3]], days[5]),
        FusionCase(directory, [days[9]], days[8]),
    ]
    yield _build_table(
        "RMSE from one reference, on dates that auto was not tuned on",
        test_cases,
        SINGLE_REFERENCE_METHODS,
    )
    two_sided_cases = [*_TWO_SIDED_CASES, FusionCase(directory, [days[3], days[7]], days[5])]
    yield _build_table(
        "RMSE from a reference on each side",
        two_sided_cases,
        {"ESTARFM": "estarfm", **SINGLE_REFERENCE_METHODS},
    )


def _build_table(title: str, cases: Sequence[FusionCase], methods: dict[str, str]) -> Table:
    rows = []
    for case in cases:
        results = case.evaluate_baselines()
        results |= {name: case.evaluate_fusion(method=method) for name, method in methods.items()}
        errors = [metrics.rmse * case.reflectance_scale for metrics in results.values()]
        rows.append([case.label, *(f"{error:.4f}" for error in errors)])
    return Table(title, ["Site and dates", *results], rows)
