"""Reading and writing model files: one ONNX graph with the model card in its metadata."""

from __future__ import annotations

import json
import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError, Message

from landlens._version import __version__
from landlens.engine.atomic_files import open_atomic_file
from landlens.errors import InputError, OutputError
from landlens.io.input_types import PathLike
from landlens.models.card import ModelCard

if TYPE_CHECKING:
    import onnx

_CARD_METADATA_KEY = "landlens"
# The size limit of a Protocol Buffers message.
_MAX_FILE_BYTES = 2**31


def save_model(graph: onnx.ModelProto, card: ModelCard, path: PathLike) -> None:
    """Store `card` in the metadata of `graph`, and write the file atomically."""
    path = Path(path)
    graph.producer_name, graph.producer_version = "landlens", __version__
    del graph.metadata_props[:]
    graph.metadata_props.add(key=_CARD_METADATA_KEY, value=json.dumps(card.as_dict()))
    try:
        with open_atomic_file(path) as stream:
            stream.write(graph.SerializeToString())
    except OSError as error:
        raise OutputError(
            f"{path} cannot be written ({(error.strerror or '').lower()}). "
            "Correct the cause and run the same command again."
        ) from error


def read_model(path: Path, model_name: str) -> tuple[bytes, ModelCard]:
    """Return the content and the card of a model file, which must be self-contained."""
    graph = _load_model_proto_class()()
    try:
        content = path.read_bytes() if path.stat().st_size < _MAX_FILE_BYTES else b""
        graph.ParseFromString(content)
    except OSError as error:
        raise InputError(
            f"{model_name} cannot be read. Check the path and its permissions."
        ) from error
    except DecodeError:
        graph.Clear()
    if not graph.graph.node:
        raise InputError(
            f"{model_name} is corrupt, truncated or not a model. "
            "Pass a .onnx file written by landlens."
        )
    if _has_external_data(graph):
        raise InputError(
            f"{model_name} stores weights in external files, which landlens never opens. "
            "Pass a self-contained model file."
        )
    for entry in graph.metadata_props:
        if entry.key == _CARD_METADATA_KEY:
            return content, ModelCard.from_json(entry.value, model_name)
    raise InputError(f"{model_name} has no landlens card. Pass a .onnx file written by landlens.")


@cache
def _load_model_proto_class() -> Any:
    """Load `onnx.ModelProto` alone: importing `onnx` would slow the start of every model run."""
    package = find_spec("onnx")
    assert package is not None and package.origin is not None
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))["ModelProto"]


def _has_external_data(message: Any) -> bool:
    """Return whether any tensor, including those of subgraphs and functions, names a file."""
    if message.DESCRIPTOR.name == "TensorProto":
        return message.data_location == message.EXTERNAL or bool(message.external_data)
    return any(
        _has_external_data(child)
        for descriptor, value in message.ListFields()
        if descriptor.message_type and descriptor.message_type.name != "TypeProto"
        for child in ([value] if isinstance(value, Message) else value)
    )
