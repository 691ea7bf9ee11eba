"""The job and training commands, each generated from its parameter class."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import landlens
from landlens.cli.command_factory import CommandBuilder, create_command, create_group_class
from landlens.cli.console_output import print_result, print_schedule, print_trained_model
from landlens.parameters import ExecutionOptions, Parameters, declare_parameter


@dataclass(frozen=True, kw_only=True, eq=False)
class _OutputDirectoryOption(Parameters):
    out: str = declare_parameter(str, "Output directory.", metavar="DIR", flags=("--out", "-o"))


@dataclass(frozen=True, kw_only=True, eq=False)
class _OutputModelOption(Parameters):
    out: str = declare_parameter(
        str,
        "Output model file. The report is written beside it.",
        metavar="MODEL.onnx",
        flags=("--out", "-o"),
    )


@dataclass(frozen=True)
class PipelineCommand:
    """A command that calls an exported function with the fields of a parameter class.

    Attributes
    ----------
    function_name : str
        The name in the `landlens` namespace.
    parameter_class : str
        The class as "module:name", relative to `landlens`.
    help_text : str
        One-line description.
    execution_options : tuple of str
        The fields of `ExecutionOptions` that the command offers.
    """

    function_name: str
    parameter_class: str
    help_text: str
    execution_options: tuple[str, ...] = tuple(ExecutionOptions.get_declarations())

    def load_parameter_class(self) -> type[Parameters]:
        """Import the parameter class."""
        return resolve_name(f"landlens.{self.parameter_class}")

    def build_job_command(self, name: str) -> Any:
        """Create a command that writes an output directory."""
        execution_options = ExecutionOptions.get_declarations()
        declarations = {
            **_OutputDirectoryOption.get_declarations(),
            **self.load_parameter_class().get_declarations(),
            **{key: execution_options[key] for key in self.execution_options},
        }

        def run_job(**arguments: Any) -> None:
            if "on_plan" in declarations and not arguments["quiet"]:
                arguments["on_plan"] = print_schedule
            print_result(getattr(landlens, self.function_name)(**arguments), arguments["quiet"])

        return create_command(name, self.help_text, declarations, run_job)

    def build_training_command(self, name: str) -> Any:
        """Create a command that writes a model file."""
        declarations = {
            **_OutputModelOption.get_declarations(),
            **self.load_parameter_class().get_declarations(),
        }

        def run_training(**arguments: Any) -> None:
            trained_model = getattr(landlens, self.function_name)(**arguments)
            if not arguments["quiet"]:
                print_trained_model(trained_model)

        return create_command(name, self.help_text, declarations, run_training)


JOBS = {
    "change": PipelineCommand(
        "detect_change", "change.parameters:ChangeParameters", "Map the change between two images."
    ),
    "classify": PipelineCommand(
        "classify",
        "landcover.parameters:LandCoverParameters",
        "Map land cover from spectra, height and labels.",
    ),
    "estimate": PipelineCommand(
        "estimate_areas",
        "area_estimation.parameters:EstimationParameters",
        "Estimate areas with confidence intervals from a labelled sample.",
    ),
    "fuse": PipelineCommand(
        "fuse",
        "fusion.parameters:FusionParameters",
        "Predict a fine image for every date of a coarse series.",
    ),
    "measure": PipelineCommand(
        "measure_buildings",
        "buildings.parameters:BuildingParameters",
        "Extract building footprints and measure their areas.",
    ),
    "mosaic": PipelineCommand(
        "make_mosaic",
        "orthomosaic.parameters:MosaicParameters",
        "Build a georeferenced orthomosaic from drone photos or a video.",
    ),
    "plan": PipelineCommand(
        "plan_flight",
        "flight_planning.parameters:FlightPlanParameters",
        "Plan a drone survey and write its mission files.",
        execution_options=("overwrite", "quiet"),
    ),
    "restore": PipelineCommand(
        "restore",
        "restoration.parameters:RestorationParameters",
        "Remove haze or motion blur, and equalise colour.",
    ),
    "sample": PipelineCommand(
        "draw_samples",
        "area_estimation.parameters:SamplingParameters",
        "Draw a random sample of a map, to be labelled for estimate.",
    ),
}

_TRAINING_HELP = "Train a model on your own labels."
TRAINING_JOBS = {
    "buildings": PipelineCommand(
        "train_buildings",
        "buildings.training.parameters:BuildingTrainingParameters",
        "Train or fine-tune a building segmentation model.",
    ),
    "change": PipelineCommand(
        "train_change",
        "change.training.parameters:ChangeTrainingParameters",
        "Train a change detection model on labelled image pairs.",
    ),
    "fusion": PipelineCommand(
        "train_fusion",
        "fusion.training.parameters:FusionTrainingParameters",
        "Train GAN-STFM or EDCSTFN on a site's fine and coarse series.",
    ),
}


def _build_training_group(name: str) -> Any:
    builders = {
        key: CommandBuilder(command.help_text, command.build_training_command)
        for key, command in TRAINING_JOBS.items()
    }
    return create_group_class(builders)(
        name=name,
        help=_TRAINING_HELP,
        no_args_is_help=True,
        rich_markup_mode=None,
    )


JOB_COMMANDS = {
    **{
        name: CommandBuilder(command.help_text, command.build_job_command)
        for name, command in JOBS.items()
    },
    "train": CommandBuilder(_TRAINING_HELP, _build_training_group),
}
