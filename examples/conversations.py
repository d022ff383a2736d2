"""Fine-tune a chat model on packed conversations, then show that packing leaves the loss as it is."""

import argparse

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import tokenmill
from tokenmill.loaders.torch import dataset


def loss_one_by_one(model, batch):
    """The same mean over the trained tokens, with each conversation alone in a call of the model."""
    lengths, total, trained = batch["cu_seq_lens_q"].diff().tolist(), 0, 0
    pieces = (batch[key].flatten().split(lengths) for key in ("input_ids", "labels"))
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
    parser.add_argument("--output", default="assistant", help="where the model is saved")
    arguments = parser.parse_args()

    train = dataset(tokenmill.open(arguments.dataset))
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    settings = TrainingArguments(
        arguments.output,
        max_steps=arguments.steps,
        per_device_train_batch_size=1,
        learning_rate=arguments.rate,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(model, settings, train_dataset=train, data_collator=train.collate)
    trainer.train()
    trainer.save_model()
    for entry in trainer.state.log_history:
        if "loss" in entry:
            print(f"loss {entry['loss']:.4f}")

    model.cpu().eval().requires_grad_(False)
    batch = train.collate([train[0]])
    print(f"packed {model(**batch).loss:.6f}, one by one {loss_one_by_one(model, batch):.6f}")


if __name__ == "__main__":
    main()
