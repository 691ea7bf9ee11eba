"""The default method on whole series: withheld dates, error intervals, screening and a flood."""

import warnings
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np

import landlens
from benchmarks.fusion_sites import SITE_DIRECTORY
from benchmarks.harness import Table

NEEDS_DATA = True

# The fine dates of salton_sea that are 98 % missing and faulty. They are inputs, but not targets.
_UNSCORED_DATES = (date(2020, 11, 1), date(2020, 11, 26))
_RATIO = 7
# The row, column and radius of a disc that covers 3 % of salton_sea, in fine pixels.
_DISCS = ((60, 35, 13.7), (110, 70, 13.7), (30, 115, 13.7))
_FLOOD_DATE, _FLOOD_LEVEL = date(2020, 10, 20), 0.04

Series = dict[date, np.ndarray]


def run(work_directory: Path) -> Iterator[Table]:
    warnings.simplefilter("ignore", landlens.LandlensWarning)
    yield from measure_withheld_dates()
    fine, coarse = read_series("salton_sea", "fine"), read_series("salton_sea", "coarse")
    yield measure_screening(fine, coarse)
    yield measure_flood(fine, coarse)


def read_series(site: str, role: str) -> Series:
    series = {}
    for path in sorted((SITE_DIRECTORY / site).glob(f"{role}_*.tif")):
        values, valid = landlens.open_source(path).read()
        series[date.fromisoformat(path.stem[-10:])] = np.where(valid, values, np.nan)
    return series


def measure_withheld_dates(sites=("salton_sea", "boreas", "cia", "kranj")) -> Iterator[Table]:
    """Remove each fine date from the inputs, so that it plays no part in the calibration."""
    date_rows, site_rows = [], []
    for site in sites:
        fine, coverages = read_series(site, "fine"), []
        usable = {day: values for day, values in fine.items() if day != _UNSCORED_DATES[1]}
        scale = 1 if site == "salton_sea" else 1e-4
        for day in (day for day in fine if day not in _UNSCORED_DATES):
            paths = [SITE_DIRECTORY / site / f"fine_{other}.tif" for other in fine if other != day]
            coarse = SITE_DIRECTORY / site / "coarse_*"
            if not (SITE_DIRECTORY / site / f"coarse_{day}.tif").exists():
                continue
            result = landlens.fuse(paths, coarse, date=day, self_check=False, workers=1, quiet=True)
            errors = result.read(f"fused_{day}.tif") - fine[day]
            is_within = np.abs(errors) <= 1.645 * result.read(f"quality_{day}.tif")[2]
            coverages.append(is_within[np.isfinite(errors)].mean())
            linear = "n/a"
            if min(usable) < day < max(usable):
                linear = (
                    f"{scale * compute_rmse(interpolate_linearly(usable, day) - fine[day]):.5f}"
                )
            rmse = f"{scale * compute_rmse(errors):.5f}"
            date_rows.append([site, day, linear, rmse, f"{coverages[-1]:.1%}"])
        site_rows.append([site, len(coverages), f"{np.mean(coverages):.1%}"])
    columns = ["Site", "Date", "Linear interpolation", "auto", "In the 90 % interval"]
    yield Table("RMSE with each fine date withheld", columns, date_rows)
    yield Table("Error intervals", ["Site", "Dates", "In the 90 % interval"], site_rows)


def interpolate_linearly(series: Series, day: date) -> np.ndarray:
    """Interpolate each pixel between its valid values on other dates."""
    days = np.array([(other - day).days for other in series if other != day])
    stack = np.stack([values for other, values in series.items() if other != day])

    def interpolate_pixel(values: np.ndarray) -> float:
        is_valid = np.isfinite(values)
        return np.interp(0, days[is_valid], values[is_valid]) if is_valid.any() else np.nan

    return np.apply_along_axis(interpolate_pixel, 0, stack)


def compute_rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(np.square(errors), axis=(1, 2))).mean())


def measure_screening(fine: Series, coarse: Series) -> Table:
    """Add cloud or shadow to one fine and one coarse image, and compare with the clean run."""
    clean, rows = fuse_series(fine, coarse), []
    for name, disc, fine_day, coarse_day, options in (
        ("Cloud", _DISCS[0], date(2020, 10, 17), date(2020, 11, 5), {"screen": False}),
        ("Cloud", _DISCS[0], date(2020, 10, 17), date(2020, 11, 5), {}),
        ("Cloud", _DISCS[1], date(2020, 10, 2), date(2020, 10, 25), {}),
        ("Cloud", _DISCS[2], date(2020, 11, 10), date(2020, 10, 1), {}),
        ("Shadow", _DISCS[0], date(2020, 10, 22), date(2020, 11, 15), {}),
    ):
        fine_cover, coarse_cover = build_disc(*disc), average_cells(build_disc(*disc))
        altered_fine, altered_coarse = dict(fine), dict(coarse)
        for series, day, cover in (
            (altered_fine, fine_day, fine_cover),
            (altered_coarse, coarse_day, coarse_cover),
        ):
            covered = 0.75 if name == "Cloud" else 0.4 * series[day]
            series[day] = series[day] + cover * (covered - series[day])
        fused = fuse_series(altered_fine, altered_coarse, **options)
        change = max(np.nanpercentile(np.abs(fused[day] - clean[day]), 99) for day in clean)
        rows.append([name, fine_day, coarse_day, "off" if options else "on", f"{change:.3f}"])
    columns = ["Added", "Fine date", "Coarse date", "Screening", "Largest 99th percentile"]
    return Table("Change from the clean run, over all dates", columns, rows)


def measure_flood(fine: Series, coarse: Series) -> Table:
    """Flood a disc in both series, and list the mean of its interior around the first day."""
    cover, is_interior, rows = build_disc(70, 45, 25), build_disc(70, 45, 18) > 0, []
    offsets = (-2, -1, 0, 1, 3, 4, 6)
    days = [_FLOOD_DATE + timedelta(offset) for offset in offsets]
    for duration_days in (0, 4, 60):
        flooded = [dict(fine), dict(coarse)]
        for series, fractions in zip(flooded, (cover, average_cells(cover)), strict=True):
            for day in series:
                if 0 <= (day - _FLOOD_DATE).days < duration_days:
                    series[day] = series[day] + fractions * (_FLOOD_LEVEL - series[day])
        fused = fuse_series(*flooded, date=days)
        rows.append([duration_days, *(float(fused[day][is_interior].mean()) for day in days)])
    columns = ["Days of flood", *(f"Day {offset}" for offset in offsets)]
    return Table(f"A flood to a reflectance of {_FLOOD_LEVEL} from day 0", columns, rows)


def build_disc(row: float, col: float, radius: float) -> np.ndarray:
    rows, cols = np.indices((140, 140))
    return (np.hypot(rows - row, cols - col) < radius).astype(np.float32)


def average_cells(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, _RATIO, values.shape[1] // _RATIO, _RATIO).mean(axis=(1, 3))


def fuse_series(fine: Series, coarse: Series, **options) -> Series:
    result = landlens.fuse(fine, coarse, self_check=False, workers=1, quiet=True, **options)
    return {date.fromisoformat(day): result.read(f"fused_{day}.tif") for day in result.dates}
