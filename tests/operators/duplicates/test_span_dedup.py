import random
import re
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.building import build, plan, write_jsonl
from tests.support.curating import reasons, records, web_records
from tests.support.projects import LAYOUTS, project, ran, texts_in
from tokenmill.core.ragged import Texts
from tokenmill.engine import shuffle
from tokenmill.operators.duplicates.windows import hash_windows, stretches_of, without_words

HAN = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
WORD = re.compile(f"[{HAN}]|[^\\s{HAN}]+")
some_texts = st.lists(st.text("ab\0é水😀  \n\u3000", max_size=60), max_size=5)


def passage(name, words=60):
    return " ".join(f"{name}{number}" for number in range(words))


def recipe_for(folder, *files, part_size=2000, **keys):
    for number, texts in enumerate(files):
        write_jsonl(folder / f"raw/{number:03}.jsonl", texts)
    process = [{"kind": "span_dedup", **keys}]
    return project(folder, files=0, layout=LAYOUTS["records"], process=process, part_size=part_size)


def windows_of(text, n):
    words = WORD.findall(text)
    return [tuple(words[first : first + n]) for first in range(len(words) - n + 1)]


def spans_of(numbers):
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return [(run[0], run[-1] + 1) for run in runs]


def plain_cut(text, removed):
    words, gaps = WORD.findall(text), WORD.split(text)
    for first, stop in reversed(spans_of(removed)):
        heavier = max(gaps[stop], gaps[first], key=lambda gap: (gap.count("\n"), bool(gap)))
        gaps[first : stop + 1] = ["" if first == 0 else gaps[stop] if stop == len(words) else heavier]
        del words[first:stop]
    return "".join(gap + word for gap, word in zip(gaps, [*words, ""], strict=True))


def plain(texts, n):
    seen = set()
    for text in texts:
        windows = windows_of(text, n)
        yield plain_cut(text, {at + word for at, window in enumerate(windows) if window in seen for word in range(n)})
        seen.update(windows)


@settings(deadline=None)
@given(some_texts, st.integers(1, 9))
def test_stretches_cover_the_windows_and_hashes_go_by_the_words_alone(texts, n):
    found, anchors, hashes, wholes = stretches_of(Texts.of(texts), n), set(), set(), set()
    for number, text in enumerate(texts):
        windows, covered = windows_of(text, n), []
        for anchor, whole, place in found[number].reshape(-1, 3).tolist():
            first, count = divmod(place, 1 << 32)
            covered += range(first, first + count)
            own = tuple(windows[first : first + count])
            anchors |= {(window, anchor) for window in own}
            wholes.add((own, whole))
            hashes |= set(zip(own, hash_windows(Texts.of(texts), np.array([[number, first, count]]), n), strict=True))
        assert covered == list(range(len(windows)))
    assert len(dict(anchors)) == len(anchors)
    for pairs in (hashes, wholes):
        assert len(dict(pairs)) == len(set(dict(pairs).values())) == len(pairs)


@settings(deadline=None)
@given(some_texts, st.randoms())
def test_the_kernel_cuts_as_a_plain_loop_does(texts, rng):
    removed = [{at for at in range(len(WORD.findall(text))) if rng.random() < 0.5} for text in texts]
    spans = np.array([(text, *span) for text, some in enumerate(removed) for span in spans_of(some)], np.int64)
    cut = without_words(Texts.of(texts), spans.reshape(-1, 3), np.zeros(len(texts), np.int64)).strings()
    assert cut == list(map(plain_cut, texts, removed))
    for text, some, left in zip(texts, removed, cut, strict=True):
        if "水" not in text:
            assert left.split() == [word for at, word in enumerate(text.split()) if at not in some]


def patchwork(seed, count, longest):
    """Texts with pieces of earlier ones, broken into other lines. Some pieces go round in a short circle."""
    rng, texts = random.Random(seed), []
    for number in range(count):
        words = [f"page{number}"]
        for _ in range(4):
            earlier = rng.choice(texts).split()[1:] if texts else []
            first, length = rng.randrange(len(earlier) // 2 + 1), rng.randrange(longest)
            fresh = [rng.choice(["w", "é", "水"]) + str(rng.randrange(40)) for _ in range(length)]
            words += rng.choice(
                [fresh, earlier[first : first + length], earlier[:length], (fresh[:2] * length)[:length]]
            )
        texts.append("".join(word + rng.choice("    \n") for word in words))
    return texts


@pytest.mark.slow
@pytest.mark.parametrize(("n", "is_large"), [(1, False), (7, False), (7, True), (50, False), (50, True)])
def test_it_does_what_a_plain_loop_does(tmp_path, make_large, monkeypatch, n, is_large):
    texts = patchwork(n, 90, 3 * n + 3)
    if is_large:
        make_large()
        monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 500)
    files = [texts[first : first + 15] for first in range(0, 90, 15)]
    build(tmp_path, recipe_for(tmp_path, *files, min_words=n, part_size=max(100 * n, 1000)))
    assert texts_in(tmp_path / "out") == list(plain(texts, n)) != texts


