"""The command, its outputs, resumption, and the real sites."""

import csv
import json
import pickle

import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

import landlens
from landlens import InputError
from landlens.cli import app
from landlens.engine.executors import ThreadExecutor
from landlens.workflow.job_context import JobContext
from tests.fusion.samples import (
    EARLY,
    FINE_TRANSFORM,
    LATE,
    MIDDLE,
    compute_rmse,
    fuse_date,
    render_fine,
    render_series,
    write_series,
)
from tests.helpers import run_cli, write_vector


def test_fuse_command_reports_plan_and_self_check(tmp_path):
    fine, coarse = write_series(tmp_path, (EARLY, MIDDLE, LATE), ["2024-07-01"])
    output_directory = tmp_path / "out"
    process = run_cli("fuse", "--fine", fine, "--coarse", f"{coarse}/*.tif", "-o", output_directory)
    assert f"2024-07-01  {MIDDLE} and {LATE}" in process.stdout, process.stderr
    summary = json.loads((output_directory / "summary.json").read_text())
    assert sorted(file.name for file in output_directory.iterdir()) == summary["files"]
    assert len(summary["dates"]) == 4
    assert 'id="step"' in (output_directory / "report.html").read_text()

    scores = summary["self_check"]["scores"]
    assert len(scores) == 5
    for name, prediction in (
        ("auto", fuse_date(*render_series((EARLY, LATE)))),
        ("Copy the reference", render_fine(EARLY)),
        ("Linear interpolation", (35 * render_fine(EARLY) + 26 * render_fine(LATE)) / 61),
    ):
        band_rmse = np.sqrt(np.square(prediction - render_fine(MIDDLE)).mean(axis=(1, 2)))
        assert scores[name]["rmse"] == pytest.approx(band_rmse.mean(), rel=1e-4)


