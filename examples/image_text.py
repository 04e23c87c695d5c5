"""An image encoder and a text encoder, trained as CLIP's are. The daemon's workers tokenise the captions.

python examples/image_text.py           # drawn shapes
python examples/image_text.py SOURCE    # pictures with captions: text files, metadata.jsonl, COCO, tar shards

Of a source with splits, only `train` is read. A fifth of it is held out.
"""

import convnet
import shapes
import tokens
import torch
import training
from torch import Tensor, nn

import queuesvc
from queuesvc.torch import Batch, Loader

DIMENSIONS = 32
ENDING = [{"op": "python", "call": "tokens:tokenise", "sample": True}, {"op": "normalize", "mean": 0.5, "std": 0.25}]
RECIPE = {
    "targets": ["caption"],
    "steps": [{"op": "random_resized_crop", "scale": [0.9, 1]}, *ENDING],
    "eval_steps": [{"op": "cover"}, {"op": "center_crop"}, *ENDING],
}


class Encoders(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.images = training.image_encoder(DIMENSIONS)
        self.words = nn.EmbeddingBag(tokens.VOCABULARY, DIMENSIONS, padding_idx=tokens.PADDING)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.images(batch.images), self.words(batch.fields["tokens"])

    def loss(self, batch: Batch) -> Tensor:
        return training.contrastive_loss(*self(batch))


@torch.no_grad()
def matched_captions(model: Encoders, loader: Loader) -> str:
    """How often the caption of the batch that is nearest to an image has the text of its own."""
    right = 0
    for batch in loader:
        nearest, captions = training.similarities(*model(batch)).argmax(1), batch.captions or []
        right += sum(captions[chosen] == own for chosen, own in zip(nearest, captions, strict=True))
    total = len(loader.dataset)
    return f"{right / total:.1%} of {total} held-out images matched, in batches of up to {loader.batch_size}"


def run(source: str, steps: int, batch_size: int, size: int, seed: int) -> None:
    # Only a daemon's own configuration can name a Python step. Clients ask for the recipe by its name.
    config = {"datasets": {"train": {"path": source}}, "recipes": {"tokenised": RECIPE}}
    with queuesvc.serve(config) as daemon, queuesvc.connect(daemon) as client:
        train, val = convnet.splits(client)
        train_loader = Loader(client, batch_size=batch_size, recipe="tokenised", size=size, seed=seed, **train)
        val_loader = Loader(client, batch_size=batch_size, recipe="tokenised", size=size, **val)

        model = Encoders().eval()
        print(f"untrained: {matched_captions(model, val_loader)}")
        training.fit(model, train_loader, model.loss, steps)
        print(f"trained: {matched_captions(model, val_loader)}")


if __name__ == "__main__":
    training.main(training.parser(__doc__, size=32, batch_size=32), shapes.draw_captioned, run)
