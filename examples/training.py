"""What the examples with targets, views and captions have in common: a command line, a backbone and a loop."""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import queuesvc
from queuesvc.torch import Batch, Loader

STRIDE, WIDTH = 4, 32
"""Of the backbone's features."""


def parser(description: str, *, size: int, batch_size: int) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("source", nargs="?", help="default: drawn shapes")
    options.add_argument("--steps", type=int, default=600)
    options.add_argument("--batch-size", type=int, default=batch_size)
    options.add_argument("--size", type=int, default=size, help="of the images")
    options.add_argument("--seed", type=int, default=0)
    return options


def main(options: argparse.ArgumentParser, draw: Callable[[Path], Path], run: Callable[..., None]) -> None:
    """Call `run` with the command line's options, and with the data of `draw` if it names no source."""
    arguments = options.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # More threads gain little on so small a model, and take cores from the workers.
    with tempfile.TemporaryDirectory() as folder:
        arguments.source = arguments.source or str(draw(Path(folder)))
        try:
            run(**vars(arguments))
        except queuesvc.Error as error:
            sys.exit(f"{options.prog}: {error}")


def backbone() -> nn.Sequential:
    """Four convolutions. The last two are dilated, so that each feature sees 55 pixels across."""
    layers = nn.Sequential()
    for inputs, outputs, stride, dilation in (
        (3, 16, 2, 1),
        (16, WIDTH, 2, 1),
        (WIDTH, WIDTH, 1, 2),
        (WIDTH, WIDTH, 1, 4),
    ):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False)
        layers.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
    return layers


def image_encoder(dimensions: int) -> nn.Sequential:
    """Gives one vector for each image."""
    head = nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, dimensions)
    return nn.Sequential(backbone(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


def similarities(these: torch.Tensor, those: torch.Tensor) -> torch.Tensor:
    """The cosine of each of `these` vectors with each of `those`."""
    return nn.functional.normalize(these) @ nn.functional.normalize(those).T


def contrastive_loss(these: torch.Tensor, those: torch.Tensor, temperature: float = 0.1) -> torch.Tensor:
    """Low when each vector is nearer to the one in its row of the other side than to the rest."""
    logits, rows = similarities(these, those) / temperature, torch.arange(len(these))
    return (nn.functional.cross_entropy(logits, rows) + nn.functional.cross_entropy(logits.T, rows)) / 2


def fit(model: nn.Module, loader: Loader, loss_of: Callable[[Batch], torch.Tensor], steps: int) -> None:
    """Train for as many epochs as the steps take, and leave the model ready to evaluate."""
    print(f"training on {len(loader.dataset)} images for {steps} steps")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    model.train()
    for step, batch in enumerate(itertools.islice(batches, steps), 1):
        loss = loss_of(batch)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}, loss {loss.item():.3f}")
    model.eval()
