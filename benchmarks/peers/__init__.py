"""Other loaders, each set up as its own documentation advises, with a worker or thread for each core.

A peer runs in an environment of its own. Its module has `batch_sizes(workload, root, variant)`, an endless iterator.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Peer:
    title: str
    environment: str
    module: str
    variant: str = ""


PEERS = {
    "torch": Peer("DataLoader, Pillow", "torch", "torch_loader", "pillow"),
    "torch-v2": Peer("DataLoader, v2", "torch", "torch_loader", "v2"),
    "tf.data": Peer("tf.data", "tensorflow", "tf_data"),
    "tf.data-service": Peer("tf.data service", "tensorflow", "tf_data", "service"),
    "dali-cpu": Peer("DALI (CPU)", "dali", "dali_pipeline"),
    "ffcv-jpg": Peer("FFCV jpg", "ffcv", "ffcv_loader", "jpg"),
    "ffcv-raw": Peer("FFCV raw", "ffcv", "ffcv_loader", "raw"),
}
