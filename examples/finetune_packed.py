"""Fine-tune distilgpt2 on packed prompts and completions. Only the completions count in the loss."""

import argparse
from itertools import islice

import torch
from transformers import AutoModelForCausalLM

import tokenmill
from tokenmill.loaders.torch import loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of finetune_packed.yaml")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="it must suit the tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--output", help="where the model is saved")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(arguments.model).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    for batch in islice(loader(tokenmill.open(arguments.dataset), batch_size=1, epochs=None), arguments.steps):
        # transformers keeps documents apart by their position_ids, but only with no attention_mask and no cache.
        inputs = {key: batch[key].to(device) for key in ("input_ids", "position_ids", "labels")}
        loss = model(**inputs, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")

    if arguments.output:
        model.save_pretrained(arguments.output)


if __name__ == "__main__":
    main()
