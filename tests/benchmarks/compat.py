"""ErnieTextFieldReader beside the plain statement of its rule: `python -m tests.benchmarks.compat DATA_DIR`.

Prints one JSON object. Both sides use one thread, so CPU time is compared.
Every run makes a new reader, which remembers no word from the last.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np

from tests.benchmarks.measuring import report
from tests.compat import plain
from tests.compat.ernie import field, field_reader

MAX_SEQ_LEN = 512


def timed(convert, batches):
    start = time.process_time()
    arrays = [array for batch in batches for array in convert(batch)]
    return time.process_time() - start, arrays


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of classify/thucnews_dev.tsv and vocab/ernie_1.0_vocab.txt")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()
    lines = (options.data / "classify" / "thucnews_dev.tsv").read_text("utf-8").removesuffix("\n").split("\n")
    texts = [line.partition("\t")[0] for line in lines]
    vocab_path = options.data / "vocab" / "ernie_1.0_vocab.txt"
    config = field("ErnieTextFieldReader", "FullTokenizer", vocab_path=vocab_path, max_seq_len=MAX_SEQ_LEN)
    vocabulary = field_reader(config).tokenizer.vocabulary.vocab_dict
    size = options.batch_size
    batches, ours, theirs = [texts[at : at + size] for at in range(0, len(texts), size)], [], []
    for _ in range(options.repeats):
        seconds, arrays = timed(field_reader(config).convert_texts_to_ids, batches)
        ours.append(seconds)
        seconds, expected = timed(lambda batch: plain.ernie_arrays(batch, vocabulary, MAX_SEQ_LEN), batches)
        theirs.append(seconds)
        assert all(np.array_equal(*pair) for pair in zip(arrays, expected, strict=True)), "the arrays differ"
    job = f"ErnieTextFieldReader with FullTokenizer, batches of {size}"
    report(job, "plain Python", median(ours), median(theirs), "s", median(theirs) / median(ours), 3)


if __name__ == "__main__":
    main()
