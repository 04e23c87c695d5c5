"""A Lightning module that notes what it is given. As a program: ADDRESS STRATEGY FOLDER, on two processes."""

import json
import sys
from pathlib import Path

import lightning
import torch

from queuesvc.torch import Loader


class Classifier(lightning.LightningModule):
    def __init__(self, folder=None):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(3, 3)
        self.folder, self.trained, self.validated = folder, [], []

    def forward(self, images):
        return self.linear(images.mean((2, 3)))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3, momentum=0.5)

    def training_step(self, batch):
        images, labels = batch
        self.trained.append(batch.positions.tolist())
        loss = torch.nn.functional.cross_entropy(self(images), labels)
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        right = self(batch.images).argmax(1) == batch.labels
        self.validated += zip(batch.indices[batch.valid].tolist(), right[batch.valid].tolist(), strict=True)

    def predict_step(self, batch):
        return batch.indices

    def on_train_end(self):
        if self.folder:
            notes = {"trained": self.trained, "validated": self.validated, "weights": self.linear.weight.tolist()}
            Path(self.folder, f"{self.global_rank}.json").write_text(json.dumps(notes))


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    checkpoints = {"enable_checkpointing": "callbacks" in options}
    return lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet | checkpoints | options)


def loaders(client, batch_size, **options):
    train = Loader(client, batch_size=batch_size, **options)
    return train, Loader(client, "val", batch_size=batch_size, evaluation=True)


if __name__ == "__main__":
    address, strategy, folder = sys.argv[1:]
    trainer(devices=2, strategy=strategy).fit(Classifier(folder), *loaders(address, 4))
