"""Train a tiny language model in PyTorch. With --checkpoint, a second run goes on at the very next row."""

import argparse
from itertools import islice
from pathlib import Path

import torch
from torch import nn

import tokenmill
from tokenmill.loaders.torch import loader


class LanguageModel(nn.Module):
    def __init__(self, vocab_size: int, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width)
        self.recur = nn.GRU(width, width, batch_first=True)
        self.predict = nn.Linear(width, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.predict(self.recur(self.embed(ids))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of language_model.yaml")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    ds = tokenmill.open(arguments.dataset)
    batches = loader(ds, batch_size=16, epochs=None)
    model = LanguageModel(ds.tokenizer.vocab_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "batches": batches}
    if arguments.checkpoint and arguments.checkpoint.exists():
        for name, state in torch.load(arguments.checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    for batch in islice(batches, arguments.steps):
        # Labels are not shifted. They are -100 on padding, which the loss leaves out.
        logits = model(batch["input_ids"][:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"][:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")

    if arguments.checkpoint:
        torch.save({name: part.state_dict() for name, part in parts.items()}, arguments.checkpoint)


if __name__ == "__main__":
    main()
