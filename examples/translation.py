"""Fine-tune T5 on WMT's layout, where each record is {"translation": {"en": …, "de": …}}."""

import argparse
from itertools import islice

import torch
from transformers import AutoModelForSeq2SeqLM

import tokenmill
from tokenmill.loaders.torch import loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of translation.yaml")
    parser.add_argument("--model", default="google-t5/t5-small", help="it must suit the tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=3e-4, help="the learning rate")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForSeq2SeqLM.from_pretrained(arguments.model).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=arguments.rate)
    dataset = tokenmill.open(arguments.dataset)

    for batch in islice(loader(dataset, batch_size=16, epochs=None), arguments.steps):
        labels = batch["target"].masked_fill(~batch["target_mask"], -100)
        loss = model(batch["source"].to(device), batch["source_mask"].to(device), labels=labels.to(device)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")

    source = dataset[0]["source"].tolist()
    (translated,) = model.eval().generate(torch.tensor([source], device=device), max_new_tokens=64).tolist()
    print(f"{dataset.tokenizer.decode(source)!r} -> {dataset.tokenizer.decode(translated[1:])!r}")


if __name__ == "__main__":
    main()
