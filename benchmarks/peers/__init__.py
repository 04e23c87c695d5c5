"""Other loaders, each set up as its own documentation advises, with a worker or thread for each core.

A peer runs in an environment of its own. Its module has `batch_sizes(workload, root, variant)`, an endless iterator.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Peer:
    title: str
    environment: str
    module: str
    variant: str = ""
    other_modules: Mapping[str, str] = field(default_factory=dict)
    """By workload, where it is not in `module`."""
    calls_home: bool = False
    """It contacts its makers' servers by default, so it is run without a network."""
    is_warm: bool = False
    """It reads pixels that were decoded beforehand."""


PEERS = {
    "torch": Peer("DataLoader, Pillow", "torch", "torch_loader", "pillow"),
    "torch-v2": Peer(
        "DataLoader, v2", "torch", "torch_loader", "v2", {"ssd": "torch_targets", "segment": "torch_targets"}
    ),
    "tf.data": Peer("tf.data", "tensorflow", "tf_data"),
    "tf.data-service": Peer("tf.data service", "tensorflow", "tf_data", "service"),
    "dali-cpu": Peer("DALI (CPU)", "dali", "dali_pipeline", "", {"ssd": "dali_targets", "segment": "dali_targets"}),
    "ffcv-jpg": Peer("FFCV jpg", "ffcv", "ffcv_loader", "jpg"),
    "ffcv-raw": Peer("FFCV raw", "ffcv", "ffcv_loader", "raw", is_warm=True),
    "spdl": Peer("SPDL", "spdl", "spdl_pipeline"),
    "albumentations": Peer("albumentations", "albumentations", "albumentations_loader", calls_home=True),
    "webdataset": Peer("webdataset", "webdataset", "webdataset_loader"),
    "ultralytics": Peer("Ultralytics", "ultralytics", "ultralytics_loader", calls_home=True),
    "ultralytics-ram": Peer(
        "Ultralytics, RAM", "ultralytics", "ultralytics_loader", "ram", calls_home=True, is_warm=True
    ),
}
