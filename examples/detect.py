"""A small detector, trained with YOLO's mosaics.

python examples/detect.py                      # drawn shapes
python examples/detect.py SOURCE --size 160    # a data.yaml, or a COCO or Pascal VOC folder

For each cell of a grid, the model says how near it is to the centre of an object of each class, and how far the
object's four sides are. It is tiny: on photographs this shows the loop, and finds little.
"""

import convnet
import shapes
import torch
import training
from torch import Tensor, nn

import queuesvc
from queuesvc.torch import Batch, Loader

DETECTIONS = 20
"""For each image."""


class Detector(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone = training.backbone()
        self.scores = nn.Conv2d(training.WIDTH, classes, 1)
        self.distances = nn.Conv2d(training.WIDTH, 4, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (n, classes, height, width) and boxes (n, cells, 4)."""
        features = self.backbone(images)
        logits = self.scores(features) - 4  # Nearly every cell is background, so start from there.
        distances = self.distances(features).flatten(2).mT.exp() * images.shape[-1] / 8
        cells = cell_centres(logits)
        return logits, torch.cat([cells - distances[..., :2], cells + distances[..., 2:]], -1)

    def loss(self, batch: Batch) -> Tensor:
        logits, boxes = self(batch.images)
        cells, wanted = cell_centres(logits), torch.zeros_like(logits).flatten(2)
        wanted_boxes = boxes.detach().clone()
        for row, objects in enumerate(batch.objects):
            if len(objects["labels"]):
                near, far = objects["boxes"][:, None, :2], objects["boxes"][:, None, 2:]
                offsets = (cells - (near + far) / 2) / (far - near).clamp(min=2 * training.STRIDE)
                closeness, nearest = torch.exp(-20 * offsets.square().sum(-1)).max(0)
                wanted[row, objects["labels"][nearest], torch.arange(len(cells))] = closeness
                wanted_boxes[row] = objects["boxes"][nearest]
        weights = wanted.sum(1)
        score_loss = nn.functional.binary_cross_entropy_with_logits(logits.flatten(2), wanted, reduction="sum")
        box_loss = (weights * (1 - iou(boxes, wanted_boxes))).sum()
        return (score_loss + 2 * box_loss) / weights.sum().clamp(min=1)

    @torch.no_grad()
    def detect(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The scores, labels and boxes of the cells that beat their neighbours, best first."""
        logits, boxes = self(images)
        peaks = logits.sigmoid() * (logits == nn.functional.max_pool2d(logits, 3, stride=1, padding=1))
        scores, places = peaks.flatten(1).topk(DETECTIONS)
        labels, cells = places // boxes.shape[1], places % boxes.shape[1]
        return scores, labels, boxes.take_along_dim(cells[..., None], 1)


def cell_centres(grid: Tensor) -> Tensor:
    """The x and y of each cell, in the image's pixels."""
    height, width = grid.shape[-2:]
    return (torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5) * training.STRIDE


def iou(these: Tensor, those: Tensor) -> Tensor:
    shared = (these[..., 2:].minimum(those[..., 2:]) - these[..., :2].maximum(those[..., :2])).clamp(min=0).prod(-1)
    areas = (these[..., 2:] - these[..., :2]).prod(-1) + (those[..., 2:] - those[..., :2]).prod(-1)
    return shared / (areas - shared)


def matches(labels: Tensor, boxes: Tensor, objects: dict[str, Tensor]) -> Tensor:
    """Which detections are the first to find an object of their class, at an IoU of a half."""
    overlaps = iou(boxes[:, None], objects["boxes"]) * (labels[:, None] == objects["labels"])
    right = torch.zeros(len(labels), dtype=torch.bool)
    for number, row in enumerate(overlaps):
        if (row >= 0.5).any():
            right[number] = True
            overlaps[:, row.argmax()] = 0
    return right


def average_precision(model: Detector, loader: Loader) -> str:
    """Over all classes at once, which is simpler than COCO's mean of the classes."""
    all_scores, all_matches, total = [], [], 0
    for images, objects in loader:
        for scores, labels, boxes, truth in zip(*model.detect(images), objects, strict=True):
            all_scores.append(scores)
            all_matches.append(matches(labels, boxes, truth))
            total += len(truth["labels"])
    right = torch.cat(all_matches)[torch.cat(all_scores).argsort(descending=True)]
    precision = right.cumsum(0) / torch.arange(1, len(right) + 1)
    return f"{precision[right].sum() / max(total, 1):.1%} AP50 on {total} held-out objects"


def best_detection(model: Detector, batch: Batch, names: list[str]) -> str:
    """That of the batch's first image, mapped back to the pixels of its file."""
    _, labels, boxes = model.detect(batch.images[:1])
    assert batch.transform is not None  # The evaluation form of the preset asks for it.
    back = batch.transform[0].inverse().float()
    corners = boxes[0, 0].reshape(2, 2) @ back[:2, :2].T + back[:2, 2]
    return f"{names[labels[0, 0]]} at {corners.flatten().round().int().tolist()}"


def numbered_classes(client: queuesvc.Client) -> list[str]:
    """For annotations that name no classes. This reads them all."""
    rows = (row for _, objects in client.evaluate(batch_size=64, recipe="yolo", size=32) for row in objects)
    return [f"class {label}" for label in range(1 + max(row["labels"].max(initial=0) for row in rows))]


def run(source: str, steps: int, batch_size: int, size: int, seed: int) -> None:
    with convnet.address_of(source) as address, queuesvc.connect(address) as client:
        train, val = convnet.splits(client)
        train_loader = Loader(client, batch_size=batch_size, recipe="yolo", size=size, seed=seed, **train)
        val_loader = Loader(client, batch_size=batch_size, recipe="yolo", size=size, **val)
        first = next(iter(val_loader))
        names = client.describe().object_classes or numbered_classes(client)

        model = Detector(len(names)).eval()
        print(f"untrained: {average_precision(model, val_loader)}")
        training.fit(model, train_loader, model.loss, steps)
        print(f"trained: {average_precision(model, val_loader)}")
        [key] = client.keys(val.get("dataset"), first.indices[:1].tolist())
        print(f"best detection in {key}: {best_detection(model, first, names)}")


if __name__ == "__main__":
    training.main(training.parser(__doc__, size=64, batch_size=16), shapes.draw_objects, run)
