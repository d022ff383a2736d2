"""The flow `prepare-data`: documents in, one TFRecord file of fixed windows out, as the window script made it."""

import os
from typing import Any, Literal

from tokenmill.compat.checking import checked
from tokenmill.compat.window_file import write_windows
from tokenmill.compat.window_script import FILE_NAME, Options, encode_documents, model_proto, summary_of, window_build
from tokenmill.core.display import dataset_name
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import retry_transient
from tokenmill.engine.runner import Runner
from tokenmill.service.runner import make_file
from tokenmill.service.served_flow import ServedFlow


def prepare_windows(
    raw_data_path: str, save_tfrecord_path: str, spm_model: Any, options: Options, workers: int | None = None
) -> dict[str, Any]:
    """Encode a file of documents once, and write each epoch's windows to tokenized.tfrecord."""
    build = retry_transient(lambda: window_build(raw_data_path, save_tfrecord_path, spm_model, Runtime.of(workers)))

    def pipeline(run: Runner) -> dict[str, Any]:
        documents = encode_documents(run, build, options.min_length)

        def write() -> dict[str, Any]:
            return write_windows(build, documents, options)

        return run.call(write)

    return {"path": os.path.join(save_tfrecord_path, FILE_NAME), **make_file(build, pipeline)}


prepare_data = ServedFlow.of(
    prepare_windows, "prepare-data", lambda save_tfrecord_path, **_: dataset_name(save_tfrecord_path)
)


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
    model_proto(spm_model)  # refuses anything else, before a server is started
    result: dict[str, Any] = prepare_data(raw_data_path, save_tfrecord_path, spm_model, options)
    print(summary_of(result))
    return result
