"""The bundled models, and model lookup by name or path."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from landlens.errors import InputError
from landlens.io.input_types import PathLike
from landlens.models.onnx_file import read_model

BUNDLED_MODEL_DIRECTORY = Path(__file__).parent / "bundled"


def list_models() -> list[dict[str, Any]]:
    """List the bundled models.

    Returns
    -------
    list of dict
        The card of each bundled model, as `model_card` returns it, sorted by name.

    Raises
    ------
    InputError
        If a bundled model file is corrupt.
    """
    return [model_card(name) for name in _find_bundled_models()]


def model_card(model: PathLike) -> dict[str, Any]:
    """Read the card of a model.

    Parameters
    ----------
    model : str or path-like
        The name of a bundled model, or the path of a model file.

    Returns
    -------
    dict
        The card fields listed in docs/models.md, the model's ``name`` and its size in ``bytes``.

    Raises
    ------
    InputError
        If `model` does not exist, is corrupt or is not a landlens model file.
    """
    name, path = locate_model(model)
    content, card = read_model(path, name)
    return {"name": name, "bytes": len(content), **card.as_dict()}


def locate_model(model: PathLike) -> tuple[str, Path]:
    """Return a model's short name and path. An existing file takes precedence over a name."""
    path, bundled_models = Path(model), _find_bundled_models()
    if path.is_file():
        return path.name, path
    name = os.fspath(model).strip().lower().replace("_", "-")
    if name in bundled_models:
        return name, bundled_models[name]
    raise InputError(
        f"{os.fspath(model)} is neither a model file nor a bundled model. "
        f"Check the path, or choose from: {', '.join(bundled_models)}."
    )


def _find_bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED_MODEL_DIRECTORY.glob("*.onnx"))}
