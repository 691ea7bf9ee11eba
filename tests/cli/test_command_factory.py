import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from landlens import InputError
from landlens.cli import app
from landlens.cli.command_factory import create_command
from landlens.parameters import declare_parameter
from tests.helpers import run_cli, write_raster

HELP_SCRIPT = """
import sys
from landlens.cli import app
from landlens.cli.job_commands import JOBS, TRAINING_JOBS
for command in ["", "train", "info", *JOBS, *(f"train {name}" for name in TRAINING_JOBS)]:
    app([*command.split(), "--help"], standalone_mode=False)
assert not {"numpy", "rasterio", "rich", "torch"} & set(sys.modules)
"""


def test_help_imports_no_numerical_library():
    process = subprocess.run([sys.executable, "-c", HELP_SCRIPT], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set `pixel_size`.", "Set --pixel-size."),
        ("`image` is empty", "IMAGE is empty"),
        ("`clean=False` or `clean=True`", "--no-clean or --clean"),
        ('`start_from="a"`', "--from a"),
        ("See `landlens info` and `area_m2`.", "See `landlens info` and `area_m2`."),
    ],
)
def test_create_command_rewrites_parameter_names_in_errors(message, expected):
    fields = {
        "image": declare_parameter("raster", "", positional=True),
        "pixel_size": declare_parameter(float, "", default=None),
        "clean": declare_parameter(bool, "", default=True),
        "start_from": declare_parameter(str, "", default=None, flags=("--from",)),
    }

    def raise_error(**arguments):
        raise InputError(message)

    declarations = {name: field.metadata["landlens"] for name, field in fields.items()}
    with pytest.raises(InputError) as error:
        create_command("test", "", declarations, raise_error).main(["a.tif"])
    assert str(error.value) == expected


def test_main_reports_error_as_one_line(tmp_path):
    process = run_cli("restore", "a.tif", "-o", tmp_path, "--blur-length", "99")
    assert process.returncode == 1
    assert process.stderr == "Error: --blur-length must be in [0, 40]; got 99.\n"


def test_command_names_flags_in_stored_warnings(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.arange(2000, dtype="u2").reshape(5, 20, 20))
    outcome = CliRunner().invoke(app, ["restore", str(path), "-o", str(tmp_path / "out")])
    (warning,) = json.loads((tmp_path / "out/summary.json").read_bytes())["notes"]
    assert warning.endswith("Select others with --bands.")
    assert outcome.output.count(warning) == 1
