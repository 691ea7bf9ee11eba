"""A minimal change model, whose score is the increase of the red band divided by 100."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from landlens.models.card import ModelCard

CARD = ModelCard(
    task="change",
    architecture="red-difference",
    bands=["red", "green", "blue"],
    normalisation={"mean": [110.0] * 3, "deviation": [25.0] * 3},
    pixel_size_m=1.0,
    tiling={"size": 64, "overlap": 16, "multiple": 8},
    threshold=0.5,
    training_data="synthetic images",
    terms="For tests only.",
    details={"dtype": "uint8"},
)


def build_graph():
    weights = numpy_helper.from_array(np.float32([0.01, 0, 0]).reshape(1, 3, 1, 1), "w")
    nodes = [
        helper.make_node("Sub", ["after", "before"], ["difference"]),
        helper.make_node("Conv", ["difference", "w"], ["score"]),
    ]
    before, after, score = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, band_count, "h", "w"])
        for name, band_count in (("before", 3), ("after", 3), ("score", 1))
    )
    graph = helper.make_graph(nodes, "red-difference", [before, after], [score], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
