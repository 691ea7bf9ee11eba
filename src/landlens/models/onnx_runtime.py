"""CPU inference. This is the only module that imports ONNX Runtime directly."""

import os
from collections.abc import Callable, Sequence
from types import ModuleType

from landlens.array_types import Array
from landlens.errors import InputError

# Maps a graph's inputs to its outputs, both in graph order.
InferenceFunction = Callable[[Sequence[Array]], list[Array]]


def import_onnx_runtime() -> ModuleType:
    """Import `onnxruntime` with its telemetry disabled."""
    # The variable is read on the first import only.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def create_onnx_inference_function(content: bytes, model_name: str) -> InferenceFunction:
    """Create a thread-safe inference function from a serialised ONNX graph."""
    onnxruntime = import_onnx_runtime()
    options = onnxruntime.SessionOptions()
    # The block engine's workers already use all cores, and one thread is deterministic.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise InputError(
            f"{model_name} is corrupt or requires a newer onnxruntime. "
            "Copy the file again, or upgrade onnxruntime."
        ) from error
    input_names = [entry.name for entry in session.get_inputs()]

    def run_inference(inputs: Sequence[Array]) -> list[Array]:
        try:
            return session.run(None, dict(zip(input_names, inputs, strict=True)))
        except Exception as error:
            raise InputError(
                f"{model_name} cannot run on this input ({str(error).splitlines()[0][:200]}). "
                "Check the integrity of the file and the available memory."
            ) from error

    return run_inference
