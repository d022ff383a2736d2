"""Published tokenizers beside their libraries: `python -m tests.benchmarks.encoding CORPUS_DIR`.

Each side has one thread, so CPU time is compared. Each run starts with empty caches, and loading is not timed. The slow
peers, whose speed does not depend on how much they have seen, get a sample, and the ids are compared on that.
"""

import argparse
import re
import tempfile
import time
import unicodedata
from functools import partial
from pathlib import Path
from statistics import median

import sentencepiece

from tests.benchmarks.bpe import documents_of, parts_of
from tests.benchmarks.measuring import report
from tests.support import published
from tests.tokenizers import plain
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import BpeSpec, FileSpec, PretrainedSpec, SentencePieceSpec

SAMPLE = 4_000_000  # bytes
DEEPSEEK = "DeepSeek's split, trained here"
UNIGRAM, MISTRAL = "unigram, trained here", "Mistral's SentencePiece BPE"


class Corpus:
    def __init__(self, language, path):
        self.language, self.documents = language, list(documents_of(path))
        self.parts = list(map(Texts.of, parts_of(self.documents)))
        self.size = sum(len(part.values) for part in self.parts)
        self.sample = published.assigned(self.documents[:: max(self.size // SAMPLE, 1)])


def speed(encode, inputs, size):
    """In MB a second."""
    start = time.process_time()
    for one in inputs:
        encode(one)
    return size / 1e6 / (time.process_time() - start)


def compare(name, files, corpus, peers, repeats, engine="tokenmill"):
    """A peer is a function that encodes a list of documents, and a target."""
    expected = kinds.load_tokenizer(files).encode_texts(Texts.of(corpus.sample)).tolist()
    assert all(encode(corpus.sample) == expected for encode, _ in peers.values()), "the ids differ"
    batches, size = list(parts_of(corpus.sample, 1 << 18)), len(Texts.of(corpus.sample).values)
    ours, theirs = [], {peer: [] for peer in peers}
    for _ in range(repeats):
        tokenizer = kinds.load_tokenizer(files)
        kinds.warm(tokenizer)
        ours.append(speed(tokenizer.encode_texts, corpus.parts, corpus.size))
        assert tokenizer.engine == engine, tokenizer.slow_because
        for peer, (encode, _) in peers.items():
            theirs[peer].append(speed(encode, batches, size))
    for peer, (_, target) in peers.items():
        mine, other = median(ours), median(theirs[peer])
        report(f"encoding, {name}, {corpus.language}", peer, mine, other, "MB/s", mine / other, target)


def beside_gigatoken(name, files, corpus, repeats):
    """It has a cache as we do, so it gets the whole corpus too. Nothing checks its ids while it runs."""
    import gigatoken

    parts, ours, theirs = list(parts_of(corpus.documents)), [], []
    for _ in range(repeats):
        tokenizer = kinds.load_tokenizer(files)
        kinds.warm(tokenizer)
        encode = partial(gigatoken.Tokenizer.from_json(files["tokenizer.json"].decode()).encode_batch, parallel=False)
        encode(["a"])
        ours.append(speed(tokenizer.encode_texts, corpus.parts, corpus.size))
        theirs.append(speed(encode, parts, corpus.size))
    sample = [document for document in corpus.sample if published.END not in document]
    assert encode(sample).tolist() == tokenizer.encode_texts(Texts.of(sample)).tolist(), "the ids differ"
    mine, other = median(ours), median(theirs)
    report(f"encoding, {name}, {corpus.language}", "gigatoken", mine, other, "MB/s", mine / other, None)


def by_library(path):
    library = published.library(path)
    return lambda texts: [library.encode_batch_fast([text], add_special_tokens=False)[0].ids for text in texts]


def by_tiktoken(name):
    encode = published.by_tiktoken(name).encode_ordinary
    if name == "Qwen":  # its makers normalize, and tiktoken does not
        return lambda texts: [encode(unicodedata.normalize("NFC", text)) for text in texts]
    return lambda texts: list(map(encode, texts))


def byte_bpe(name, english, chinese, folder, repeats):
    if name == DEEPSEEK:
        trained = plain.trained(BpeSpec(split="deepseek", vocab_size=128_000), english.documents, chinese.documents)
        path = plain.write(trained, folder) / "tokenizer.json"
        files = kinds.obtain(FileSpec(path=str(path)), ".")
    else:
        files, path = published.obtain(name), published.definition(name)
    library = by_library(path)
    with_ranks = {"tiktoken": (by_tiktoken(name), 8)} if name in published.RANK_FILES else {}
    compare(name, files, english, {"tokenizers": (library, 40), **with_ranks}, repeats)
    compare(name, files, chinese, {"tokenizers": (library, 8)}, repeats)
    for corpus in (english, chinese) if name == "Llama 3" else ():
        beside_gigatoken(name, files, corpus, repeats)


def model(name, english, chinese, folder, repeats):
    if name == UNIGRAM:
        files, target = plain.trained(SentencePieceSpec(), english.sample, chinese.sample[::8]), 2.3
    else:
        path = published.mistral_model(published.MISTRAL_MODELS[0], folder)
        files, target = kinds.obtain(FileSpec(path=str(path)), "."), 5
    library = partial(sentencepiece.SentencePieceProcessor(model_proto=files["tokenizer.model"]).encode, num_threads=1)
    compare(name, files, english, {"sentencepiece": (library, target)}, repeats)
    compare(name, files, chinese, {"sentencepiece": (library, None)}, repeats)


def wordpiece(name, english, chinese, folder, repeats):
    """Beside the library that would encode it without tokie."""
    files = kinds.obtain(PretrainedSpec(pretrained="google-bert/bert-base-uncased"), ".")
    library = by_library(plain.write(files, folder) / "tokenizer.json")
    for corpus in (english, chinese):
        compare(name, files, corpus, {"tokenizers": (library, 2)}, repeats, engine="tokie")


TOKENIZERS = dict.fromkeys([*published.BYTE_BPES, DEEPSEEK], byte_bpe) | dict.fromkeys([MISTRAL, UNIGRAM], model)
TOKENIZERS["WordPiece"] = wordpiece
JOBS = {re.match(r"\w+( \d)?", name)[0].replace(" ", "").lower(): name for name in TOKENIZERS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder of en.jsonl and zh.jsonl")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=JOBS)
    options = parser.parse_args()
    corpora = Corpus("English", options.corpus / "en.jsonl"), Corpus("Chinese", options.corpus / "zh.jsonl")
    for name in map(JOBS.get, options.only or JOBS):
        with tempfile.TemporaryDirectory() as folder:
            TOKENIZERS[name](name, *corpora, Path(folder), options.repeats)


if __name__ == "__main__":
    main()