def left_by_a_suffix_array(texts, n):
    """Each text's words that are in no run of n which an earlier text has."""
    pydivsufsort = pytest.importorskip("pydivsufsort")
    ids, words = {}, [WORD.findall(text) for text in texts]
    every = np.array([ids.setdefault(word, len(ids)) for end, some in enumerate(words) for word in [*some, end]], "u4")
    owners = np.repeat(np.arange(len(texts)), [len(some) + 1 for some in words])
    suffixes = pydivsufsort.divsufsort(every)
    is_first = np.append(True, pydivsufsort.kasai(every, suffixes)[:-1] < n)
    earliest = np.minimum.reduceat(owners[suffixes], np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    is_removed = np.zeros(len(every), bool)
    for start in suffixes[owners[suffixes] > earliest]:
        is_removed[start : start + n] = True
    flags = np.split(is_removed, np.flatnonzero(np.diff(owners)) + 1)
    return [[word for word, gone in zip(*pair, strict=False) if not gone] for pair in zip(words, flags, strict=True)]


@pytest.mark.slow
def test_it_removes_just_what_a_suffix_array_finds(tmp_path):
    texts = patchwork(0, 400, 200)
    build(tmp_path, recipe_for(tmp_path, texts, part_size=100_000))
    left = [WORD.findall(text) for text in texts_in(tmp_path / "out")]
    assert left == left_by_a_suffix_array(texts, 50)
    assert sum(map(len, left)) < 0.8 * sum(len(WORD.findall(text)) for text in texts)


@pytest.mark.slow
@pytest.mark.public_data
def test_it_agrees_with_a_suffix_array_on_web_text(tmp_path, public):
    texts = list(dict.fromkeys(record["text"] for record in web_records(public, "articles-html-text")))
    build(tmp_path, recipe_for(tmp_path, texts, min_words=10, part_size=200_000) | {"clean": {"dedup": False}})
    left = [WORD.findall(text) for text in texts_in(tmp_path / "out")]
    assert left == list(filter(None, left_by_a_suffix_array(texts, 10))) != list(map(WORD.findall, texts))


def test_a_passage_goes_wherever_its_lines_break_but_not_a_shorter_or_an_edited_one(tmp_path):
    shared = passage("a", 50)
    wrapped = shared.replace("9 ", "9\n  ")
    texts = [f"{shared} {shared}", f"Title\n\n{wrapped} and more", passage("a", 49), shared.replace("a25", "A25")]
    build(tmp_path, records(tmp_path, texts, ["span_dedup"]))
    assert texts_in(tmp_path / "out") == [texts[0], "Title\n\nand more", *texts[2:]]


def test_a_dropped_record_keeps_no_passage_out_and_an_emptied_one_is_counted(tmp_path):
    texts = [f"{'x' * 500} {passage('a')}", f"first {passage('a')}", passage("a"), f"{passage('a')} last"]
    build(tmp_path, records(tmp_path, texts, [{"kind": "length", "max": 500}, "span_dedup"]))
    assert (texts_in(tmp_path / "out"), reasons(tmp_path)) == ([texts[1], "last"], {1: "length", 3: "empty"})


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"by": "crawl"}, {"when": {"column": "crawl", "in": [1]}}])
def test_records_are_compared_apart_by_a_column_or_passed_by(tmp_path, keys):
    texts = patchwork(1, 60, 24)
    given = [{"text": text, "crawl": number % 2} for number, text in enumerate(texts)]
    build(tmp_path, recipe_for(tmp_path, given, min_words=7, **keys))
    left = texts_in(tmp_path / "out")
    assert left[1::2] == list(plain(texts[1::2], 7))
    assert left[::2] == (list(plain(texts[::2], 7)) if "by" in keys else texts[::2])


def test_words_are_counted_through_the_fields(tmp_path):
    head, tail = passage("a", 30), passage("b", 30)
    given = [{"a": f"one {head} {tail}", "b": "two"}, {"a": f"three {head}", "b": f"{tail} four"}]
    build(tmp_path, recipe_for(tmp_path, given) | {"fields": {name: {"kind": "text"} for name in "ab"}})
    assert [texts_in(tmp_path / "out", field=name)[1] for name in "ab"] == ["three", "four"]


def test_a_test_set_stays_whole_and_train_loses_its_passage(tmp_path):
    write_jsonl(tmp_path / "test.jsonl", [f"asked {passage('a')}"])
    sources = [{"path": "raw"}, {"path": "test.jsonl", "split": "test"}]
    build(tmp_path, records(tmp_path, [f"{passage('a')} taught"], ["span_dedup"], sources=sources))
    assert texts_in(tmp_path / "out", "test") == [f"asked {passage('a')}"]
    assert texts_in(tmp_path / "out") == ["taught"]


def test_a_record_that_a_share_holds_out_is_not_cut_for_train(tmp_path):
    texts = [f"{passage('a')} page{number}" for number in range(40)]
    build(tmp_path, records(tmp_path, texts, ["span_dedup"], splits={"val": 0.1}))
    first, *others = texts_in(tmp_path / "out", "val")
    assert first in texts[1:]
    assert all(text.startswith("page") for text in [*others, *texts_in(tmp_path / "out")])


@pytest.mark.slow
def test_an_edit_encodes_only_the_parts_whose_passages_change(tmp_path):
    files = [[f"{passage(f'{file}-{number}-', 10)} {passage('a')}" for number in range(4)] for file in range(4)]
    recipe = recipe_for(tmp_path, *files)
    assert ran(build(tmp_path, recipe))["encode"] >= 4
    write_jsonl(tmp_path / "raw/002.jsonl", [*files[2][:-1], "another"])
    plan(tmp_path, recipe)
    assert ran(build(tmp_path, recipe))["encode"] == 1
