"""Fine-tune a chat model on packed conversations, then show that packing leaves the loss as it is."""

import argparse
from itertools import islice

import torch
from transformers import AutoModelForCausalLM

import tokenmill
from tokenmill.loaders.torch import loader


def packed_loss(model, batch):
    # transformers keeps conversations apart by their position_ids, but only with no attention_mask and no cache.
    inputs = {key: batch[key].to(model.device) for key in ("input_ids", "position_ids", "labels")}
    return model(**inputs, use_cache=False).loss


def loss_one_by_one(model, batch):
    """The same mean over the trained tokens, with each conversation alone in a call of the model."""
    lengths, total, trained = batch["cu_seq_lens_q"].diff().tolist(), 0, 0
    pieces = (batch[key].to(model.device).flatten().split(lengths) for key in ("input_ids", "labels"))
    for ids, labels in zip(*pieces, strict=True):
        if count := (labels != -100).sum():  # padding has none
            total += model(input_ids=ids[None], labels=labels[None]).loss * count
            trained += count
    return total / trained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of conversations.yaml")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="it must suit the tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.rate)
    batches = iter(loader(tokenmill.open(arguments.dataset), batch_size=1, epochs=None))

    model.train()
    for batch in islice(batches, arguments.steps):
        loss = packed_loss(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")

    model.eval().requires_grad_(False)
    batch = next(batches)
    print(f"packed {packed_loss(model, batch):.6f}, one by one {loss_one_by_one(model, batch):.6f}")


if __name__ == "__main__":
    main()
