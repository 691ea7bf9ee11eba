"""The command line.

- `command_factory`: builds a command from a parameter class.
- `job_commands`: the tables of job and training commands.
- `utility_commands`: `demo`, `evaluate`, `info` and `models`.
- `console_output`: results as terminal text.

No module imports NumPy or GDAL until a command runs, so that `--help` stays fast.
"""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from landlens._version import __version__
from landlens.cli.command_factory import create_group_class
from landlens.cli.job_commands import JOB_COMMANDS
from landlens.cli.utility_commands import UTILITY_COMMANDS
from landlens.errors import LandlensError

app = typer.Typer(
    cls=create_group_class({**JOB_COMMANDS, **UTILITY_COMMANDS}),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"landlens {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Imagery in; a georeferenced map, polygons with true areas and a report out."""


def main() -> None:
    """Run the command in `sys.argv`. A `LandlensError` is printed as one line, with status 1."""
    # The block engine uses every core, so these libraries' thread pools would only compete.
    for name in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the console cannot encode must not fail a completed run.
        sys.stdout.reconfigure(errors="replace")
    # Imports allocate many long-lived objects, which frequent collections would scan needlessly.
    gc.set_threshold(200_000)
    try:
        # On Windows, Typer would expand quoted patterns, which name the band files of one image.
        app(prog_name="landlens", windows_expand_args=False)
    except LandlensError as error:
        sys.exit(f"Error: {' '.join(str(error).splitlines())}")
    except MemoryError:
        sys.exit(
            "Error: Out of memory. Run the command again with fewer --workers or a smaller "
            "--block-size."
        )
    finally:
        gc.freeze()
