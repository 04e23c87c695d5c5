"""Classification on several ranks, with checkpoints. Kill it and run it again: it goes on from the step that it saved.

queuesvc serve FOLDER &
torchrun --nproc-per-node 2 examples/classify_distributed.py tcp://127.0.0.1:5555 --checkpoint run.pt
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import convnet
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import queuesvc
from queuesvc.torch import Loader


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def save(parts: dict[str, Any], path: Path) -> None:
    """One rank's state serves for all. A kill while writing leaves the previous checkpoint whole."""
    if dist.get_rank() == 0:
        partial = path.with_name(path.name + ".partial")
        torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
        partial.replace(path)


def run(client: queuesvc.Client, device: str | None, options: argparse.Namespace) -> None:
    train, val = convnet.splits(client)
    common = {"batch_size": options.batch_size, "size": options.size, "device": device}
    train_loader, val_loader = Loader(client, seed=options.seed, **common, **train), Loader(client, **common, **val)

    torch.manual_seed(options.seed)
    model = convnet.network(train_loader)
    optimizer = torch.optim.SGD(model.parameters(), options.lr, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train_loader))
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": train_loader}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint, "cpu", weights_only=True).items():
            parts[name].load_state_dict(state)
        say(f"resuming in epoch {train_loader.epoch + 1}, after step {schedule.last_epoch}")

    parallel = DistributedDataParallel(model)
    for epoch in range(train_loader.epoch, options.epochs):
        train_loader.sampler.set_epoch(epoch)
        for images, labels in train_loader:
            convnet.train_step(parallel, optimizer, images, labels)
            schedule.step()
            if schedule.last_epoch % options.save_every == 0:
                save(parts, options.checkpoint)
        save(parts, options.checkpoint)
        counts = convnet.score(parallel, val_loader)
        dist.all_reduce(counts)
        say(f"epoch {epoch + 1}: {convnet.accuracy(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("address", metavar="ADDRESS", nargs="+", help="of a daemon, or of its replicas")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--size", type=int, help="of the images; default: the recipe's")
    parser.add_argument("--lr", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")

    device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else None
    if device:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device else "gloo")
    try:
        with queuesvc.connect(options.address) as client:
            run(client, device, options)
    except queuesvc.Error as error:
        sys.exit(f"{parser.prog}: {error}")
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
