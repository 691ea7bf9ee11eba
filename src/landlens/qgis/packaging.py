"""Generation of the QGIS plugin archive from the parameter classes."""

from __future__ import annotations

import json
import sys
import zipfile
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from landlens._version import __version__
from landlens.errors import OutputError
from landlens.parameters import ParameterDeclaration

_PLUGIN_NAME = "landlens_processing"
_METADATA = f"""[general]
name=landlens
description=Change detection, building measurement, fusion and land cover
about=Runs the landlens command, in its own Python environment, from the Processing toolbox.
version={__version__}
qgisMinimumVersion=3.22
author=The landlens authors
hasProcessingProvider=yes
"""


def describe_parameter(
    name: str, declaration: ParameterDeclaration, flags: list[str]
) -> dict[str, Any]:
    """Describe a parameter in JSON types. `flags` are its flag and any negative flag."""
    value_type, interval = declaration.value_type, declaration.interval
    choices = list(get_args(value_type)) if get_origin(value_type) is Literal else []
    type_name = "choice" if choices else getattr(value_type, "__name__", value_type)
    if "DIR" in (declaration.metavar or "") or declaration.metavar == "PATH":
        type_name = "directory"
    return {
        "name": name,
        "type": type_name,
        "help": declaration.help,
        "flags": [] if declaration.positional else flags,
        "choices": choices,
        "default": None if declaration.is_required else declaration.default,
        "is_required": declaration.is_required,
        "is_repeatable": declaration.repeatable,
        "bounds": [bound if abs(bound) < 2**31 else None for bound in interval[:2]]
        if interval
        else [None, None],
    }


def write_plugin_archive(path: Path, commands: Mapping[str, Any], overwrite: bool) -> None:
    """Write a plugin that runs `commands` with the current Python interpreter."""
    configuration = {"executable": [sys.executable, "-m", "landlens"], "commands": commands}
    try:
        with zipfile.ZipFile(path, "w" if overwrite else "x", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{_PLUGIN_NAME}/metadata.txt", _METADATA)
            archive.writestr(f"{_PLUGIN_NAME}/commands.json", json.dumps(configuration, indent=1))
            for file in files("landlens.qgis").joinpath("plugin").iterdir():
                if file.name.endswith(".py"):
                    archive.writestr(f"{_PLUGIN_NAME}/{file.name}", file.read_bytes())
    except FileExistsError as error:
        raise OutputError(f"{path} exists. Pass `overwrite=True` to replace it.") from error
    except OSError as error:
        raise OutputError(f"{path} cannot be written ({error.strerror}).") from error
