"""A sweep over learning rates, one process a trial, in which the daemon prepares each sample once for all trials.

python examples/sweep.py FOLDER --lr 0.003 0.03 0.3

Trials share by asking for the same stream (dataset, seed and recipe) at about the same time. They also see the same
samples in the same order, so the learning rate is all that differs between them.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from threading import Barrier

import convnet
import torch

import queuesvc
from queuesvc.torch import Loader


def trial(address: str, lr: float, options: argparse.Namespace, together: Barrier) -> tuple[str, int]:
    """The accuracy, and the number of samples used."""
    torch.set_num_threads(max(1, torch.get_num_threads() // len(options.lr)))
    torch.manual_seed(options.seed)
    device = "cuda" if torch.cuda.is_available() else None
    with queuesvc.connect(address) as client:
        train, val = convnet.splits(client)
        common = {"batch_size": options.batch_size, "size": options.size, "device": device}
        train_loader = Loader(client, seed=options.seed, epochs=options.epochs, **common, **train)
        val_loader = Loader(client, epochs=1, **common, **val)
        model = convnet.network(train_loader)
        optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
        for _ in range(options.epochs):
            together.wait()  # The daemon keeps finished samples only for as long as its memory allows.
            for images, labels in train_loader:
                convnet.train_step(model, optimizer, images, labels)
        used = options.epochs * len(train_loader.dataset) + len(val_loader.dataset)
        return convnet.accuracy(convnet.score(model, val_loader)), used


def run(options: argparse.Namespace) -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["queuesvc.torch"])  # so that PyTorch is imported once, and not by each trial
    with (
        convnet.address_of(options.source) as address,
        queuesvc.connect(address) as client,
        ProcessPoolExecutor(len(options.lr), context) as pool,
        context.Manager() as manager,
    ):
        before = client.status()["samples_computed"]
        together = manager.Barrier(len(options.lr))
        trials = [pool.submit(trial, address, lr, options, together) for lr in options.lr]
        for finished in as_completed(trials):
            finished.result()  # An error ends the manager, and with it the others' wait.
        computed = client.status()["samples_computed"] - before
    results = [finished.result() for finished in trials]
    for lr, (accuracy, _) in zip(options.lr, results, strict=True):
        print(f"lr {lr:g}: {accuracy}")
    print(f"the trials used {sum(used for _, used in results)} samples, and the daemon computed {computed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", metavar="SOURCE_OR_ADDRESS")
    parser.add_argument("--lr", type=float, nargs="+", default=[0.003, 0.03, 0.3])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--size", type=int, help="of the images; default: the recipe's")
    parser.add_argument("--seed", type=int, default=0)
    try:
        run(parser.parse_args())
    except queuesvc.Error as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
