"""Real trainers on tiny models. Each trains for two epochs, then resumes from its checkpoints and trains to the end.

As a script, `trainers.py FAMILY FOLDER` is one of two processes, which runs the jobs in FOLDER/jobs.json.
"""

import json
import os
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import transformers
from torch.utils.data import DataLoader, DistributedSampler

import tokenmill
from tokenmill.loaders.torch import dataset, loader

EPOCHS, BATCH_SIZE, MIDWAY = 2, 16, 1
_SIZES = {"vocab_size": 400, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_LLAMA = "llama", _SIZES | {"intermediate_size": 16, "initializer_range": 0.2}
_BERT = "bert", _SIZES | {"intermediate_size": 16, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
_T5 = "t5", _SIZES | {"d_ff": 16, "d_kv": 8, "num_decoder_layers": 1, "dropout_rate": 0, "decoder_start_token_id": 0}
TASKS = {
    "causal": ("CausalLM", *_LLAMA, {}),
    "packed": ("CausalLM", *_LLAMA, {}),
    "chat": ("CausalLM", *_LLAMA, {}),
    "classification": ("SequenceClassification", "bert", _BERT[1] | {"num_labels": 3}, {"labels": "intent"}),
    "tagging": ("TokenClassification", *_BERT, {"labels": "slots"}),
    "translation": ("Seq2SeqLM", *_T5, {}),
}


def model_for(task):
    head, family, sizes, _ = TASKS[task]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes)
    return getattr(transformers, f"AutoModelFor{head}").from_config(config)


def rows_in(batch):
    """Each row's ids, without the padding that a mask marks."""
    masks = batch.get("attention_mask", torch.ones_like(batch["input_ids"]))
    return [ids[mask.bool()].tolist() for ids, mask in zip(batch["input_ids"], masks, strict=True)]


class Job:
    """One trainer on one dataset, which it is `given` as a "dataset" or as a "loader"."""

    def __init__(self, trainer, task, given, path, folder):
        self.trainer, self.task, self.given, self.folder = trainer, task, given, Path(folder)
        self.ds = tokenmill.open(path)
        self.rows = dataset(self.ds, **TASKS[task][3])

    def run(self):
        """The rows that this process trained on, and how far each resumed run ends from the unbroken one."""
        unbroken, seen, checkpoints = self._train(None)
        gaps = [float((self._train(checkpoint)[0] - unbroken).abs().max()) for checkpoint in checkpoints]
        return {"seen": seen, "gaps": gaps, "moved": float((unbroken - _weights(model_for(self.task))).abs().max())}

    def _train(self, checkpoint):
        model, seen = model_for(self.task), []
        model.register_forward_pre_hook(lambda _, __, batch: seen.extend(rows_in(batch)), with_kwargs=True)
        checkpoints = TRAINERS[self.trainer](self, model, checkpoint)
        return _weights(model), seen, checkpoints

    def inputs(self, batch):
        return batch if self.given == "dataset" else {key: batch[key] for key in ("input_ids", "labels")}


def _weights(model):
    return torch.cat([weights.detach().flatten() for weights in model.parameters()])


def _places(steps):
    """Where to resume: within the first epoch, on its last batch, and within the second."""
    return [MIDWAY, steps, steps + MIDWAY]


def with_transformers(job, model, checkpoint):
    kind = "Seq2Seq" if job.task == "translation" else ""
    settings = getattr(transformers, f"{kind}TrainingArguments")(
        job.folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=0.01,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )

    class Saving(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = not checkpoint and state.global_step in _places(state.max_steps // EPOCHS)

    class WithLoader(transformers.Trainer):
        def get_train_dataloader(self):
            return self.train_dataset

        def compute_loss(self, model, inputs, *others, **keywords):
            return super().compute_loss(model, job.inputs(inputs), *others, **keywords)

    if job.given == "dataset":
        make = getattr(transformers, f"{kind}Trainer")
        trainer = make(model, settings, train_dataset=job.rows, data_collator=job.rows.collate)
    else:
        trainer = WithLoader(model, settings, train_dataset=loader(job.ds, BATCH_SIZE))
    trainer.add_callback(Saving)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.accelerator.wait_for_everyone()
    return [str(job.folder / f"checkpoint-{step}") for step in _places(trainer.state.global_step // EPOCHS)]


def with_accelerate(job, model, checkpoint):
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))
    if job.given == "dataset":
        batches = DataLoader(job.rows, BATCH_SIZE, shuffle=True, collate_fn=job.rows.collate)
    else:
        batches = loader(job.ds, BATCH_SIZE)
    model, optimizer, batches = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01), batches)
    if job.given == "loader":
        accelerator.register_for_checkpointing(batches)
    steps, step = len(batches), checkpoint or 0
    if checkpoint:
        accelerator.load_state(job.folder / str(checkpoint), map_location="cpu")
    for epoch in range(step // steps, EPOCHS):
        active = batches
        if job.given == "dataset":
            batches.set_epoch(epoch)
            active = accelerator.skip_first_batches(batches, step % steps)
        for batch in active:
            accelerator.backward(model(**job.inputs(batch)).loss)
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if not checkpoint and step in _places(steps):
                accelerator.save_state(job.folder / str(step), safe_serialization=False)
    accelerator.wait_for_everyone()
    return _places(steps)


def with_lightning(job, model, checkpoint, devices=1):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**job.inputs(batch)).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.01)

    if job.given == "loader":
        batches = loader(job.ds, BATCH_SIZE)
    elif devices == 1:  # Lightning saves no random state, so the order must follow from the epoch
        batches = DataLoader(
            job.rows, BATCH_SIZE, sampler=DistributedSampler(job.rows, 1, 0), collate_fn=job.rows.collate
        )
    else:
        batches = DataLoader(job.rows, BATCH_SIZE, shuffle=True, collate_fn=job.rows.collate)
    saving = [
        ModelCheckpoint(job.folder, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(job.folder, "{epoch}", save_top_k=-1),
    ]
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        max_epochs=EPOCHS,
        enable_checkpointing=not checkpoint,
        callbacks=[] if checkpoint else saving,
        **quiet,
    )
    trainer.fit(Module(), batches, ckpt_path=checkpoint)
    # Within an epoch, Lightning can resume only a loader that saves its position.
    steps = _places(trainer.global_step // EPOCHS) if job.given == "loader" else []
    return [job.folder / "epoch=0.ckpt", *(job.folder / f"step={step}.ckpt" for step in steps)]


TRAINERS = {"transformers": with_transformers, "accelerate": with_accelerate, "lightning": with_lightning}


def refusals(ds, folder):
    """What is said to those who would deal a loader's batches to the ranks again."""
    from accelerate.data_loader import prepare_data_loader

    settings = transformers.TrainingArguments(folder, use_cpu=True, report_to="none")
    ways = {
        "Trainer": lambda: transformers.Trainer(model_for("causal"), settings, train_dataset=loader(ds)).train(),
        "prepare_data_loader": lambda: prepare_data_loader(loader(ds)),
    }
    found = {}
    for name, way in ways.items():
        try:
            way()
        except tokenmill.InputError as error:
            found[name] = str(error)
    return found


def main(family, folder):
    # The ranks meet through a file, since torch's TCP store would listen on every interface.
    start = partial(torch.distributed.init_process_group, init_method=f"file://{folder}/ranks")
    jobs, results = json.loads(Path(folder, "jobs.json").read_text()), {}
    torch.set_num_threads(1)
    if family == "lightning":  # which starts the second process and the group itself, after the first loader is made
        torch.distributed.init_process_group = start
        TRAINERS["lightning"] = partial(with_lightning, devices=2)
    else:
        early = loader(ds := tokenmill.open(next(iter(jobs.values()))[-1]), BATCH_SIZE)
        results["before the group"] = [row for batch in early for row in batch["index"].tolist()]
        start("gloo", rank=int(os.environ["RANK"]), world_size=2)
        results["refusals"] = refusals(ds, folder)
    for name, job in jobs.items():
        results[name] = Job(*job, Path(folder, name)).run()
    Path(folder, f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def counted(rows):
    return Counter(map(tuple, rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
