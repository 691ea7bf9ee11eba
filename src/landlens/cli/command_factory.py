"""Generation of Typer commands from parameter declarations."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, NamedTuple, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from landlens.errors import (
    MESSAGE_FORMATTER,
    PARAMETER_REFERENCE,
    InputError,
    LandlensError,
    LandlensWarning,
)
from landlens.parameters import ParameterDeclaration


class CommandBuilder(NamedTuple):
    """The description of a command or group, and a function that creates it from its name."""

    help_text: str
    build: Callable[[str], Any]


class _LazyCommands(Mapping[str, Any]):
    """Commands by name. Each is built on access, so a run imports only its own parameters."""

    def __init__(self, builders: Mapping[str, CommandBuilder]) -> None:
        self._builders = builders

    def __getitem__(self, name: str) -> Any:
        return self._builders[name].build(name)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._builders))

    def __len__(self) -> int:
        return len(self._builders)


def create_group_class(builders: Mapping[str, CommandBuilder]) -> type[TyperGroup]:
    """Create a group class whose subcommands are built when they are first needed."""

    class LazyGroup(TyperGroup):
        def __init__(self, **attributes: Any) -> None:
            super().__init__(**{**attributes, "commands": _LazyCommands(builders)})

        def format_commands(self, ctx: Any, formatter: Any) -> None:
            # The base class would build every command to read its description.
            with formatter.section("Commands"):
                formatter.write_dl([(name, builders[name].help_text) for name in self.commands])

    return LazyGroup


class _FlagNamingCommand(TyperCommand):
    """A command whose errors and warnings name flags instead of Python parameters."""

    def invoke(self, ctx: Any) -> Any:
        token = MESSAGE_FORMATTER.set(self._format_message)
        # The commands print the warnings after the result.
        warnings.simplefilter("ignore", LandlensWarning)
        try:
            return super().invoke(ctx)
        except LandlensError as error:
            error.args = (self._format_message(str(error)),)
            raise
        finally:
            MESSAGE_FORMATTER.reset(token)

    def _format_message(self, message: str) -> str:
        return PARAMETER_REFERENCE.sub(self._format_reference, message)

    def _format_reference(self, reference: re.Match[str]) -> str:
        name, value = reference["name"], reference["value"]
        parameter = next((item for item in self.params if item.name == name), None)
        if parameter is None:
            return reference[0]
        if parameter.param_type_name == "argument":
            return name.upper()
        if value == "False" and parameter.secondary_opts:
            return parameter.secondary_opts[0]
        flag = parameter.opts[0]
        return flag if value in (None, "True") else flag + " " + value.strip("\"'")


def create_command(
    name: str,
    help_text: str,
    declarations: Mapping[str, ParameterDeclaration],
    handler: Callable[..., None],
) -> Any:
    """Create a command that parses `declarations` into keyword arguments for `handler`."""
    declarations = {key: item for key, item in declarations.items() if item.command_line}
    pattern_options = [
        key
        for key, item in declarations.items()
        if item.repeatable and item.value_type == "raster" and not item.positional
    ]

    def run_command(context: typer.Context, **arguments: Any) -> None:
        # The shell expands an unquoted pattern into extra arguments.
        if context.args:
            raise InputError(
                f"{context.args[0]} follows no option. Quote a pattern or a path with spaces, as "
                f'in `{pattern_options[0]}` "landsat/*.tif", or repeat the option for each value.'
            )
        for key, declaration in declarations.items():
            if declaration.parser and arguments[key] is not None:
                arguments[key] = declaration.parser(arguments[key])
        handler(**arguments)

    parameters = [
        Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *(_create_parameter(key, declaration) for key, declaration in declarations.items()),
    ]
    # Typer reads a command's parameters from its signature and annotations.
    run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {item.name: item.annotation for item in parameters}
    application = typer.Typer(add_completion=False, rich_markup_mode=None)
    application.command(
        name,
        cls=_FlagNamingCommand,
        help=help_text,
        context_settings={"allow_extra_args": bool(pattern_options)},
    )(run_command)
    return typer.main.get_command(application)


def _create_parameter(name: str, declaration: ParameterDeclaration) -> Parameter:
    value_type = declaration.value_type
    is_choice = get_origin(value_type) is Literal
    annotation: Any = value_type if is_choice or value_type in (bool, int, float) else str
    if declaration.repeatable:
        annotation = list[annotation]
    if declaration.default is None:
        annotation = annotation | None

    help_text = declaration.help
    if declaration.default_text:
        help_text = f"{help_text}  [default: {declaration.default_text}]".lstrip()
    settings: dict[str, Any] = {
        "help": help_text,
        "metavar": declaration.metavar,
        "case_sensitive": not is_choice,
    }
    if declaration.positional:
        information = typer.Argument(**settings)
    else:
        information = typer.Option(*get_flags(name, declaration), **settings)
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if declaration.is_required else declaration.default,
        annotation=Annotated[annotation, information],
    )


def get_flags(name: str, declaration: ParameterDeclaration) -> tuple[str, ...]:
    """Return the option names. A Boolean's two forms are one string, joined by a slash."""
    if declaration.flags:
        return declaration.flags
    flag = name.replace("_", "-")
    if declaration.value_type is bool and declaration.default is not False:
        return (f"--{flag}/--no-{flag}",)
    return (f"--{flag}",)
