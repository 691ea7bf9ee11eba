"""The commands that are not jobs: `demo`, `evaluate`, `info`, `models` and `qgis-plugin`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from typer import echo

import landlens
from landlens.cli.command_factory import CommandBuilder, create_command, get_flags
from landlens.cli.console_output import print_json, print_properties, print_result, print_section
from landlens.cli.job_commands import JOBS, PipelineCommand
from landlens.errors import format_list, format_message
from landlens.parameters import (
    ExecutionOptions,
    ImageParameters,
    Parameters,
    declare_area,
    declare_bands,
    declare_class_field,
    declare_crs,
    declare_encoding,
    declare_overwrite,
    declare_parameter,
    declare_pixel_size,
    declare_quiet,
    declare_scheduler,
    declare_workers,
)

_declare_json = partial(declare_parameter, bool, "Print JSON.", default=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class _DemoParameters(Parameters):
    out: str = declare_parameter(
        str, "Output directory.", default="landlens-demo", metavar="DIR", flags=("--out", "-o")
    )
    overwrite: bool = declare_overwrite()
    quiet: bool = declare_quiet()


def _run_demo(*, out: str, overwrite: bool, quiet: bool) -> None:
    for job_name, result in landlens.run_demo(out, overwrite=overwrite, quiet=quiet).items():
        if not quiet:
            echo(f"\nlandlens {job_name}, on a simulated scene")
        print_result(result, quiet)


@dataclass(frozen=True, kw_only=True, eq=False)
class _EvaluateParameters(Parameters):
    prediction: str = declare_parameter("raster", "The map or image to evaluate.", positional=True)
    truth: str = declare_parameter(
        "file", "Ground truth, as a raster or polygons in any CRS.", positional=True
    )
    positive: int | None = declare_parameter(
        int,
        "Ground-truth value of the positive class.",
        default=None,
        metavar="VALUE",
        default_text="1 or 255",
    )
    unlabelled: int | None = declare_parameter(
        int, "Ground-truth value to exclude.", default=None, metavar="VALUE"
    )
    class_field: str | None = declare_class_field()
    encoding: str | None = declare_encoding()
    json: bool = _declare_json()
    workers: int | None = declare_workers()
    scheduler: str | None = declare_scheduler()


def _run_evaluate(*, json: bool, **arguments: Any) -> None:
    from landlens.io.json_encoder import convert_to_json_types
    from landlens.report.metrics import build_metrics_section

    metrics = landlens.evaluate(**arguments)
    if json:
        print_json(convert_to_json_types(metrics.as_dict()))
    else:
        print_section(build_metrics_section(metrics))


@dataclass(frozen=True, kw_only=True, eq=False)
class _InfoParameters(ImageParameters):
    files: Sequence[str] = declare_parameter(
        "raster", "Images to describe.", positional=True, repeatable=True, metavar="FILE..."
    )
    bands: str | None = declare_bands()
    crs: str | None = declare_crs()
    pixel_size: float | None = declare_pixel_size()
    area: str | None = declare_area(help="Select the STAC items that intersect this area.")
    json: bool = _declare_json()


def _run_info(*, files: Sequence[str], json: bool, **arguments: Any) -> None:
    descriptions = [landlens.info(file, **arguments) for file in files]
    if json:
        print_json(descriptions)
        return
    for metadata in descriptions:
        echo(metadata["path"])
        print_properties(_format_metadata(metadata), indent="  ")


def _format_metadata(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Format the result of `landlens.info`, omitting the entries that do not apply."""
    band_names, valid_count = metadata["band_names"], metadata["valid_pixels"]
    palette_text = ", with a colour table" if metadata.get("palette") else ""
    lines = {
        "Format": f"{metadata.get('format', 'array')}, {metadata['dtype']}{palette_text}",
        "Size": f"{metadata['width']:,} x {metadata['height']:,} pixels",
        "Bands": f"{len(band_names)}: {format_list(band_names)}",
    }
    if product := metadata.get("product"):
        lines["Product"] = product
    if empty_bands := metadata.get("empty_bands"):
        lines["Empty bands"] = format_list([str(number) for number in empty_bands])
    if len(band_names) >= 3:
        lines["RGB bands"] = ", ".join(map(str, metadata["rgb_bands"]))
    if wavelengths := list(filter(None, metadata["wavelengths_nm"] or ())):
        lines["Wavelengths"] = f"{min(wavelengths):g} to {max(wavelengths):g} nm"
    if metadata["scales"] or metadata["offsets"]:
        scale, offset = (metadata["scales"] or [1])[0], (metadata["offsets"] or [0])[0]
        lines["Values"] = f"stored x {scale:g} {'-' if offset < 0 else '+'} {abs(offset):g}"
    lines["Georeferencing"] = metadata.get("positioned_by") or "none"
    lines["CRS"] = metadata["crs"] or "none"
    if centre := metadata["centre_lonlat"]:
        lines["Centre"] = f"longitude {centre[0]:.5f}, latitude {centre[1]:.5f}"
    if pixel_size := metadata["pixel_size_m"]:
        lines["Pixel size"] = f"{pixel_size[0]:.4g} x {pixel_size[1]:.4g} m"
    else:
        lines["Pixel size"] = "unknown, so areas will be in pixels (see --pixel-size and --crs)"
    lines["Nodata"] = ", ".join(metadata.get("missing_data", ())) or "none marked"
    valid_fraction = valid_count / (metadata["width"] * metadata["height"])
    lines["Valid pixels"] = f"{valid_count:,} ({100 * valid_fraction:.1f} %)"
    if metadata["clear_pixels"] < valid_count:
        lines["Cloud-free pixels"] = f"{metadata['clear_pixels']:,}"
    if notes := metadata.get("notes"):
        lines["Notes"] = format_message(" ".join(notes))
    return lines


