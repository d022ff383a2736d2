"""Fine-tune distilgpt2 on packed prompts and completions. Only the completions count in the loss."""

import argparse

from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import tokenmill
from tokenmill.loaders.torch import dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of finetune_packed.yaml")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="it must suit the tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--output", default="finetuned", help="where the model is saved")
    arguments = parser.parse_args()

    train = dataset(tokenmill.open(arguments.dataset))
    model = AutoModelForCausalLM.from_pretrained(arguments.model)
    settings = TrainingArguments(
        arguments.output,
        max_steps=arguments.steps,
        per_device_train_batch_size=1,
        learning_rate=1e-4,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    # This collator is what keeps a row's documents from attending to each other.
    trainer = Trainer(model, settings, train_dataset=train, data_collator=train.collate)
    trainer.train()
    trainer.save_model()
    for entry in trainer.state.log_history:
        if "loss" in entry:
            print(f"loss {entry['loss']:.4f}")


if __name__ == "__main__":
    main()
