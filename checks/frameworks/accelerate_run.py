"""An Accelerate script that notes what it is given, and resumes from mid-epoch. Arguments: ADDRESS FOLDER."""

import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from queuesvc.torch import Loader

address, folder = sys.argv[1:]
train = Loader(address, batch_size=4)  # before there is a process group
accelerator = Accelerator(cpu=True)
val = Loader(address, "val", batch_size=4, evaluation=True, device=accelerator.device)
torch.manual_seed(0)
model = torch.nn.Linear(3, 3)
optimizer = torch.optim.SGD(model.parameters(), 0.3, momentum=0.5)
model, optimizer, train = accelerator.prepare(model, optimizer, train)
val = accelerator.prepare_data_loader(val)
accelerator.register_for_checkpointing(train)


def fit(save_after=None):
    trained = []
    for epoch in range(train.epoch, 3):
        train.set_epoch(epoch)
        for batch in train:
            batch = send_to_device(batch, accelerator.device)
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.cross_entropy(model(batch.images.mean((2, 3))), batch.labels))
            optimizer.step()
            trained.append(batch.positions.tolist())
            if len(trained) == save_after:
                accelerator.save_state(Path(folder, "state"))
    return {"trained": trained, "weights": accelerator.unwrap_model(model).weight.tolist()}


notes = fit(save_after=len(train) + 2)
accelerator.wait_for_everyone()
accelerator.load_state(Path(folder, "state"))
notes |= {"resumed": fit(), "steps": len(train), "validated": []}
with torch.no_grad():
    for batch in val:
        right = model(batch.images.mean((2, 3))).argmax(1) == batch.labels
        indices, right, valid = accelerator.gather_for_metrics((batch.indices, right, batch.valid))
        notes["validated"] += zip(indices[valid].tolist(), right[valid].tolist(), strict=True)
Path(folder, f"{accelerator.process_index}.json").write_text(json.dumps(notes))
accelerator.end_training()