@pytest.mark.parametrize("command", ["fuse", "train fusion"])
def test_command_reports_unquoted_pattern(command):
    outcome = CliRunner().invoke(app, f"{command} --fine a.tif b.tif --coarse c -o out")
    assert "b.tif" in str(outcome.exception)
    assert "pattern" in str(outcome.exception)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"date": "2024-01-01"}, "No date can be predicted"),
        ({"method": "estarfm"}, "requires two fine dates"),
        ({"method": "unknown"}, "`method` must be one of"),
        ({"window": 100_000}, "`window` must be in"),
        ({"ratio": float("nan")}, "`ratio` must be in"),
        ({"references": 3}, "`references` must be in"),
        ({"coarse_bands": "1,2"}, "corresponding bands"),
        ({"model": "a.onnx", "window": 9}, "`window` does not apply"),
        ({"fine": "missing"}, "does not exist"),
        ({"fine": "coarse", "coarse": "fine"}, "swapped"),
        ({"fine": ".", "coarse": "."}, "both `fine` and `coarse`"),
        ({"coarse": f"2025-01-01=coarse/{MIDDLE}.tif"}, "no clear coarse image within"),
        ({"fine": np.ones((9, 9))}, "`fine` has no date"),
        ({"coarse": 7}, "`coarse` has no date; got int"),
    ],
)
def test_fuse_rejects_invalid_input_without_output(tmp_path, monkeypatch, arguments, message):
    write_series(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        landlens.fuse(**{"fine": "fine", "coarse": "coarse", "out": "out", **arguments})
    assert not (tmp_path / "out").exists()


def test_fuse_report_displays_longest_wavelength_as_red():
    report = landlens.fuse(*render_series(), date=EARLY).report.read_text()
    assert "showing band 3, band 2, band 1 as red, green and blue" in report


def test_fuse_averages_overlapping_and_subpixel_zones(tmp_path):
    fine, coarse = write_series(tmp_path)
    boxes = [
        shapely.box(*FINE_TRANSFORM @ bounds[:2], *FINE_TRANSFORM @ bounds[2:])
        for bounds in [
            (10, 10, 40, 30),
            (20, 20, 60, 50),
            (25.1, 25.1, 25.3, 25.3),
            (200, 0, 210, 10),
        ]
    ]
    zones = write_vector(tmp_path / "fields.gpkg", boxes, name=["=a", "b", "subpixel", "outside"])
    result = landlens.fuse(fine, coarse, zones=zones)
    with result.files["zones.csv"].open(encoding="utf-8-sig") as stream:
        rows = [row for row in csv.DictReader(stream) if row["date"] == MIDDLE]
    red, nir, _ = result.read(f"fused_{MIDDLE}.tif")
    ndvi = (nir - red) / (nir + red)
    zone_slices = np.s_[10:30, 10:40], np.s_[20:50, 20:60], np.s_[25, 25]
    for row, slices in zip(rows[:3], zone_slices, strict=True):
        assert float(row["mean_nir"]) == pytest.approx(nir[slices].mean(), rel=1e-4)
        assert float(row["ndvi"]) == pytest.approx(ndvi[slices].mean(), rel=1e-4)
    assert [row["name"] for row in rows] == ["'=a", "b", "subpixel", "outside"]
    assert (rows[3]["mean_nir"], rows[3]["valid_share"]) == ("", "0.0")


def test_fuse_resumes_after_last_completed_date(tmp_path, monkeypatch):
    fine, coarse = write_series(tmp_path, days=(MIDDLE, LATE))
    written_days, original_write = [], JobContext.write_block_store

    def interrupt_third_write(context, name, *arguments):
        written_days.extend([name[6:16]] if name.startswith("fused") else [])
        if len(written_days) == 3:
            raise KeyboardInterrupt
        original_write(context, name, *arguments)

    monkeypatch.setattr(JobContext, "write_block_store", interrupt_third_write)
    with pytest.raises(KeyboardInterrupt):
        landlens.fuse(fine, coarse, tmp_path / "out")
    assert not list((tmp_path / "out").glob("*.tif"))
    result = landlens.fuse(fine, coarse, tmp_path / "out")
    assert written_days == [EARLY, MIDDLE, LATE, LATE]
    for day in (MIDDLE, LATE):
        np.testing.assert_array_equal(result.read(f"fused_{day}.tif"), fuse_date(fine, coarse, day))


@pytest.mark.parametrize("method", ["auto", "estarfm", "fsdaf"])
def test_fuse_stages_are_picklable(tmp_path, monkeypatch, method):
    fine, coarse = write_series(tmp_path, (EARLY, MIDDLE, LATE), ["2024-07-01"])
    options = {"day": "2024-07-01", "method": method, "window": 7}
    expected = fuse_date(fine, coarse, **options)

    def map_pickled(executor, function, items):
        return map(pickle.loads(pickle.dumps(function)), items)

    monkeypatch.setattr(ThreadExecutor, "map", map_pickled)
    np.testing.assert_array_equal(fuse_date(fine, coarse, **options), expected)


@pytest.mark.parametrize(
    ("site", "reference", "target", "max_rmse_by_method"),
    [
        ("cia", "2001-11-25", "2002-01-12", {"auto": 378, "starfm": 432}),
        ("boreas", "2001-05-24", "2001-07-11", {"auto": 104, "starfm": 126, "fsdaf": 119}),
        (
            "salton_sea",
            "2020-10-17",
            "2020-11-10",
            {"auto": 0.0565, "starfm": 0.0693, "fsdaf": 0.0661},
        ),
    ],
)
def test_fuse_meets_rmse_on_real_sites(data, site, reference, target, max_rmse_by_method):
    directory = data / "fusion" / site
    fine, ground_truth = (directory / f"fine_{day}.tif" for day in (reference, target))
    for method, max_rmse in max_rmse_by_method.items():
        result = landlens.fuse(fine, directory / "coarse_*", date=target, method=method)
        metrics = landlens.evaluate(result.files[f"fused_{target}.tif"], ground_truth)
        assert metrics.rmse <= max_rmse
        assert metrics.as_dict()["unscored_pixels"] == 0


def test_fuse_converts_units_on_kranj(data):
    directory, day = data / "fusion" / "kranj", "2020-03-17"
    fine = [directory / f"fine_2020-{month_day}.tif" for month_day in ("03-08", "04-02")]
    actual = fuse_date(fine, directory / "coarse_*", day)
    expected, valid = landlens.open_source(directory / f"fine_{day}.tif").read()
    assert np.isfinite(actual).all()
    assert compute_rmse(actual[:, valid], expected[:, valid]) < 200