@dataclass(frozen=True, kw_only=True, eq=False)
class _ModelsParameters(Parameters):
    model: str | None = declare_parameter(
        "file",
        "The model whose card to show.",
        default=None,
        positional=True,
        metavar="[NAME|FILE]",
    )
    json: bool = _declare_json()


def _run_models(*, model: str | None, json: bool) -> None:
    from landlens.report.model_card import format_card_fields

    if json:
        print_json(landlens.list_models() if model is None else landlens.model_card(model))
    elif model is None:
        print_properties({card["name"]: card["description"] for card in landlens.list_models()})
        echo("\nEach has its own terms of use: see `landlens models NAME`.")
    else:
        card = landlens.model_card(model)
        echo(f"{card['name']} ({card['bytes'] / 1e6:.1f} MB)")
        print_properties(format_card_fields(card), indent="  ")


@dataclass(frozen=True, kw_only=True, eq=False)
class _QgisPluginParameters(Parameters):
    out: str = declare_parameter(
        str, "Output archive.", default="landlens-qgis.zip", metavar="FILE", flags=("--out", "-o")
    )
    overwrite: bool = declare_overwrite()


def _run_qgis_plugin(*, out: str, overwrite: bool) -> None:
    from landlens.qgis.packaging import write_plugin_archive

    commands = {name: _describe_command(command) for name, command in JOBS.items()}
    write_plugin_archive(Path(out), commands, overwrite)
    echo(f"Install {out} in QGIS: Plugins > Manage and Install Plugins > Install from ZIP.")


def _describe_command(command: PipelineCommand) -> dict[str, Any]:
    from landlens.qgis.packaging import describe_parameter

    declarations = command.load_parameter_class().get_declarations()
    for name in ("workers", "overwrite"):
        if name in command.execution_options:
            declarations[name] = ExecutionOptions.get_declarations()[name]
    result_class = getattr(
        landlens, getattr(landlens, command.function_name).__annotations__["return"]
    )
    return {
        "help": command.help_text,
        "raster_pattern": result_class.default_raster or "*.tif",
        "parameters": [
            describe_parameter(name, declaration, get_flags(name, declaration)[0].split("/"))
            for name, declaration in declarations.items()
            if declaration.command_line
        ],
    }


def _create_builder(
    parameter_class: type[Parameters], handler: Callable[..., None], help_text: str
) -> CommandBuilder:
    declarations = parameter_class.get_declarations()
    return CommandBuilder(
        help_text, lambda name: create_command(name, help_text, declarations, handler)
    )


UTILITY_COMMANDS = {
    "demo": _create_builder(
        _DemoParameters, _run_demo, "Run each job on a simulated scene with known ground truth."
    ),
    "evaluate": _create_builder(
        _EvaluateParameters, _run_evaluate, "Evaluate a map or an image against ground truth."
    ),
    "info": _create_builder(_InfoParameters, _run_info, "Show how image files are interpreted."),
    "models": _create_builder(
        _ModelsParameters, _run_models, "List the bundled models, or show a model's card."
    ),
    "qgis-plugin": _create_builder(
        _QgisPluginParameters, _run_qgis_plugin, "Write a QGIS Processing plugin for these jobs."
    ),
}
