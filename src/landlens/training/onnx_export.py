"""Export of a PyTorch network to an ONNX graph."""

from __future__ import annotations

import copy
import logging
import warnings

import onnx
import torch

from landlens.networks.base import Network

_OPSET_VERSION = 18


def export_network(network: Network) -> onnx.ModelProto:
    """Trace `network.forward`. The weights keep their names, so `load_network` can read them."""
    network = copy.deepcopy(network).cpu().eval()
    for parameter in network.parameters():
        parameter.data = parameter.data.contiguous()
    inputs = network.create_example_inputs()
    dynamic_shapes = tuple(
        dict.fromkeys(network.dynamic_axes, torch.export.Dim.DYNAMIC) for _ in inputs
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=[network.output_name],
            dynamic_shapes=dynamic_shapes,
            opset_version=_OPSET_VERSION,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _remove_zero_biases(model.graph)
    _remove_unused_nodes(model.graph)
    _remove_source_metadata(model)
    return model


def _remove_zero_biases(graph: onnx.GraphProto) -> None:
    """Remove the computed zero bias of bias-free convolutions, which prevents operator fusion."""
    producer_types = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type == "Conv" and producer_types.get(node.input[-1]) == "Expand":
            del node.input[2:]


def _remove_unused_nodes(graph: onnx.GraphProto) -> None:
    # A subgraph can read an outer value without listing it as an input.
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return
    required_names = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if required_names.isdisjoint(node.output):
            del graph.node[index]
        else:
            required_names.update(node.input)


def _remove_source_metadata(model: onnx.ModelProto) -> None:
    """Remove the exporter's stack traces, which contain paths of the user's machine."""
    graph = model.graph
    nodes = [node for container in (graph, *model.functions) for node in container.node]
    values = [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for message in (graph, *nodes, *values):
        del message.metadata_props[:]
