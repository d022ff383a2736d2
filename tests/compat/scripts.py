"""The two commands' steps in the test's own process, with a thread pool in place of Prefect."""

from pathlib import Path

from tests.support.building import runner_for
from tokenmill.compat import pair_script, window_script
from tokenmill.compat.staging import tidy
from tokenmill.compat.window_file import write_windows
from tokenmill.core.runtime import Runtime
from tokenmill.recipe.changes import STAGES

WINDOWS = {"min_length": 10, "n_ctx": 8, "batch_size": 1, "pad": 0, "epochs": 1}
WINDOWS |= {"tail": "overlap", "keep_last_group": False, "shuffle": False, "seed": 0}
PAIRS = {"max_voc_length": 10000, "min_word_appear": 1, "max_sentence_length": 50, "segmenter": "characters"}


def _source(folder, content, name):
    path = Path(folder, name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def _perform(build, attempt):
    with runner_for(build) as run:
        result = run.attempt(lambda: attempt(run))
    tidy(build, run.journal.keys())
    return result | {"steps": run.journal.counts(STAGES)}


def prepare_data(folder, content, model, *, name="raw.txt", workers=2, **changes):
    """Writes `tokenized.tfrecord` in the folder."""
    options = window_script.Options(**WINDOWS | changes)
    build = window_script.window_build(_source(folder, content, name), str(folder), model, Runtime(workers))
    return _perform(
        build, lambda run: write_windows(build, window_script.encode_documents(run, build, options.min_length), options)
    )


def prepare_pairs(folder, content, *, name="pairs.tsv", workers=2, **changes):
    """Writes `corpus.pth` in the folder."""
    options = pair_script.Options(**PAIRS | changes)
    build = pair_script.pair_build(_source(folder, content, name), f"{folder}/corpus.pth", options, Runtime(workers))
    return _perform(
        build, lambda run: pair_script.write_pairs(build, pair_script.rank_words(run, build, options), options)
    )
