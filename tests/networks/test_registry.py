import hashlib
from typing import get_args

import pytest
import torch

from landlens.buildings.parameters import BuildingArchitecture
from landlens.change.training.parameters import ChangeArchitecture
from landlens.fusion.parameters import FusionArchitecture
from landlens.networks.registry import NETWORKS_BY_TASK
from tests.networks.test_landcover import NETWORK_OPTIONS

OPTIONS_BY_TASK = {
    "change": {"bands": 3},
    "fusion": {"bands": 3},
    "buildings": {"encoder": "resnet18"},
    "landcover": NETWORK_OPTIONS,
}
# Digests of the weight names and shapes in the model files that release 0.1.0 writes.
RELEASED_WEIGHT_DIGESTS = {
    "twin": "1e3586f61810",
    "unet-diff": "777cf7c37901",
    "fc-ef": "b35fd59be34c",
    "fc-siam-conc": "2ec4b54a5fed",
    "fc-siam-diff": "d059cf3c7732",
    "stanet-base": "60f71064f69a",
    "stanet-bam": "5b82c25c86f8",
    "stanet-pam": "153923c83eaa",
    "dasnet-vgg16": "5139f1553c75",
    "dasnet-resnet50": "04341289ef75",
    "gan-stfm": "434178f8ffaf",
    "edcstfn": "02aa8617729f",
    "single-cnn": "206954baac61",
    "parallel-cnn": "084d69eae9c8",
    "a3clnn": "052a05584885",
}


@pytest.mark.parametrize("name", RELEASED_WEIGHT_DIGESTS)
def test_networks_match_weights_of_released_model_files(name):
    (task,) = (task for task, networks in NETWORKS_BY_TASK.items() if name in networks)
    with torch.device("meta"):
        network = NETWORKS_BY_TASK[task][name](**OPTIONS_BY_TASK[task])
    layout = sorted((key, tuple(tensor.shape)) for key, tensor in network.state_dict().items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest()[:12] == RELEASED_WEIGHT_DIGESTS[name]


@pytest.mark.parametrize(
    ("task", "choices"),
    [
        ("change", ChangeArchitecture),
        ("buildings", BuildingArchitecture),
        ("fusion", FusionArchitecture),
    ],
)
def test_arch_choices_match_registry(task, choices):
    assert list(get_args(choices)) == list(NETWORKS_BY_TASK[task])
