"""Options of a loader, by how its pixels cross to a device, and what it must then give."""

from support.pytorch import torch

NORMALIZE = {"op": "normalize", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.1]}
RESIZE = {"op": "resize", "size": [8, 12]}
AS_BYTES = {
    "imagenet": {},
    "float16": {"dtype": torch.float16},
    "NHWC": {"layout": "NHWC"},
    "per image": {"recipe": [RESIZE, {"op": "standardize"}]},
    "one channel": {"recipe": "mnist"},
    "flat": {"recipe": [RESIZE, {"op": "standardize"}, {"op": "flatten"}]},
    "padded ranks": {"rank": 1, "world_size": 2, "tail": "pad"},
    "masked": {"dataset": "holed", "on_error": "mask"},
    "ragged": {"dataset": "ragged", "recipe": "raw", "dynamic_pad": True},
}
AS_FLOATS = {
    "resized late": {"recipe": [NORMALIZE, RESIZE]},
    "python step": {"recipe": "floats"},
    "ragged and normalised": {"dataset": "ragged", "recipe": [NORMALIZE], "dynamic_pad": True},
}


def wanted(client, dataset="train", **options):
    """The NumPy client's first epoch, with labels as a loader gives them."""
    with client.stream(dataset, **{"layout": "NCHW", "tail": "even", "epochs": 1} | options) as stream:
        return [(images, labels.astype("i8") if labels.dtype.kind == "i" else labels) for images, labels in stream]
