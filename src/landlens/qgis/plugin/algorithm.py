"""A Processing algorithm that is generated from the description of a command."""

from __future__ import annotations

import html
import json
from pathlib import Path
from typing import Any

from qgis import core

from .process import run_command

_OUTPUT, _REPORT = "out", "report"
_MAX_LOADED_RASTERS = 12
_LAYER_TYPES = ("raster", "vector")


class CommandAlgorithm(core.QgsProcessingAlgorithm):
    """Runs the command `name` with `executable`, and loads the layers that it writes."""

    def __init__(self, name: str, command: dict[str, Any], executable: list[str]) -> None:
        super().__init__()
        self._name, self._command, self._executable = name, command, executable

    def createInstance(self) -> CommandAlgorithm:
        return CommandAlgorithm(self._name, self._command, self._executable)

    def name(self) -> str:
        return self._name

    def displayName(self) -> str:
        return f"{self._name}: {self._command['help'].rstrip('.')}"

    def shortHelpString(self) -> str:
        entries = (
            f"<p><b>{item['name']}</b>: {html.escape(item['help'])}</p>"
            for item in self._command["parameters"]
        )
        return self._command["help"] + "".join(entries)

    def initAlgorithm(self, configuration: Any = None) -> None:
        for description in self._command["parameters"]:
            self.addParameter(_create_parameter(description))
        self.addParameter(core.QgsProcessingParameterFolderDestination(_OUTPUT, "Output directory"))
        self.addOutput(core.QgsProcessingOutputHtml(_REPORT, "Report"))

    def processAlgorithm(
        self, parameters: dict[str, Any], context: Any, feedback: Any
    ) -> dict[str, str]:
        directory = Path(self.parameterAsString(parameters, _OUTPUT, context))
        options, positionals = [f"--out={directory}"], []
        for description in self._command["parameters"]:
            name, flags = description["name"], description["flags"]
            if description["type"] == "bool":
                value = self.parameterAsBoolean(parameters, name, context)
                if parameters.get(name) is not None and value != description["default"]:
                    options.append(flags[0] if value else flags[-1])
            elif parameters.get(name) not in (None, "", core.NULL):
                texts = self._format_values(description, parameters, context)
                if flags:
                    options += [f"{flags[0]}={text}" for text in texts]
                else:
                    positionals += texts
        run_command([*self._executable, self._name, *options, "--", *positionals], feedback)
        if feedback.isCanceled():
            return {}
        self._load_layers(directory, context)
        return {_OUTPUT: str(directory), _REPORT: str(directory / "report.html")}

    def _format_values(
        self, description: dict[str, Any], parameters: dict[str, Any], context: Any
    ) -> list[str]:
        name, type_name = description["name"], description["type"]
        if type_name == "choice":
            return [self.parameterAsEnumString(parameters, name, context)]
        if type_name == "int":
            return [str(self.parameterAsInt(parameters, name, context))]
        if type_name in _LAYER_TYPES and description["is_repeatable"]:
            return [
                layer.source() for layer in self.parameterAsLayerList(parameters, name, context)
            ]
        if type_name in _LAYER_TYPES and (
            layer := self.parameterAsLayer(parameters, name, context)
        ):
            is_vector = isinstance(layer, core.QgsVectorLayer)
            return [_export_layer(layer, name, context) if is_vector else layer.source()]
        text = self.parameterAsString(parameters, name, context)
        return text.split() if description["is_repeatable"] and type_name == "str" else [text]

    def _load_layers(self, directory: Path, context: Any) -> None:
        """Load the main rasters and the polygons. Each file holds its own style."""
        summary = json.loads((directory / "summary.json").read_bytes())
        paths = [directory / name for name in summary["files"]]
        rasters = [path for path in paths if path.match(self._command["raster_pattern"])]
        vectors = [path for path in paths if path.suffix in (".gpkg", ".geojson", ".shp", ".kml")]
        for path in [*rasters[:_MAX_LOADED_RASTERS], *vectors]:
            details = core.QgsProcessingContext.LayerDetails(path.stem, context.project(), _OUTPUT)
            context.addLayerToLoadOnCompletion(str(path), details)


def _create_parameter(description: dict[str, Any]) -> Any:
    name, type_name, default = description["name"], description["type"], description["default"]
    label = name.replace("_", " ").capitalize()
    options = {"defaultValue": default, "optional": not description["is_required"]}
    if type_name == "bool":
        # A checkbox cannot be unset, so a default that depends on the input stays unchecked.
        parameter = core.QgsProcessingParameterBoolean(name, label, bool(default))
    elif type_name == "choice":
        parameter = core.QgsProcessingParameterEnum(
            name, label, description["choices"], usesStaticStrings=True, **options
        )
    elif type_name in ("int", "float"):
        number = core.QgsProcessingParameterNumber
        bounds = zip(("minValue", "maxValue"), description["bounds"])  # noqa: B905 - Python 3.9
        options.update((key, bound) for key, bound in bounds if bound is not None)
        parameter = number(
            name, label, number.Integer if type_name == "int" else number.Double, **options
        )
    elif type_name in _LAYER_TYPES and description["is_repeatable"]:
        parameter = core.QgsProcessingParameterMultipleLayers(
            name, label, core.QgsProcessing.TypeRaster, **options
        )
    elif type_name == "vector":
        parameter = core.QgsProcessingParameterVectorLayer(name, label, **options)
    elif type_name == "raster":
        # Some raster parameters, such as labels, also accept a vector layer.
        parameter = core.QgsProcessingParameterMapLayer(name, label, **options)
    elif type_name in ("file", "directory"):
        file = core.QgsProcessingParameterFile
        parameter = file(name, label, file.File if type_name == "file" else file.Folder, **options)
    else:
        parameter = core.QgsProcessingParameterString(name, label, **options)
    parameter.setHelp(description["help"])
    if not description["is_required"] and type_name not in (*_LAYER_TYPES, "file", "directory"):
        parameter.setFlags(parameter.flags() | core.QgsProcessingParameterDefinition.FlagAdvanced)
    return parameter


def _export_layer(layer: Any, name: str, context: Any) -> str:
    """Copy a vector layer, with its filter and unsaved edits, to a temporary GeoPackage."""
    path = core.QgsProcessingUtils.generateTempFilename(f"{name}.gpkg")
    options = core.QgsVectorFileWriter.SaveVectorOptions()
    # The primary key is not an attribute of the data, and a split feature may repeat it.
    options.attributes = [
        index for index, field in enumerate(layer.fields().names()) if field != "fid"
    ]
    options.skipAttributeCreation = not options.attributes
    status, message, *_ = core.QgsVectorFileWriter.writeAsVectorFormatV3(
        layer, path, context.transformContext(), options
    )
    if status != core.QgsVectorFileWriter.NoError:
        raise core.QgsProcessingException(f"The layer {layer.name()} cannot be exported: {message}")
    return path
