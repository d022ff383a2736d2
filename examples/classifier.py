"""Fine-tune a text classifier with the transformers Trainer."""

import argparse

from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, set_seed

import tokenmill
from tokenmill.loaders.torch import dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of classifier.yaml")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="it must suit the tokenizer")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="classifier", help="where the model is saved")
    arguments = parser.parse_args()

    set_seed(0)
    ds = tokenmill.open(arguments.dataset)
    train, dev = dataset(ds), dataset(tokenmill.open(arguments.dataset, "dev"))
    names = dict(enumerate(ds.labels["label"]))
    model = AutoModelForSequenceClassification.from_pretrained(arguments.model, id2label=names)
    settings = TrainingArguments(
        arguments.output,
        num_train_epochs=arguments.epochs,
        per_device_train_batch_size=16,
        logging_steps=2,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(model, settings, train_dataset=train, data_collator=train.collate)
    trainer.train()
    trainer.save_model()
    for entry in trainer.state.log_history:
        if "loss" in entry:
            print(f"loss {entry['loss']:.4f}")

    logits, labels, _ = trainer.predict(dev)
    right = (logits.argmax(-1) == labels).sum()
    print(f"right on {right} of {len(dev)} dev records")


if __name__ == "__main__":
    main()
