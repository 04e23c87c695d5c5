"""Self-supervised learning from two views of each picture, with a contrastive loss.

python examples/contrastive.py           # drawn patterns
python examples/contrastive.py SOURCE    # any pictures; no labels are used

The views are milder than those of the presets `simclr` and `byol`, which take a larger model and far more steps.
"""

import convnet
import shapes
import torch
import training
from torch import Tensor, nn

import queuesvc
from queuesvc.torch import Batch, Loader

VIEW = [
    {"op": "random_resized_crop", "scale": [0.3, 1]},
    {"op": "random_flip"},
    {"op": "color_jitter", "brightness": 0.6, "contrast": 0.4, "saturation": 0.2, "hue": 0.03},
    {"op": "normalize", "mean": 0.5, "std": 0.25},
]
RECIPE = {"steps": [], "views": [{"count": 2, "steps": VIEW}]}


def embed(model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    views, _ = batch  # A list, with a tensor for each view.
    first, second = model(torch.cat(views)).chunk(2)
    return first, second


@torch.no_grad()
def matched_views(model: nn.Module, loader: Loader) -> str:
    """How often a view is nearer to the other view of its picture than to those of the rest of the batch."""
    loader.set_epoch(0)  # The same views every time.
    right = 0
    for batch in loader:
        nearest = training.similarities(*embed(model, batch)).argmax(1)
        right += int((nearest == torch.arange(len(nearest))).sum())
    total = len(loader.dataset)
    return f"{right / total:.1%} of {total} held-out images matched, in batches of up to {loader.batch_size}"


def run(source: str, steps: int, batch_size: int, size: int, seed: int) -> None:
    with convnet.address_of(source) as address, queuesvc.connect(address) as client:
        train, val = convnet.splits(client)
        val["evaluation"] = False  # Matching takes two random views, as in training.
        train_loader = Loader(client, batch_size=batch_size, recipe=RECIPE, size=size, seed=seed, **train)
        val_loader = Loader(client, batch_size=batch_size, recipe=RECIPE, size=size, **val)

        model = training.image_encoder(dimensions=32).eval()
        print(f"untrained: {matched_views(model, val_loader)}")
        training.fit(model, train_loader, lambda batch: training.contrastive_loss(*embed(model, batch)), steps)
        print(f"trained: {matched_views(model, val_loader)}")


if __name__ == "__main__":
    training.main(training.parser(__doc__, size=24, batch_size=32), shapes.draw_patterns, run)
