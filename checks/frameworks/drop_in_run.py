"""Trains through `queuesvc.torch.DataLoader` in a framework, then again from a checkpoint in the second epoch.

As a program: FRAMEWORK... FOLDER, alone or under torchrun. Each rank writes what it was given.
"""

import json
import os
import sys
from pathlib import Path

import torch

from queuesvc.torch import DataLoader, FabricState, Loader, patch_transformers

SIZE, BATCH, EPOCHS = 24, 3, 3
RANKS = int(os.environ.get("WORLD_SIZE", 1))
STEPS = SIZE // BATCH // RANKS
SAVED_AT = STEPS + 2


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return {"index": index, "x": torch.rand(1), "is_ours": "queuesvc._torch.dataloader.worker" in sys.modules}


def loader():
    return DataLoader(Noise(), BATCH, shuffle=True, num_workers=1)


def noted(batch):
    return [
        [index, x, is_ours]
        for index, (x,), is_ours in zip(*(batch[key].tolist() for key in ("index", "x", "is_ours")), strict=True)
    ]


def lightning_runs(folder, saved_at=SAVED_AT, validates=True, every_n_train_steps=1):
    """Without `every_n_train_steps`, checkpoints are made at each epoch's end, which is the default."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear, self.seen = torch.nn.Linear(1, 1), []

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def training_step(self, batch):
            self.seen.append(noted(batch))
            return self.linear(batch["x"]).sum()

        def validation_step(self, batch):
            assert batch["is_ours"].all()

    def fit(checkpoint=None):
        torch.manual_seed(0)
        saver = ModelCheckpoint(
            folder / str(bool(checkpoint)), "{step}", save_top_k=-1, every_n_train_steps=every_n_train_steps
        )
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", devices=RANKS, max_epochs=EPOCHS, callbacks=[saver], **quiet)
        validation = DataLoader(Noise(), 12, num_workers=1) if validates else None
        trainer.fit(model := Model(), loader(), validation, ckpt_path=checkpoint)
        return model.seen

    return fit(), fit(folder / "False" / f"step={saved_at}.ckpt")


def fabric_runs(folder):
    import lightning

    fabric = lightning.Fabric(accelerator="cpu", devices=RANKS)
    fabric.launch()

    def fit(resume):
        torch.manual_seed(0)
        train, seen = fabric.setup_dataloaders(loader()), []
        state = {"loader": FabricState(train), "epoch": 0}
        if resume:
            fabric.load(folder / "state.ckpt", state)
        for epoch in range(state["epoch"], EPOCHS):
            for batch in train:
                seen.append(noted(batch))
                if len(seen) == SAVED_AT and not resume:
                    fabric.save(folder / "state.ckpt", state | {"epoch": epoch})
        return seen

    return fit(False), fit(True)


def accelerate_runs(folder, stateful=False):
    from accelerate import Accelerator, DataLoaderConfiguration

    def fit(resume):
        torch.manual_seed(0)
        config = DataLoaderConfiguration(use_seedable_sampler=True, use_stateful_dataloader=stateful)
        accelerator = Accelerator(cpu=True, dataloader_config=config)
        train, seen = accelerator.prepare(loader()), []
        if resume:
            accelerator.load_state(folder / "state")
        for epoch in range(resume, EPOCHS):
            train.set_epoch(epoch)
            skips = resume and epoch == 1 and not stateful
            for batch in accelerator.skip_first_batches(train, SAVED_AT - STEPS) if skips else train:
                seen.append(noted(batch))
                if len(seen) == SAVED_AT and not resume:
                    accelerator.save_state(folder / "state")
        accelerator.wait_for_everyone()
        return seen

    return fit(False), fit(True)


def trainer_runs(folder, train_loader=None):
    """`train_loader` gives a `Loader` for the trainer to use in place of its own."""
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.seen = torch.nn.Linear(1, 1), []

        def forward(self, **batch):
            self.seen.append(noted(batch))
            return {"loss": self.linear(batch["x"]).sum()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return train_loader() if train_loader else super().get_train_dataloader()

    def fit(checkpoint=None):
        arguments = transformers.TrainingArguments(
            folder / str(bool(checkpoint)),
            per_device_train_batch_size=BATCH,
            num_train_epochs=EPOCHS,
            save_steps=SAVED_AT,
            dataloader_num_workers=1,
            remove_unused_columns=False,
            use_cpu=True,
            disable_tqdm=True,
            report_to=[],
        )
        Trainer(model := Model(), arguments, train_dataset=Noise()).train(resume_from_checkpoint=checkpoint)
        return model.seen

    patch_transformers()
    return fit(), fit(str(folder / "False" / f"checkpoint-{SAVED_AT}"))


def trainer_with_loader_runs(folder):
    collate = torch.utils.data.default_collate
    return trainer_runs(folder, lambda: Loader(os.environ["ADDRESS"], batch_size=BATCH, collate_fn=collate))


RUNS = {
    "lightning": lightning_runs,
    "lightning-epoch": lambda folder: lightning_runs(folder, STEPS, every_n_train_steps=None),
    "lightning-epoch-no-validation": lambda folder: lightning_runs(folder, STEPS, False, None),
    "fabric": fabric_runs,
    "accelerate": accelerate_runs,
    "accelerate-stateful": lambda folder: accelerate_runs(folder, stateful=True),
    "trainer": trainer_runs,
    "trainer-with-loader": trainer_with_loader_runs,
}

if __name__ == "__main__":
    *names, top = sys.argv[1:]
    # One pool for all the runs, which would each start their own.
    with DataLoader(range(1), num_workers=1) as keeper:
        list(keeper)
        for name in names:
            whole, resumed = RUNS[name](Path(top, name))
            Path(top, f"{name}-{os.environ.get('RANK', 0)}.json").write_text(json.dumps([whole, resumed]))
