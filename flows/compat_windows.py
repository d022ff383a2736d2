"""The flow `prepare-data`: documents in, one TFRecord file of fixed windows out, as the window script made it."""

import os
from typing import Any, Literal

from tokenmill.compat.checking import checked
from tokenmill.compat.spm_model import open_model
from tokenmill.compat.staging import tidy
from tokenmill.compat.window_file import write_windows
from tokenmill.compat.window_script import FILE_NAME, Options, encode_documents, summary_of, window_job
from tokenmill.faults import worded
from tokenmill.releases.output import running
from tokenmill.runtime import Runtime
from tokenmill.service.connection import Connection
from tokenmill.service.served_flow import ServedFlow, handing_over, reported, take_job
from tokenmill.tasks.runner import task_runner
from tokenmill.tasks.stages import run_as_task


@reported
def prepare_windows(
    raw_data_path: str, save_tfrecord_path: str, spm_model_path: str, options: Options
) -> dict[str, Any]:
    """Encode a file of documents once, and write each epoch's windows to tokenized.tfrecord."""
    job = take_job(lambda: window_job(raw_data_path, save_tfrecord_path, open_model(spm_model_path), Runtime.of()))
    with running(job.store.output), task_runner(job) as run:

        def attempt() -> dict[str, dict[str, int]]:
            documents = encode_documents(job, options.min_length, run)
            return run_as_task("write", lambda: write_windows(job, documents, options))

        counts = run.healing(attempt)
    tidy(job, run.keys())
    steps = {stage: tally.model_dump() for stage, tally in run.counts().items() if tally.ran or tally.cached}
    return {"path": os.path.join(save_tfrecord_path, FILE_NAME), **counts, "steps": steps}


prepare_data = ServedFlow(prepare_windows, name="prepare-data", persist_result=False)


def build_tfrecord(
    raw_data_path: str | os.PathLike[str],
    save_tfrecord_path: str | os.PathLike[str],
    spm_model: Any,
    min_length: int,
    n_ctx: int,
    batch_size: int,
    pad: int = 0,
    epochs: int = 1,
    *,
    tail: Literal["overlap", "pad"] = "overlap",
    keep_last_group: bool = False,
    shuffle: bool = True,
    seed: int = 0,
) -> dict[str, Any]:
    """Run the flow with a loaded SentencePieceProcessor. Prints what the command prints, and returns its --json."""
    sizes = {"min_length": min_length, "n_ctx": n_ctx, "batch_size": batch_size, "pad": pad, "epochs": epochs}
    options = checked(
        Options, sizes | {"tail": tail, "keep_last_group": keep_last_group, "shuffle": shuffle, "seed": seed}
    )
    source, folder = os.fspath(raw_data_path), os.fspath(save_tfrecord_path)
    with worded():
        job = window_job(source, folder, spm_model, Runtime.of())
    with Connection() as connection, connection.settings(), handing_over(job):
        result: dict[str, Any] = prepare_data(source, folder, "(a loaded processor)", options)
    print(summary_of(result))
    return result
