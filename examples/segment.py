"""A small semantic segmenter.

python examples/segment.py                                   # drawn shapes
python examples/segment.py SOURCE                            # pictures beside masks, VOC, or COCO or YOLO polygons
python examples/segment.py CELLS --mask-values 0 128 255     # masks whose gray levels are not the class ids
"""

import convnet
import shapes
import torch
import training
from torch import Tensor, nn

import queuesvc
from queuesvc.torch import Batch, Loader

IGNORED = 255
"""The class id of padding, and by custom that of pixels without a class."""


class Segmenter(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.layers = training.backbone().append(nn.Conv2d(training.WIDTH, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.interpolate(self.layers(images), images.shape[2:], mode="bilinear")

    def loss(self, batch: Batch) -> Tensor:
        images, classes = batch
        return nn.functional.cross_entropy(self(images), classes, ignore_index=IGNORED)


def splits(client: queuesvc.Client) -> tuple[convnet.Options, convnet.Options]:
    """Of VOC's pictures, only those in its lists for segmentation have masks."""
    if {"segmentation_train", "segmentation_val"} <= set(client.status()["datasets"]):
        return {"dataset": "segmentation_train"}, {"dataset": "segmentation_val", "evaluation": True}
    return convnet.splits(client)


def count_classes(client: queuesvc.Client, dataset: str | None) -> int:
    """Of a large folder of masks without `mask_values`, only a pass over all of them can tell."""
    if known := client.describe(dataset).segmentation_classes:
        return known
    batches = client.evaluate(dataset, batch_size=1, recipe=[], targets=["segmentation"], on_error="mask")
    return 1 + max(int(ids.max(initial=0, where=ids != IGNORED)) for _, ids in batches)


@torch.no_grad()
def mean_iou(model: Segmenter, loader: Loader) -> str:
    """Over the classes that the held-out masks have."""
    confusion = torch.zeros(model.classes, model.classes)
    for images, classes in loader:
        pairs = (classes * model.classes + model(images).argmax(1))[classes != IGNORED]
        confusion += pairs.bincount(minlength=confusion.numel()).view_as(confusion)
    shared, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    ious = (shared / (true + predicted - shared))[true > 0]
    return f"{ious.mean():.1%} mean IoU of {len(ious)} classes in {len(loader.dataset)} held-out images"


def run(source: str, steps: int, batch_size: int, size: int, seed: int, mask_values: list[int] | None) -> None:
    with queuesvc.serve(source, mask_values=mask_values) as daemon, queuesvc.connect(daemon) as client:
        train, val = splits(client)
        options: convnet.Options = {"batch_size": batch_size, "recipe": "segment", "size": size}
        train_loader = Loader(client, seed=seed, **options, **train)
        val_loader = Loader(client, **options, **val)

        model = Segmenter(max(count_classes(client, split.get("dataset")) for split in (train, val))).eval()
        print(f"untrained: {mean_iou(model, val_loader)}")
        training.fit(model, train_loader, model.loss, steps)
        print(f"trained: {mean_iou(model, val_loader)}")


if __name__ == "__main__":
    parser = training.parser(__doc__, size=64, batch_size=16)
    parser.add_argument("--mask-values", type=int, nargs="+", metavar="LEVEL", help="the gray level of each class")
    training.main(parser, shapes.draw_objects, run)
