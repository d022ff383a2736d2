"""Finding what n-grams miss of a benchmark: an item that is too short for one, and an item whose parts have labels.

A *passage* is a short column of an item, or all its columns, a line each. A text has it if it has all its words, or n
of them in a row. Where the passage has a line break, the text may have a few other words, such as `B.` or `Answer:`.

Such a match holds the first or the last words of a line. Those are the *seeds*: where a text has one, the passage is
laid against it, and followed both ways.
"""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from tokenmill.core.kernels import inlined, kernel
from tokenmill.core.ragged import Array, Texts, offsets_of
from tokenmill.operators.duplicates.ngrams import Words, hash_runs, sift, words_of

_SEED_WORDS = 3
_LONGEST_LABEL = 4


class Passages(NamedTuple):
    """Passage p has the hashed `words` from `bounds[p]` to `bounds[p + 1]`. `breaks` is 1 where a line starts.

    `seeds` are rising hashes. Each is that of the words from its place in `seed_places` on, in one of `seed_passages`.
    """

    words: Array
    breaks: Array
    bounds: Array
    seeds: Array
    seed_places: Array
    seed_passages: Array


def index_passages(items: Sequence[Sequence[str]], fewest_words: int, n: int) -> tuple[Passages, Array]:
    """The passages of some items, each given as its columns. With them comes each passage's item."""
    runs, lengths, owners = list[Array](), list[int](), list[int]()
    every = words_of(Texts.of(line for item in items for cell in item for line in cell.split("\n"))).hashes
    in_turn = (every[line] for line in range(len(every)))
    for number, columns in enumerate(items):
        by_column = [list(filter(len, islice(in_turn, cell.count("\n") + 1))) for cell in columns]
        short = [lines for lines in by_column if len(columns) > 1 and sum(map(len, lines)) < n]
        for lines in [*short, list(chain.from_iterable(by_column))]:
            count = sum(map(len, lines))
            if count >= fewest_words and (count < n or len(lines) > 1):
                runs += lines
                lengths.append(count)
                owners.append(number)
    words = np.concatenate([np.empty(0, np.int64), *runs])
    bounds, lines_at = (offsets_of(np.array(some, np.int64)) for some in (lengths, list(map(len, runs))))
    breaks = np.isin(np.arange(len(words) + 1), lines_at)
    # A seed that runs past a short line's end still finds the passage where that line has no label after it.
    places = np.unique(np.concatenate([lines_at[:-1], np.maximum(lines_at[1:] - _SEED_WORDS, lines_at[:-1])]))
    places = places[places + _SEED_WORDS <= bounds[np.searchsorted(bounds, places, "right")]]
    seeds = hash_runs(words, _SEED_WORDS)[places]
    order = np.argsort(seeds, kind="stable")
    passages = Passages(
        words, breaks, bounds, seeds[order], places[order], np.searchsorted(bounds, places[order], "right") - 1
    )
    return passages, np.array(owners, np.int64)


def find_passages(texts: Words, passages: Passages, sieve: Array, n: int) -> Array:
    """A row for each passage that a text has: the text, the passage, and the bytes at which the match starts and stops.

    `sieve` is that of the seeds. Bytes are counted through all the texts.
    """
    words, starts, stops = texts
    seeds = hash_runs(words.values, _SEED_WORDS)
    at = sift(seeds, sieve)
    firsts, lasts = (np.searchsorted(passages.seeds, seeds[at], side) for side in ("left", "right"))
    sown = np.stack([at, np.searchsorted(words.offsets, at, "right") - 1, firsts, lasts], axis=1)
    known = passages.words, passages.breaks, passages.bounds, passages.seed_places, passages.seed_passages
    found = np.empty((len(words), 4), np.int64)
    while True:  # if that is too little room, a second time
        last_text = np.full(len(passages.bounds), -1)
        count = _follow_seeds(words.values, words.offsets, sown, *known, n, last_text, found)
        if count <= len(found):
            break
        found = np.empty((count, 4), np.int64)
    found = found[:count]
    found[:, 2], found[:, 3] = starts[found[:, 2]], stops[found[:, 3]]
    return found


@kernel
def _follow_seeds(
    text: Array, text_bounds: Array, sown: Array, words: Array, breaks: Array, bounds: Array, seed_places: Array,
    seed_passages: Array, n: int, last_text: Array, found: Array,
) -> int:  # fmt: skip
    count = 0
    for row in range(len(sown)):
        at, record = sown[row, 0], sown[row, 1]
        for seed in range(sown[row, 2], sown[row, 3]):
            place, passage = seed_places[seed], seed_passages[seed]
            if last_text[passage] == record:
                continue
            start, stop = bounds[passage], bounds[passage + 1]
            ahead, last = _follow(text, at, text_bounds[record + 1], words, breaks, place, stop, 1)
            behind, first = _follow(text, at, text_bounds[record] - 1, words, breaks, place, start - 1, -1)
            if ahead + behind - 1 >= min(n, stop - start):
                if count < len(found):
                    found[count, 0], found[count, 1], found[count, 2], found[count, 3] = record, passage, first, last
                last_text[passage], count = record, count + 1
    return count


@inlined
def _follow(
    text: Array, at: int, text_end: int, words: Array, breaks: Array, place: int, end: int, step: int
) -> tuple[int, int]:
    """How many words of a passage a text has from here on, forwards or backwards, and where it has the last of them."""
    matched, longest_label = 0, 0
    while place != end:
        best = best_label = 0
        for label in range(min(longest_label + 1, (text_end - at) * step)):
            run = _run_in_line(text, at + label * step, text_end, words, breaks, place, end, step)
            if run > best:
                best, best_label = run, label
        matched, place, at = matched + best, place + best * step, at + (best_label + best) * step
        if best == 0 or not breaks[place + (step < 0)]:
            break
        longest_label = _LONGEST_LABEL
    return matched, at - step


@inlined
def _run_in_line(
    text: Array, at: int, text_end: int, words: Array, breaks: Array, place: int, end: int, step: int
) -> int:
    run = 0
    while at != text_end and place != end and text[at] == words[place]:
        at, place, run = at + step, place + step, run + 1
        if breaks[place + (step < 0)]:
            break
    return run
