"""The flow `prepare-pairs`: a file of question TAB answer in, the pair loader's corpus.pth out."""

from typing import Any

from tokenmill.compat.pair_script import Options, pair_build, rank_words, write_pairs
from tokenmill.core.display import dataset_name
from tokenmill.core.faults import retry_transient
from tokenmill.core.runtime import Runtime
from tokenmill.service.served_flow import ServedFlow
from tokenmill.tasks.caching import corpus_task
from tokenmill.tasks.one_file import make_file

_write = corpus_task(write_pairs).with_options(name="write", task_run_name="write")


def prepare_corpus(file: str, output: str, options: Options, workers: int | None = None) -> dict[str, Any]:
    """Clean and segment pairs of sentences, number their words, and save both for the pair loader."""
    build = retry_transient(lambda: pair_build(file, output, options, Runtime.of(workers)))
    made = make_file(build, lambda run: run.here(_write, build, rank_words(build, options, run), options))
    return {"path": output, **made}


prepare_pairs = ServedFlow.of(prepare_corpus, "prepare-pairs", lambda output, **_: dataset_name(output))
