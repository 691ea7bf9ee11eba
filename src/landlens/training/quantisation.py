"""Quantisation to int8, and recovery of a network's weights from the quantised graph.

A quantised graph has no float copy of its kernels. For the weight NAME of the network, it has the
int8 tensor NAME.int8, which inference uses, and the unused factors NAME.factor that restore NAME.
These differ from the scales of inference, which include the batch normalisation.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from landlens.array_types import Array
from landlens.models.onnx_runtime import import_onnx_runtime

_STATIC_OPERATORS = ["Conv", "Relu", "Add", "Concat", "Resize"]
# 7-bit weights, because 8-bit products overflow on CPUs without VNNI.
_WEIGHT_OPTIONS = {"per_channel": True, "reduce_range": True}
# Stored in model files.
_INT8_SUFFIX, _FACTOR_SUFFIX = ".int8", ".factor"


def quantise_graph(
    graph: onnx.ModelProto, calibration_inputs: Iterable[Mapping[str, Array]]
) -> onnx.ModelProto:
    """Quantise `graph`, so that `read_weights` can still recover its weights.

    Convolutions use the activation ranges of `calibration_inputs`. Linear layers compute theirs at
    run time, because a transformer's activations have outliers.
    """
    import_onnx_runtime()
    from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

    input_iterator = iter(calibration_inputs)
    with tempfile.TemporaryDirectory(prefix="landlens-") as directory:
        path = Path(directory) / "model.onnx"
        quantised = _fold_constants(graph, path)
        folded_weight_names = _get_weight_names(quantised.graph)
        static_node_names = _select_static_nodes(quantised.graph)
        if any(node.op_type == "MatMul" for node in quantised.graph.node):
            quantize_dynamic(quantised, path, ["MatMul"], **_WEIGHT_OPTIONS)
            quantised = onnx.load(path)
        quantize_static(
            quantised,
            path,
            SimpleNamespace(get_next=lambda: next(input_iterator, None)),
            op_types_to_quantize=_STATIC_OPERATORS,
            nodes_to_quantize=static_node_names,
            activation_type=QuantType.QUInt8,
            **_WEIGHT_OPTIONS,
        )
        quantised = onnx.load(path)
    # The optimiser declares all of its operator sets, which an older runtime may reject.
    del quantised.opset_import[:]
    quantised.opset_import.extend(graph.opset_import)
    del quantised.graph.value_info[:]
    _append_recovery_data(quantised.graph, graph.graph, folded_weight_names)
    return quantised


def read_weights(graph: onnx.GraphProto) -> dict[str, Array]:
    """Return the initialisers of `graph` by name, with the quantised weights restored."""
    weights = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    for name in [key.removesuffix(_INT8_SUFFIX) for key in weights if key.endswith(_INT8_SUFFIX)]:
        if name + _FACTOR_SUFFIX in weights:
            levels = _restore_layout(weights[name + _INT8_SUFFIX])
            weights[name] = levels * weights[name + _FACTOR_SUFFIX]
    return weights


def _fold_constants(graph: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Fold each batch normalisation into its convolution, using standard operators only."""
    onnxruntime = import_onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(
        graph.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        # This fusion would replace the named MatMul nodes by Gemm nodes.
        disabled_optimizers=["MatMulAddFusion"],
    )
    folded = onnx.load(path)
    # Without this entry, the quantiser logs a warning that the graph is not preprocessed.
    folded.metadata_props.add(key="onnx.quant.pre_process", value="onnxruntime.quant")
    return folded


def _select_static_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the convolutions and the operators between them, but no part of a transformer."""
    node_names, outputs = [], set[str]()
    for node in graph.node:
        inputs = node.input[:1] if node.op_type == "Resize" else node.input
        follows_convolution = node.op_type in _STATIC_OPERATORS and not outputs.isdisjoint(inputs)
        if node.op_type == "Conv" or follows_convolution:
            node_names.append(node.name)
            outputs.update(node.output)
    return node_names


def _get_weight_names(graph: onnx.GraphProto) -> dict[str, str]:
    """Return the name of the weight of each Conv and MatMul node, by node name."""
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Transpose"}
    return {
        node.name: sources.get(node.input[1], node.input[1])
        for node in graph.node
        if node.op_type in ("Conv", "MatMul")
    }


def _append_recovery_data(
    quantised: onnx.GraphProto, original: onnx.GraphProto, folded_weight_names: Mapping[str, str]
) -> None:
    """Give the int8 weights their original names, and append the tensors that folding removed."""
    originals = {tensor.name: tensor for tensor in original.initializer}
    tensors = {tensor.name: tensor for tensor in quantised.initializer}
    # A dequantised bias has the name of its float original, so it must be renamed.
    outputs = {name for node in quantised.node for name in node.output}
    new_names = {name: f"{name}_rounded" for name in originals.keys() & outputs}
    for node_name, name in _get_weight_names(original).items():
        tensor = tensors.get(f"{folded_weight_names.get(node_name)}_quantized")
        if tensor is None or name not in originals:
            continue
        new_names[tensor.name] = name + _INT8_SUFFIX
        tensor.name = name + _INT8_SUFFIX
        weight, levels = to_array(originals.pop(name)), _restore_layout(to_array(tensor))
        axes = tuple(range(1, weight.ndim))
        # The least-squares factor of each output channel.
        norms = np.square(levels).sum(axes, keepdims=True).clip(1)
        factors = (weight * levels).sum(axes, keepdims=True) / norms
        quantised.initializer.append(from_array(factors, name + _FACTOR_SUFFIX))
    for node in quantised.node:
        for names in (node.input, node.output):
            names[:] = [new_names.get(name, name) for name in names]
    quantised.initializer.extend(
        tensor for name, tensor in originals.items() if name not in tensors
    )


def _restore_layout(levels: Array) -> Array:
    """Return `levels` as float32 with the output channel first, as in PyTorch."""
    return (levels.T if levels.ndim == 2 else levels).astype(np.float32)
