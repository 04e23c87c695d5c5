"""An ordinary PyTorch classification script, with a Loader where it had a DataLoader.

python examples/classify.py FOLDER             # class folders, or any other source
python examples/classify.py tcp://feeder:5555  # a running daemon
"""

import argparse
import sys

import convnet
import torch

import queuesvc
from queuesvc.torch import Loader


def run(source: str, epochs: int, batch_size: int, size: int | None, lr: float, seed: int) -> None:
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else None
    with convnet.address_of(source) as address, queuesvc.connect(address) as client:
        train, val = convnet.splits(client)
        train_loader = Loader(client, batch_size=batch_size, size=size, device=device, seed=seed, **train)
        val_loader = Loader(client, batch_size=batch_size, size=size, device=device, **val)
        print(f"training on {len(train_loader.dataset)} images, {len(train_loader)} steps an epoch")

        model = convnet.network(train_loader)
        optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(train_loader))
        for epoch in range(epochs):
            for images, labels in train_loader:
                convnet.train_step(model, optimizer, images, labels)
                schedule.step()
            print(f"epoch {epoch + 1}: {convnet.accuracy(convnet.score(model, val_loader))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", metavar="SOURCE_OR_ADDRESS")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--size", type=int, help="of the images; default: the recipe's")
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    try:
        run(**vars(parser.parse_args()))
    except queuesvc.Error as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
