"""The flow `prepare-pairs`: a file of question TAB answer in, the pair loader's corpus.pth out."""

from typing import Any

from tokenmill.compat.pair_script import Options, pair_build, rank_words, write_pairs
from tokenmill.core.display import dataset_name
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import retry_transient
from tokenmill.engine.runner import Runner
from tokenmill.service.runner import make_file
from tokenmill.service.served_flow import ServedFlow


def prepare_corpus(file: str, output: str, options: Options, workers: int | None = None) -> dict[str, Any]:
    """Clean and segment pairs of sentences, number their words, and save both for the pair loader."""
    build = retry_transient(lambda: pair_build(file, output, options, Runtime.of(workers)))

    def pipeline(run: Runner) -> dict[str, Any]:
        ranked = rank_words(run, build, options)

        def write() -> dict[str, Any]:
            return write_pairs(build, ranked, options)

        return run.call(write)

    return {"path": output, **make_file(build, pipeline)}


prepare_pairs = ServedFlow.of(prepare_corpus, "prepare-pairs", lambda output, **_: dataset_name(output))
