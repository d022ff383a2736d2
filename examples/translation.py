"""Fine-tune T5 on WMT's layout, where each record is {"translation": {"en": …, "de": …}}."""

import argparse

from transformers import AutoModelForSeq2SeqLM, Seq2SeqTrainer, Seq2SeqTrainingArguments

import tokenmill
from tokenmill.loaders.torch import dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of translation.yaml")
    parser.add_argument("--model", default="google-t5/t5-small", help="it must suit the tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=3e-4, help="the learning rate")
    parser.add_argument("--output", default="translator", help="where the model is saved")
    arguments = parser.parse_args()

    ds = tokenmill.open(arguments.dataset)
    train = dataset(ds, inputs="source", labels="target")
    model = AutoModelForSeq2SeqLM.from_pretrained(arguments.model)
    settings = Seq2SeqTrainingArguments(
        arguments.output,
        max_steps=arguments.steps,
        per_device_train_batch_size=16,
        learning_rate=arguments.rate,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = Seq2SeqTrainer(model, settings, train_dataset=train, data_collator=train.collate)
    trainer.train()
    trainer.save_model()
    for entry in trainer.state.log_history:
        if "loss" in entry:
            print(f"loss {entry['loss']:.4f}")

    source = train[0]["input_ids"]
    (translated,) = model.eval().generate(source[None].to(model.device), max_new_tokens=64).tolist()
    print(f"{ds.tokenizer.decode(source.tolist())!r} -> {ds.tokenizer.decode(translated[1:])!r}")


if __name__ == "__main__":
    main()
