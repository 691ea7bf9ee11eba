"""Build `feature-change`: the distance between the DINOv2 features of two dates.

Usage: python recipes/feature_change.py OUTPUT.onnx

Nothing is trained. The weights are the first blocks of facebook/dinov2-small, which the recipe
downloads. Deeper blocks are slower and separate land change no better.
"""

import sys
import tempfile
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from landlens.models.card import ModelCard
from landlens.models.onnx_file import save_model
from landlens.models.onnx_runtime import import_onnx_runtime
from landlens.networks.base import Network, Standardisation
from landlens.training.onnx_export import export_network

BLOCK_COUNT, HEAD_COUNT, WIDTH, PATCH_SIZE, TOKENS_PER_AXIS = 3, 6, 384, 14, 16
CARD = ModelCard(
    task="change",
    architecture="feature-distance",
    description="Any land change, as the distance between general-purpose image features. "
    "The default method uses it on colour imagery of 1 m or finer.",
    bands=["red", "green", "blue"],
    normalisation={"mean": [115.0] * 3, "deviation": [57.0] * 3},
    # One token covers 16 m.
    pixel_size_m=1.14,
    tiling={"size": 224, "overlap": 28, "multiple": PATCH_SIZE},
    threshold=0.29,
    training_data="No change labels. The first three blocks of DINOv2 ViT-S/14 (Oquab et al., "
    "2024; Meta Platforms, Apache License 2.0), quantised to int8.",
    scored_on="The depth, pixel size and threshold were selected on 60 training pairs of CLCD.",
    details={"dtype": "uint8"},
)


class FeatureDistance(Network):
    """Cosine distance between the tokens of two images, whose sides are multiples of 14."""

    output_name = "score"

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.standardise = Standardisation(3)
        self.standardise.set_statistics(**CARD.normalisation)
        self.weights = nn.ParameterDict(
            {name.replace(".", "_"): tensor for name, tensor in weights.items()}
        )
        positions = weights["embeddings.position_embeddings"]
        side = round((positions.shape[1] - 1) ** 0.5)
        grid = positions[:, 1:].reshape(1, side, side, WIDTH).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, TOKENS_PER_AXIS, mode="bicubic", antialias=True)
        self.positions = nn.Parameter(grid)
        self.class_token = nn.Parameter(weights["embeddings.cls_token"] + positions[:, :1])

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        images = self.standardise(torch.cat([before, after]))
        projection = self._get_layer("embeddings_patch_embeddings_projection")
        patches = F.conv2d(images, *projection, stride=PATCH_SIZE)
        shape = patches.shape[2:]
        patches = patches + F.interpolate(self.positions, shape, mode="bilinear")
        tokens = torch.cat([self.class_token.expand(2, -1, -1), patches.flatten(2).mT], dim=1)
        for index in range(BLOCK_COUNT):
            tokens = self._apply_block(f"encoder_layer_{index}_", tokens)
        features = F.normalize(self._normalise("layernorm", tokens[:, 1:]), dim=-1)
        distances = (1 - (features[0] * features[1]).sum(-1)).clip(0).reshape(1, 1, *shape)
        return F.interpolate(distances, scale_factor=PATCH_SIZE, mode="bilinear")

    def create_example_inputs(self) -> dict[str, Tensor]:
        return {"before": torch.zeros(1, 3, 98, 126), "after": torch.zeros(1, 3, 98, 126)}

    def _apply_block(self, prefix: str, tokens: Tensor) -> Tensor:
        normalised = self._normalise(f"{prefix}norm1", tokens)
        heads = (
            self._project(f"{prefix}attention_attention_{name}", normalised)
            .unflatten(-1, (HEAD_COUNT, -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        query, key, value = heads
        attention = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
        attended = (attention @ value).transpose(1, 2).flatten(2)
        update = self._project(f"{prefix}attention_output_dense", attended)
        tokens = tokens + update * self.weights[f"{prefix}layer_scale1_lambda1"]
        hidden = self._project(f"{prefix}mlp_fc1", self._normalise(f"{prefix}norm2", tokens))
        update = self._project(f"{prefix}mlp_fc2", F.gelu(hidden))
        return tokens + update * self.weights[f"{prefix}layer_scale2_lambda1"]

    def _get_layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}_weight"], self.weights[f"{name}_bias"]

    def _project(self, name: str, tokens: Tensor) -> Tensor:
        return F.linear(tokens, *self._get_layer(name))

    def _normalise(self, name: str, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, (WIDTH,), *self._get_layer(name), eps=1e-6)


def quantise_linear_layers(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Fold the transposed weights into constants, and quantise them to 7 bits."""
    onnxruntime = import_onnx_runtime()
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as directory:
        options, path = onnxruntime.SessionOptions(), Path(directory) / "model.onnx"
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(
            graph.SerializeToString(), options, disabled_optimizers=["MatMulAddFusion"]
        )
        quantize_dynamic(onnx.load(path), path, ["MatMul"], per_channel=True, reduce_range=True)
        quantised = onnx.load(path)
    del quantised.opset_import[:], quantised.graph.value_info[:]
    quantised.opset_import.extend(graph.opset_import)
    return quantised


if __name__ == "__main__":
    checkpoint = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    exported = export_network(FeatureDistance(checkpoint))
    save_model(quantise_linear_layers(exported), CARD, sys.argv[1])
