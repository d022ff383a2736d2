"""The commands that stand in for other programs: prepare-data and prepare-pairs. Their flags keep the old spellings."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from tokenmill.cli.examples import add_command
from tokenmill.core.runtime import Runtime


def register(commands: Any) -> None:
    """Add both commands to argparse's subparsers."""

    def command(name: str, summary: str) -> ArgumentParser:
        added = add_command(commands, name, summary)
        added.set_defaults(function=f"compat.{name.replace('-', '_')}")
        return added

    def option(added: ArgumentParser, flag: str, default: str | int, meaning: str, **others: Any) -> None:
        others = others or {"metavar": "N" if isinstance(default, int) else "PATH"}
        meaning = f"{meaning} (default: {default})"
        added.add_argument(flag, type=type(default), default=default, help=meaning, **others)

    data = command("prepare-data", "cut documents into fixed windows, in one file for TensorFlow")
    option(data, "--spm_model_path", "spm_model/ch.model", "the SentencePiece model")
    option(data, "--raw_data_path", "data/train_test.txt", "one JSON list a line, whose first item is a document")
    option(data, "--save_tfrecord_path", "data/tokenized/", "the folder for tokenized.tfrecord")
    option(data, "--min_length", 10, "keep documents of more characters than this, counting two markers")
    option(data, "--n_ctx", 512, "the ids in a window")
    option(data, "--batch_size", 8, "the lanes, for Transformer-XL; 1 for GPT-2")
    option(data, "--pad", 0, "the id that fills a window")
    option(data, "--epochs", 1, "the passes written to the file")
    option(data, "--tail", "overlap", "how a long document's last window is filled", choices=("overlap", "pad"))
    data.add_argument("--keep_last_group", action="store_true", help="complete a short last group with empty lanes")
    data.add_argument("--no_shuffle", dest="shuffle", action="store_false", help="keep the file's order")
    option(data, "--seed", 0, "decides each epoch's order")

    pairs = command("prepare-pairs", "turn questions and answers into a corpus for the pair loader")
    pairs.add_argument("file", metavar="FILE", help="a question, a tab and an answer on each line")
    option(pairs, "--output", "corpus.pth", "the file to write")
    option(pairs, "--max_voc_length", 10000, "the most words to number")
    option(pairs, "--min_word_appear", 10, "the least count of a word that is numbered")
    option(pairs, "--max_sentence_length", 50, "the most words kept of a sentence")
    option(pairs, "--segmenter", "jieba", "what cuts a sentence into words", choices=("jieba", "characters"))

    for added in (data, pairs):
        added.add_argument("--workers", type=int, metavar="N", help="steps at once (default: one for each core)")
        added.add_argument("--verbose", action="store_true", help="show Prefect's log lines")
        added.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")


def _options(model: Any, arguments: Namespace) -> Any:
    from tokenmill.compat.checking import checked

    return checked(model, {name: getattr(arguments, name) for name in model.model_fields}, "--")


def prepare_data(arguments: Namespace) -> None:
    from tokenmill.cli.building import connected
    from tokenmill.compat.window_script import Options, summary_of, window_build

    paths = arguments.raw_data_path, arguments.save_tfrecord_path, arguments.spm_model_path
    options = _options(Options, arguments)
    with connected(lambda: window_build(*paths, Runtime.of(arguments.workers)), arguments.verbose):
        from tokenmill.flows import compat_windows

        result = compat_windows.prepare_data(*paths, options, arguments.workers)
    print(json.dumps(result) if arguments.json else summary_of(result))


def prepare_pairs(arguments: Namespace) -> None:
    from tokenmill.cli.building import connected
    from tokenmill.compat.pair_script import Options, pair_build, summary_of

    given = arguments.file, arguments.output, _options(Options, arguments)
    with connected(lambda: pair_build(*given, Runtime.of(arguments.workers)), arguments.verbose):
        from tokenmill.flows import compat_pairs

        result = compat_pairs.prepare_pairs(*given, arguments.workers)
    print(json.dumps(result) if arguments.json else summary_of(result))
