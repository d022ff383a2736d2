"""Direct preference optimisation (DPO): move a chat model toward chosen answers, and away from rejected ones."""

import argparse
from copy import deepcopy
from itertools import islice

import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM

import tokenmill
from tokenmill.loaders.torch import loader

BETA = 0.1


def log_probability(model, batch, field):
    """Of each row's answer, given its prompt."""
    ids, mask, labels = (batch[field + suffix].to(model.device) for suffix in ("", "_mask", "_labels"))
    logits = model(input_ids=ids, attention_mask=mask, use_cache=False).logits
    return -functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="none").sum(dim=1)


def margin(model, batch):
    return log_probability(model, batch, "chosen") - log_probability(model, batch, "rejected")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of preferences.yaml")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="it must suit the tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=1e-5, help="the learning rate")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    # The model stays in evaluation mode, since dropout would set it apart from the reference before any step.
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)
    reference = deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.rate)

    for batch in islice(loader(tokenmill.open(arguments.dataset), batch_size=4, epochs=None), arguments.steps):
        loss = -functional.logsigmoid(BETA * (margin(model, batch) - margin(reference, batch))).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
