"""As much web text as a benchmark needs, from about a thousand real pages.

Each copy of the pages has its rarer words swapped among those of the same length and case. So the rules decide as they
do on the real pages, and no copy is like another. A tenth of the records are planted near copies.
"""

import gzip
import json
import re
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from itertools import count, cycle, groupby, islice
from pathlib import Path

import msgspec
import numpy as np
import zstandard

from tests.benchmarks.inputs import made
from tests.support.curating import response, web_records
from tokenmill.core import array_kernels  # noqa: F401 - once it is loaded, `take` uses it
from tokenmill.core.ragged import Texts

_COMMON_WORDS = 200
_NEAR_COPIES = 10
_END = "\0"
FILE_SIZE = 50_000_000
_PROSE = re.compile(r"<(script|style)\b.*?</\1>|<[^>]*>|([^<&]{40,})", re.DOTALL | re.IGNORECASE)


def real_pages(public):
    names = ("c4-en", "articles-trafilatura")
    return [record["text"] for name in names for record in web_records(Path(public), name)]


@lru_cache(1)
def _words_in(real):
    """Every distinct piece of the text, the text as their numbers, and the groups of words that may be swapped."""
    pieces = re.split(r"\b([A-Z]?[a-z]+)\b", _END.join(text.replace(_END, "") for text in real))
    rare = [word for word, _ in Counter(pieces[1::2]).most_common()[_COMMON_WORDS:]]
    numbers, alike = {word: number for number, word in enumerate(rare)}, defaultdict(list)
    for word, number in numbers.items():
        alike[len(word), word.islower()].append(number)
    # All that lies between two rare words is one piece.
    runs = groupby(enumerate(pieces), lambda piece: piece[0] % 2 and piece[1] in numbers and piece[0])
    ids = [numbers.setdefault("".join(piece for _, piece in run), len(numbers)) for _, run in runs]
    return Texts.of(numbers), np.array(ids), alike


def pages_like(real, seed=0):
    """Without end."""
    (spellings, ids, alike), rng, before = _words_in(tuple(real)), np.random.default_rng(seed), []
    for copy in count():
        swapped = np.arange(len(spellings))
        for words in alike.values():
            swapped[words] = rng.permutation(words)
        pages = str(spellings.take(swapped[ids]).values.data, "utf-8").split(_END)
        for at in range(copy % _NEAR_COPIES, len(before), _NEAR_COPIES):
            pages[at] = f"{before[at]} Thank you for reading."
        yield from (before := pages)


def web_files(corpus, public, size, files):
    """A folder of JSONL files, with about `size` bytes of text in all."""

    def make(folder):
        real = real_pages(public)
        pages, each = pages_like(real), max(round(size / files / np.mean([len(text.encode()) for text in real])), 1)
        for number in range(files):
            lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in islice(pages, each))
            (folder / f"{number:03}.jsonl").write_text("".join(lines), encoding="utf-8")

    return made(Path(corpus).resolve() / f"web-{size}-{files}", make)


def _write_compressed(folder, real, number):
    pages = islice(pages_like(real, seed=number), round(FILE_SIZE / np.mean([len(text.encode()) for text in real])))
    lines = msgspec.json.Encoder().encode_lines([{"text": text} for text in pages])
    (folder / f"{number:04}.jsonl.zst").write_bytes(zstandard.compress(lines, 1))


def compressed_web_files(corpus, public, size):
    """A folder of zstd files. Each has its own near copies, so their share is the same at any size."""

    def make(folder):
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_write_compressed, folder, real_pages(public)), range(size // FILE_SIZE)))

    return made(Path(corpus).resolve() / f"web-zstd-{size}", make)


def crawl_like(public):
    """Web pages without end: the real ones, with the words swapped in each longer run of their text."""
    pages = [record["html"] for record in web_records(Path(public), "articles-html")]
    runs = pages_like([found[2] for page in pages for found in _PROSE.finditer(page) if found[2]])
    for page in cycle(pages):
        yield _PROSE.sub(lambda found: next(runs) if found[2] else found[0], page)


def warc_files(corpus, public, pages, files):
    """A folder of so many pages, each on a host of its own, as Common Crawl compresses them."""

    def make(folder):
        numbered = enumerate(crawl_like(public))
        for file in range(files):
            with (folder / f"{file:03}.warc.gz").open("wb") as warc:
                for number, page in islice(numbered, pages // files):
                    fields = {"WARC-Record-ID": f"<urn:page:{number}>", "WARC-Identified-Payload-Type": "text/html"}
                    record = response(page.encode(), url=f"https://site{number}.com/", fields=fields)
                    warc.write(gzip.compress(record, 3))

    return made(Path(corpus).resolve() / f"crawl-{pages}-{files}", make)
