"""Network constructors by task and by the architecture name in a model card."""

from collections.abc import Callable, Mapping
from functools import partial

from landlens.networks.base import Network
from landlens.networks.buildings import (
    BuildingNetwork,
    BuildingTransformer,
    ParallelCNN,
    PyramidCNN,
    SingleCNN,
)
from landlens.networks.change.base import ChangeNetwork
from landlens.networks.change.dasnet import DASNet
from landlens.networks.change.fully_convolutional import FullyConvolutionalNetwork
from landlens.networks.change.pyramid_siamese import PyramidSiamese
from landlens.networks.change.stanet import STANet
from landlens.networks.change.symmetric_siamese import SymmetricSiamese
from landlens.networks.change.unet_diff import UNetDiff
from landlens.networks.fusion.generators import Edcstfn, FusionNetwork, GanStfm
from landlens.networks.landcover.a3clnn import A3CLNN

CHANGE_NETWORKS: dict[str, Callable[..., ChangeNetwork]] = {
    "twin": SymmetricSiamese,
    "pyramid": PyramidSiamese,
    "unet-diff": UNetDiff,
    "fc-ef": partial(FullyConvolutionalNetwork, "ef"),
    "fc-siam-conc": partial(FullyConvolutionalNetwork, "conc"),
    "fc-siam-diff": partial(FullyConvolutionalNetwork, "diff"),
    "stanet-base": partial(STANet, "base"),
    "stanet-bam": partial(STANet, "bam"),
    "stanet-pam": partial(STANet, "pam"),
    "dasnet-vgg16": partial(DASNet, "vgg16"),
    "dasnet-resnet50": partial(DASNet, "resnet50"),
}
BUILDING_NETWORKS: dict[str, Callable[..., BuildingNetwork]] = {
    "single-cnn": SingleCNN,
    "parallel-cnn": ParallelCNN,
    "pyramid-cnn": PyramidCNN,
    "transformer": BuildingTransformer,
}
FUSION_NETWORKS: dict[str, type[FusionNetwork]] = {"gan-stfm": GanStfm, "edcstfn": Edcstfn}

NETWORKS_BY_TASK: dict[str, Mapping[str, Callable[..., Network]]] = {
    "change": CHANGE_NETWORKS,
    "buildings": BUILDING_NETWORKS,
    "fusion": FUSION_NETWORKS,
    "landcover": {"a3clnn": A3CLNN},
}
