"""Loading a model file into PyTorch, for fine-tuning and for GPU inference."""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence

import onnx
import torch

from landlens.array_types import Array
from landlens.errors import InputError, format_list
from landlens.models.card import ModelCard
from landlens.models.onnx_runtime import InferenceFunction
from landlens.networks.base import Network
from landlens.networks.registry import NETWORKS_BY_TASK
from landlens.training.devices import resolve_device
from landlens.training.quantisation import read_weights

# Batch normalisation's step counter is not part of the exported graph.
_STEP_COUNTER_SUFFIX = ".num_batches_tracked"


def load_network(content: bytes, card: ModelCard, model_name: str) -> Network:
    """Rebuild the network of `card` in evaluation mode, with the weights of the graph `content`.

    Raises InputError if a weight that affects the output is missing. The export omits the others,
    such as auxiliary heads, and they keep their initial values.
    """

    def build_error(cause: str) -> InputError:
        return InputError(
            f"{model_name} ({card.architecture}, version {card.architecture_version}) cannot be "
            f"loaded into PyTorch: {cause}. It can still run on the CPU, without fine-tuning."
        )

    constructor = NETWORKS_BY_TASK[card.task].get(card.architecture)
    if constructor is None:
        raise build_error("the architecture has no PyTorch implementation")
    try:
        network = constructor(**card.architecture_options)
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise build_error("its architecture options are invalid") from error
    if network.version != card.architecture_version:
        raise build_error(f"this landlens implements version {network.version}")

    initial_state = network.state_dict()
    stored_weights = read_weights(onnx.ModelProto.FromString(content).graph)
    weights = {
        name: torch.tensor(values)
        for name, values in stored_weights.items()
        if name in initial_state
    }
    missing_names = _select_required_weights(network, initial_state.keys() - weights.keys())
    if missing_names:
        raise build_error(f"weights are missing ({format_list(missing_names, max_count=3)})")
    try:
        network.load_state_dict(initial_state | weights)
    except RuntimeError as error:
        raise build_error("its weight shapes do not match the architecture") from error
    return network.eval()


def create_torch_inference_function(
    content: bytes, card: ModelCard, model_name: str, device_name: str
) -> InferenceFunction:
    """Create a thread-safe inference function that runs a model on a PyTorch device."""
    device = resolve_device(device_name)
    network = load_network(content, card, model_name).to(device)
    # Workers do their I/O concurrently, but use the GPU one at a time to bound its memory.
    device_lock = threading.Lock()

    def run_inference(inputs: Sequence[Array]) -> list[Array]:
        with device_lock, torch.inference_mode():
            output = network(*(torch.tensor(values, device=device) for values in inputs))
            return [output.cpu().numpy()]

    return run_inference


def _select_required_weights(network: Network, names: Collection[str]) -> list[str]:
    """Return those of the state dictionary's `names` on which the inference output depends."""
    names = sorted(name for name in names if not name.endswith(_STEP_COUNTER_SUFFIX))
    if not names:
        return []
    parameters = dict(network.named_parameters())
    with torch.enable_grad():
        output = network.eval()(*network.create_example_inputs().values())
        gradients = torch.autograd.grad(output.sum(), list(parameters.values()), allow_unused=True)
    unused_names = {
        name for name, gradient in zip(parameters, gradients, strict=True) if gradient is None
    }
    # Buffers have no gradient. They are unused if all the parameters of their layer are.
    for prefix, layer in network.named_modules():
        layer_parameters = {name for name, _ in layer.named_parameters(prefix)}
        if layer_parameters and layer_parameters <= unused_names:
            unused_names.update(name for name, _ in layer.named_buffers(prefix))
    return [name for name in names if name not in unused_names]
