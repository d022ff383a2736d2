"""Fine-tune a text classifier with the transformers Trainer, on batches of similar length."""

import argparse
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, set_seed

import tokenmill
from tokenmill.loaders.torch import loader


class BucketTrainer(Trainer):
    """Takes whole batches from tokenmill's loader, which has already shuffled them and dealt them to the ranks."""

    def get_train_dataloader(self) -> torch.utils.data.DataLoader:
        return self.train_dataset

    def compute_loss(self, model: Any, inputs: dict[str, torch.Tensor], *_: Any, **__: Any) -> torch.Tensor:
        return model(input_ids=inputs["text"], attention_mask=inputs["text_mask"], labels=inputs["label"]).loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of classifier.yaml")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="it must suit the tokenizer")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="classifier", help="where the model is saved")
    arguments = parser.parse_args()

    set_seed(0)
    # The arguments come first: under torchrun they start the process group, from which the loader takes its rank.
    # The loader gives every epoch, each in a new order, so to the Trainer they are one.
    settings = TrainingArguments(
        arguments.output, num_train_epochs=1, logging_steps=2, save_strategy="no", report_to="none"
    )
    train, dev = (tokenmill.open(arguments.dataset, split) for split in ("train", "dev"))
    names = dict(enumerate(train.labels["label"]))
    model = AutoModelForSequenceClassification.from_pretrained(arguments.model, id2label=names)
    trainer = BucketTrainer(model, settings, train_dataset=loader(train, batch_size=16, epochs=arguments.epochs))
    trainer.train()
    trainer.save_model()
    for entry in trainer.state.log_history:
        if "loss" in entry:
            print(f"loss {entry['loss']:.4f}")

    model.eval().requires_grad_(False)
    right = 0
    for batch in loader(dev, batch_size=64, shuffle=False, world_size=1):
        logits = model(batch["text"].to(model.device), batch["text_mask"].to(model.device)).logits
        right += int((logits.argmax(-1).cpu() == batch["label"]).sum())
    print(f"right on {right} of {len(dev)} dev records")


if __name__ == "__main__":
    main()
