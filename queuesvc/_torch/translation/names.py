"""Recognising a library's types without importing it."""


class Untranslatable(Exception):
    """The message says why, in words for `explain`."""


def exact_name(value: object) -> str:
    """The library and the name of a value's own type, such as `v2.Resize`. Empty for anybody else's type."""
    kind = type(value)
    for prefix, library in _LIBRARIES.items():
        if kind.__module__.startswith(prefix):
            return f"{library}.{kind.__qualname__}"
    return ""


_LIBRARIES = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.transforms": "v1",
    "torchvision.transforms.autoaugment": "v1",
    "torchvision.datasets.": "torchvision",
    "torchvision.tv_tensors._dataset_wrapper": "torchvision",
    "timm.data.": "timm",
    "torch.utils.data.": "torch",
    "torch.nn.modules.container": "torch",
}
