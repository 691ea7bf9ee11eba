"""Execution of a landlens command, with progress and cancellation."""

from __future__ import annotations

import os
import re
import subprocess
from typing import Any

from qgis.core import QgsProcessingException
from qgis.PyQt.QtCore import Qt

# QGIS sets these for its own Python, GDAL and PROJ, which differ from those of landlens.
_QGIS_VARIABLES = (
    "PYTHONHOME",
    "PYTHONPATH",
    "PROJ_LIB",
    "PROJ_DATA",
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
)
_PROGRESS_PATTERN = re.compile(r"progress (\d+)/(\d+) (.*)")


def run_command(arguments: list[str], feedback: Any) -> None:
    """Run `arguments` until it ends or `feedback` is cancelled. A cancelled run can be resumed."""
    environment = {name: value for name, value in os.environ.items() if name not in _QGIS_VARIABLES}
    environment.update(LANDLENS_PROGRESS="lines", PYTHONIOENCODING="utf-8")
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=environment,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise QgsProcessingException(
            f"{arguments[0]} cannot be started. Run `landlens qgis-plugin` and install it again."
        ) from error
    # This thread blocks on the pipe, so the signal must not be queued for it.
    connection = feedback.canceled.connect(
        lambda: process.kill(), Qt.ConnectionType.DirectConnection
    )
    last_message = stage = ""
    with process:
        if feedback.isCanceled():
            process.kill()
        for line in process.stdout or ():
            if not (match := _PROGRESS_PATTERN.match(line)):
                feedback.pushConsoleInfo(last_message := line.rstrip())
                continue
            if match[3] != stage:
                feedback.setProgressText(stage := match[3])
            feedback.setProgress(100 * int(match[1]) / int(match[2]))
    feedback.canceled.disconnect(connection)
    if process.returncode and not feedback.isCanceled():
        raise QgsProcessingException(last_message)
