"""The flow `prepare-pairs`: a file of question TAB answer in, the pair loader's corpus.pth out."""

from typing import Any

from tokenmill.compat.pair_script import Options, pair_job, rank_words, write_pairs
from tokenmill.compat.staging import tidy
from tokenmill.releases.output import running
from tokenmill.runtime import Runtime
from tokenmill.service.served_flow import ServedFlow, reported, take_job
from tokenmill.tasks.runner import task_runner
from tokenmill.tasks.stages import run_as_task


@reported
def prepare_corpus(file: str, output: str, options: Options) -> dict[str, Any]:
    """Clean and segment pairs of sentences, number their words, and save both for the pair loader."""
    job = take_job(lambda: pair_job(file, output, options, Runtime.of()))
    with running(job.store.output), task_runner(job) as run:

        def attempt() -> dict[str, Any]:
            ranked = rank_words(job, options, run)
            return run_as_task("write", lambda: write_pairs(job, ranked, options))

        counts = run.healing(attempt)
    tidy(job, run.keys())
    steps = {stage: tally.model_dump() for stage, tally in run.counts().items() if tally.ran or tally.cached}
    return {"path": output, **counts, "steps": steps}


prepare_pairs = ServedFlow(prepare_corpus, name="prepare-pairs", persist_result=False)
