"""Consistency of the exported functions with their parameter classes and documentation."""

import inspect
import re
from pathlib import Path

import pytest

import landlens
from landlens.cli.job_commands import JOBS, TRAINING_JOBS
from landlens.training.parameters import TrainOptions

COMMANDS = [*JOBS.values(), *TRAINING_JOBS.values()]
FUNCTION_NAMES = [name for name in landlens.__all__ if name.islower()]


def get_keyword_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.function_name)
def test_signature_matches_parameter_class(command):
    function = getattr(landlens, command.function_name)
    actual = {item.name: item.default for item in get_keyword_parameters(function)}
    expected = {
        name: inspect.Parameter.empty if declaration.is_required else declaration.default
        for name, declaration in command.load_parameter_class().get_declarations().items()
        if name not in TrainOptions.__annotations__ or command in JOBS.values()
    }
    if actual.pop("out") is inspect.Parameter.empty:
        # Python allows no default before a required `out`.
        expected["data"] = inspect.Parameter.empty
    assert actual == expected


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_describes_parameters_and_return_value(name):
    function = getattr(landlens, name)
    docstring = inspect.getdoc(function)
    entries = re.findall(r"^(\w+(?:, \w+)*)(?: :.*)?$", docstring, re.M)
    documented_names = set(", ".join(entries).split(", "))
    parameter_names = {parameter.name for parameter in get_keyword_parameters(function)}
    assert parameter_names - documented_names == set()
    assert "Returns\n-------" in docstring
    assert "Raises\n------" in docstring or not parameter_names


def test_api_reference_lists_every_export():
    reference = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    for name in landlens.__all__:
        assert getattr(landlens, name).__name__ == name
        assert re.search(rf"`{name}\b", reference), name
