"""Train a small Llama on a mix, and print each source's validation loss.

With --checkpoint, a second run goes on where the first stopped, even if the recipe's mix has changed meanwhile.
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import tokenmill
from tokenmill.loaders.torch import loader


def loss_of(model: LlamaForCausalLM, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """With positions by document, and no cache or mask, a row's documents do not attend to each other."""
    inputs = {key: batch[key].to(model.device) for key in ("input_ids", "position_ids", "labels")}
    return model(**inputs, use_cache=False).loss


@torch.no_grad()
def validation_loss(model: LlamaForCausalLM, dataset: str, source: str) -> float:
    """The mean over tokens, so a short last batch counts for no more than it holds."""
    total = tokens = 0
    for batch in loader(tokenmill.open(dataset, "val", source=source), shuffle=False, position_ids=True):
        if count := int((batch["labels"] != -100).sum()):
            total, tokens = total + count * loss_of(model, batch).item(), tokens + count
    return total / tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of smollm.yaml")
    parser.add_argument("--steps", type=int, help="stop after so many; by default, at the end of the mix")
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--rate", type=float, default=0.001)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    ds, width = tokenmill.open(arguments.dataset), arguments.width
    batches = loader(ds, batch_size=16, position_ids=True)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=ds.tokenizer.vocab_size, **sizes))
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.rate)
    if arguments.checkpoint and arguments.checkpoint.exists():
        saved = torch.load(arguments.checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.continue_from(saved["batches"])

    for batch in islice(batches, arguments.steps):
        loss = loss_of(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")

    if arguments.checkpoint:
        parts = {"model": model, "optimizer": optimizer, "batches": batches}
        torch.save({name: part.state_dict() for name, part in parts.items()}, arguments.checkpoint)
    print(", ".join(f"{name} {validation_loss(model, arguments.dataset, name):.4f}" for name in ds.sources))


if __name__ == "__main__":
    main()
