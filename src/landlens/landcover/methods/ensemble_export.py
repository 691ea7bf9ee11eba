"""Conversion of a fitted ensemble to ONNX."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from landlens.array_types import Array
from landlens.landcover.methods.ensemble_estimator import (
    BRIGHTNESS_EPSILON,
    AffineMap,
    PixelEnsemble,
    SubspaceForest,
)

_FLOAT = onnx.TensorProto.FLOAT
_TREE_DOMAIN = "ai.onnx.ml"
_MAX_LOG_ODDS = 30
_CONTEXT_AXIS = "context_pixels"


def export_ensemble(
    ensemble: PixelEnsemble,
    tree_weights: Sequence[float],
    guide: AffineMap | None = None,
    context_forests: Sequence[SubspaceForest] = (),
) -> onnx.ModelProto:
    """Build the ONNX model of `ensemble`. Every tensor has one column per pixel.

    The inputs are "spectra", if the ensemble uses spectra, then "relief" (the height features) and
    "has_height", if it uses height. The outputs are "probabilities", with one set of rows for each
    of `tree_weights`, and "guide" if there is one.

    With `context_forests`, an independent subgraph maps the input "context" to the output
    "context_probabilities", with one set of rows for each forest.
    """
    graph = _GraphBuilder()
    band_count = len(ensemble.log_odds.spectral_weights) - 1
    height_feature_count = len(ensemble.log_odds.height_weights)
    normalised = height = None
    if band_count > 0:
        normalised = _add_normalisation(graph, graph.add_input("spectra", band_count), band_count)
    if height_feature_count:
        height = graph.add_input("relief", height_feature_count)
        has_height = graph.add_input("has_height", 1)
        if normalised:
            imputed = graph.add_affine_map(ensemble.height_imputer, normalised, None)
            is_observed = graph.add_node("Greater", has_height, 0.5)
            height = graph.add_node("Where", is_observed, height, imputed)
        minimum, maximum = ensemble.height_feature_range[..., None]
        height = graph.add_node("Min", graph.add_node("Max", height, minimum), maximum)
    log_odds = graph.add_affine_map(ensemble.log_odds, normalised, height)
    coupled = _add_pairwise_coupling(graph, ensemble, log_odds)
    if any(tree_weights):
        tree_features = graph.add_affine_map(ensemble.tree_features, normalised, height)
        votes = _add_tree_votes(graph, ensemble.forests, ensemble.class_weights, tree_features)
    mixtures = []
    for tree_weight in tree_weights:
        mixture = graph.add_column_scaling(coupled, 1 - tree_weight)
        if tree_weight:
            mixture = graph.add_node("Add", mixture, graph.add_column_scaling(votes, tree_weight))
        mixtures.append(mixture)
    class_count = len(ensemble.class_weights)
    graph.add_output("probabilities", mixtures, class_count)
    if guide:
        graph.add_output(
            "guide", [graph.add_affine_map(guide, normalised, height)], len(guide.bias)
        )
    if context_forests:
        row_count = max(len(forest.feature_indices) for forest in context_forests)
        context = graph.add_input("context", row_count, _CONTEXT_AXIS)
        context_votes = [
            graph.add_column_scaling(
                _add_tree_votes(graph, [forest], ensemble.class_weights, context), 1
            )
            for forest in context_forests
        ]
        graph.add_output("context_probabilities", context_votes, class_count, _CONTEXT_AXIS)
    return graph.build_model()


def _add_normalisation(graph: _GraphBuilder, spectra: str, band_count: int) -> str:
    """Add the equivalent of `normalise_spectra`."""
    # MatMul averages the bands several times as fast as ReduceMean.
    averaging = np.full((1, band_count), 1 / band_count)
    mean = graph.add_node("MatMul", averaging, graph.add_node("Abs", spectra))
    brightness = graph.add_node("Add", mean, BRIGHTNESS_EPSILON)
    scaled = graph.add_node("Mul", spectra, graph.add_node("Reciprocal", brightness))
    return graph.add_node("Concat", scaled, graph.add_node("Log", brightness), axis=0)


def _add_pairwise_coupling(graph: _GraphBuilder, ensemble: PixelEnsemble, log_odds: str) -> str:
    """Add each class's probability: the reciprocal of the sum of all classes' odds against it."""
    first, second = np.eye(len(ensemble.class_weights))[:, ensemble.class_pairs.T].swapaxes(0, 1)
    odds = graph.add_node("Exp", graph.add_node("Clip", log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    partial_sum = graph.add_node("Gemm", first, graph.add_node("Reciprocal", odds), 1)
    return graph.add_node("Reciprocal", graph.add_node("Gemm", second, odds, partial_sum))


def _add_tree_votes(
    graph: _GraphBuilder, forests: Sequence[SubspaceForest], class_weights: Array, features: str
) -> str:
    attributes: defaultdict[str, list[Any]] = defaultdict(list)
    trees = [(tree, forest.feature_indices) for forest in forests for tree in forest.trees]
    for tree_index, (tree, feature_indices) in enumerate(trees):
        is_leaf = tree.children_left < 0
        leaf_votes = tree.value[:, 0] * is_leaf[:, None] * class_weights
        node_indices, class_indices = np.nonzero(leaf_votes)
        for name, array in {
            "nodes_treeids": np.full(len(is_leaf), tree_index),
            "nodes_nodeids": np.arange(len(is_leaf)),
            "nodes_featureids": feature_indices[np.where(is_leaf, 0, tree.feature)],
            "nodes_values": tree.threshold,
            "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
            "nodes_truenodeids": np.maximum(tree.children_left, 0),
            "nodes_falsenodeids": np.maximum(tree.children_right, 0),
            "target_treeids": np.full(len(node_indices), tree_index),
            "target_nodeids": node_indices,
            "target_ids": class_indices,
            "target_weights": leaf_votes[node_indices, class_indices],
        }.items():
            attributes[name] += array.tolist()
    rows = graph.add_node("Transpose", features)
    votes = graph.add_node("TreeEnsembleRegressor", rows, n_targets=len(class_weights))
    node = graph.nodes[-1]
    node.domain = _TREE_DOMAIN
    for name, values in attributes.items():
        # `helper.make_attribute` would check the type of about a million values in Python.
        value_type = {int: "ints", float: "floats", bytes: "strings"}[type(values[0])]
        node.attribute.add(name=name, type=value_type.upper(), **{value_type: values})
    return graph.add_node("Transpose", votes)


class _GraphBuilder:
    """Accumulates a float32 graph. Each `add_` method returns the name of its output tensor."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add_input(self, name: str, row_count: int, axis: str = "pixels") -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _FLOAT, [row_count, axis]))
        return name

    def add_node(self, operator: str, *operands: str | Array | float, **attributes: Any) -> str:
        """Add a node. An operand that is not a tensor name becomes a constant."""
        input_names = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in operands
        ]
        output_name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_affine_map(self, affine: AffineMap, spectra: str | None, height: str | None) -> str:
        total: Any = affine.bias[:, None]
        terms = (affine.spectral_weights, spectra), (affine.height_weights, height)
        for weights, tensor in terms:
            if tensor:
                total = self.add_node("Gemm", weights.T, tensor, total)
        return total

    def add_column_scaling(self, tensor: str, column_sum: float) -> str:
        """Scale each column of `tensor` so that it sums to `column_sum`."""
        axes = self.add_node("Constant", value_ints=[0])
        factors = self.add_node("Div", column_sum, self.add_node("ReduceSum", tensor, axes))
        return self.add_node("Mul", tensor, factors)

    def add_output(
        self, name: str, tensors: Sequence[str], rows_per_tensor: int, axis: str = "pixels"
    ) -> None:
        """Add an output that concatenates the rows of `tensors`."""
        self.nodes.append(helper.make_node("Concat", tensors, [name], axis=0))
        shape: list[int | str] = [len(tensors) * rows_per_tensor, axis]
        self._outputs.append(helper.make_tensor_value_info(name, _FLOAT, shape))

    def build_model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "auto", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_TREE_DOMAIN, 3)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def _add_constant(self, values: Array | float) -> str:
        name = f"initializer{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name
