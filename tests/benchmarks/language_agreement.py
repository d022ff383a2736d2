"""How often the rule sets decide as datatrove does under FineWeb-2's settings, and the CPU time of each.

    python -m tests.benchmarks.language_agreement SETTINGS_FOLDER deu_Latn documents.jsonl

It needs datatrove's word splitter for that language, such as spaCy.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import yaml

from tokenmill.core.ragged import Texts
from tokenmill.operators.base import Context
from tokenmill.operators.quality.fineweb import Fineweb
from tokenmill.operators.quality.gopher_quality import GopherQuality
from tokenmill.operators.quality.gopher_repetition import GopherRepetition


def their_filters(folder, code):
    from datatrove.pipeline import filters

    settings = yaml.safe_load(Path(folder, f"{code}.yml").read_bytes())

    def keys(*names):
        return {"language": code, **{name: settings[name] for name in names}}

    off = dict.fromkeys(["dup_para_frac", "dup_line_char_frac", "dup_para_char_frac"], 0)
    by_words = keys("min_avg_word_length", "max_avg_word_length", "max_non_alpha_words_ratio")
    by_lines = keys("line_punct_thr", "new_line_ratio")
    return {
        GopherRepetition: filters.GopherRepetitionFilter(**keys("dup_line_frac", "top_n_grams", "dup_n_grams"), **off),
        GopherQuality: filters.GopherQualityFilter(**by_words, stop_words=settings["stopwords"]),
        Fineweb: filters.FineWebQualityFilter(**by_lines, short_line_thr=999, char_duplicates_ratio=0.1),
    }


def our_verdicts(entry, strings):
    measured = entry.rules.columns_of([Texts.of(strings)], entry.splitter)
    bounds = [(measured[rule.column], rule) for rule in entry.rules.rules()]
    return np.all([values >= rule.min if rule.max is None else values <= rule.max for values, rule in bounds], axis=0)


def their_verdicts(one, strings):
    from datatrove.data import Document

    return np.array([one.filter(Document(text, "0")) is True for text in strings])


def timed(verdicts, judge, strings):
    """The first text loads the splitter."""
    verdicts(judge, strings[:1])
    start = time.process_time()
    return verdicts(judge, strings), time.process_time() - start


def main(folder, code, documents):
    strings = [json.loads(line)["text"] for line in Path(documents).read_bytes().splitlines()]
    for rule_set, their_filter in their_filters(folder, code).items():
        rules = rule_set(languages=folder).resolve(Context(str(Path.cwd()), 0, ("text",)))
        ours, our_time = timed(our_verdicts, rules._book.entries[code], strings)
        theirs, their_time = timed(their_verdicts, their_filter, strings)
        print(
            f"{rules.kind}: alike on {np.mean(ours == theirs):.1%} of {len(strings)}, of which datatrove drops "
            f"{np.sum(~theirs)}; {our_time:.3f} s beside {their_time:.3f} s"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
