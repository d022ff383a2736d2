"""One of datatrove's curation steps on texts in memory: by_datatrove_steps.py STEP TEXTS_JSON [FILE]

STEP may be several rule sets, joined by commas. FILE is the benchmark for `decontaminate`, or FineWeb-2's settings for
a language. It prints the processor's seconds, and what became of each text.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from datatrove.data import Document
from datatrove.pipeline import filters
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.utils.hashing import create_hash_func
from datatrove.utils.text import ngrams, simplify_text, split_into_words

RULES = {
    "gopher_repetition": filters.GopherRepetitionFilter,
    "gopher_quality": filters.GopherQualityFilter,
    "c4": filters.C4QualityFilter,
    "fineweb": filters.FineWebQualityFilter,
}


def published_settings(path):
    """For each rule set, what FineWeb-2's pipeline gives it."""
    settings = yaml.safe_load(Path(path).read_bytes())

    def keys(*names, **fixed):
        return {"language": Path(path).stem, **{name: settings[name] for name in names}, **fixed}

    off = dict.fromkeys(["dup_para_frac", "dup_line_char_frac", "dup_para_char_frac"], 0)
    by_words = ("min_avg_word_length", "max_avg_word_length", "max_non_alpha_words_ratio")
    return {
        "gopher_repetition": keys("dup_line_frac", "top_n_grams", "dup_n_grams", **off),
        "gopher_quality": keys(*by_words, stop_words=settings["stopwords"]),
        "fineweb": keys("line_punct_thr", "new_line_ratio", short_line_thr=999, char_duplicates_ratio=0.1),
    }


def keeps(*steps):
    return lambda text: all(step.filter(Document(text, "0")) is True for step in steps)


def decontamination(benchmark, folder):
    """Its own indexer reads only lighteval's tasks, so the index is written here, in its form."""
    config = NGramsDecontConfig(n_grams=13)
    hash_of = create_hash_func(config.hash_config)
    cells = (cell for line in Path(benchmark).read_text().splitlines() for cell in json.loads(line).values())
    words = (split_into_words(simplify_text(cell, config.norm_config)) for cell in cells)
    hashes = {hash_of(" ".join(gram)) for some in words for gram in ngrams(some, config.n_grams)}
    np.array(list(hashes), config.hash_config.np_descr).tofile(Path(folder, "benchmark.index.hashes"))
    return keeps(NGramsDecontFilter(folder, config))


if __name__ == "__main__":
    name, path, *file = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        if name == "pii":
            step = PIIFormatter(email_replacement="email@example.com", ip_replacement="192.0.2.1").format
        elif name == "decontaminate":
            step = decontamination(*file, folder)
        else:
            settings = published_settings(*file) if file else {}
            step = keeps(*(RULES[one](**settings.get(one, {})) for one in name.split(",")))
        texts = json.loads(Path(path).read_text())
        list(map(step, (text[1:] for text in texts[:20])))  # loads spaCy
        start = time.process_time()
        results = list(map(step, texts))
        print(json.dumps({"seconds": time.process_time() - start, "results": results}))
