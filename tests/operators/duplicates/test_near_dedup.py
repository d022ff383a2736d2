import random
from functools import wraps
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, plan, write_jsonl
from tests.support.projects import LAYOUTS, dropped_in, project, ran, refusal, texts_in
from tokenmill.core.ragged import Texts
from tokenmill.engine import shuffle
from tokenmill.operators.duplicates import minhash
from tokenmill.operators.duplicates.near_dedup import NearDedup


def words(count, seed):
    rng = random.Random(seed)
    return [f"w{rng.getrandbits(40):x}" for _ in range(count)]


def jaccard(one, other, n=5):
    a, b = ({tuple(text.split()[at : at + n]) for at in range(len(text.split()) - n + 1)} for text in (one, other))
    return len(a & b) / len(a | b)


def shifted(all_words, by, length=204):
    """A window of 200 n-grams, whose similarity with the first is (200 - by) / (200 + by)."""
    return " ".join(all_words[by : by + length])


def recipe_for(folder, *files, keys=(), **more):
    for number, texts in enumerate(files):
        write_jsonl(folder / f"raw/{number:03}.jsonl", texts)
    process = [{"kind": "near_dedup", **dict(keys)}]
    return project(folder, files=0, layout=LAYOUTS["records"], process=process, **more)


def copies_in(output):
    """From each dropped record's file number and line to those of the one that was kept."""

    def place(entry):
        return int(entry["file"][-9:-6]), entry["line"]

    return {place(entry): place(entry["of"]) for entry in dropped_in(output)}


@pytest.mark.slow
def test_planted_pairs_are_found_at_nine_tenths_and_never_under_a_half(tmp_path):
    pages = [words(280, seed) for seed in range(1000)]
    alike, unlike = [shifted(page, 10) for page in pages[:500]], [shifted(page, 67) for page in pages[500:]]
    firsts = [shifted(page, 0) for page in pages]
    assert (round(jaccard(firsts[0], alike[0]), 2), round(jaccard(firsts[500], unlike[0]), 2)) == (0.9, 0.5)
    build(tmp_path, recipe_for(tmp_path, firsts, alike, unlike))
    copies = copies_in(tmp_path / "out")
    assert len(copies) >= 495
    assert all(file == 1 and kept == (0, line) for (file, line), kept in copies.items())
    assert np.mean([entry["value"] for entry in dropped_in(tmp_path / "out")]) == pytest.approx(0.905, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("keys_per_task", [10**6, 400])
def test_a_chain_drops_only_what_is_like_a_kept_record(tmp_path, monkeypatch, keys_per_task):
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", keys_per_task)
    page = words(900, 0)
    chain = [shifted(page, 8 * step) for step in range(80)]
    files = [chain[at::4] if at % 2 else chain[at::4] * 2 for at in range(4)]
    build(tmp_path, recipe_for(tmp_path, *files, part_size=20_000))
    copies = copies_in(tmp_path / "out")
    assert not copies.keys() & set(copies.values())
    assert min(jaccard(files[a][b - 1], files[c][d - 1]) for (a, b), (c, d) in copies.items()) > 0.65
    kept = texts_in(tmp_path / "out")
    assert len(kept) >= 15
    assert max(jaccard(*pair) for pair in combinations(kept, 2)) < 0.9


@pytest.mark.slow
def test_grouping_changes_nothing(tmp_path, make_large, monkeypatch):
    rng, pages = random.Random(0), [words(400, seed) for seed in range(12)]
    files = [[shifted(rng.choice(pages), 6 * rng.randrange(20)) for _ in range(30)] for _ in range(8)]
    recipe = recipe_for(tmp_path, *files, part_size=30_000, splits={"dev": 0.2})
    apart = build(tmp_path, recipe, "output=apart")
    make_large()
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 1000)
    assert build(tmp_path, recipe)["release"] == apart["release"]
    assert dropped_in(tmp_path / "out") == dropped_in(tmp_path / "apart")
    assert len(dropped_in(tmp_path / "out")) > 100


def test_a_held_out_copy_wins(tmp_path):
    page = words(300, 0)
    recipe = recipe_for(tmp_path, [shifted(page, 0), "another text"])
    write_jsonl(tmp_path / "test/001.jsonl", [shifted(page, 3)])
    build(tmp_path, recipe | {"sources": [{"path": "raw"}, {"path": "test", "split": "test"}]})
    assert copies_in(tmp_path / "out") == {(0, 1): (1, 1)}


def test_a_share_holds_out_no_copy_of_what_is_trained_on(tmp_path):
    pages = [words(220, seed) for seed in range(100)]
    recipe = recipe_for(tmp_path, [shifted(page, 0) for page in pages], splits={"val": 0.3})
    build(tmp_path, recipe)
    trained = texts_in(tmp_path / "out")
    write_jsonl(tmp_path / "raw/001.jsonl", [shifted(page, 3) for page in pages])
    build(tmp_path, recipe)
    train, val = texts_in(tmp_path / "out"), texts_in(tmp_path / "out", "val")
    assert train[: len(trained)] == trained
    assert (len(train) + len(val), len(val) > 3) == (100, True)


@pytest.mark.slow
@pytest.mark.parametrize("keys_per_task", [10**6, 4000])
def test_no_close_pair_is_left_of_a_large_cluster(tmp_path, monkeypatch, keys_per_task):
    monkeypatch.setattr(shuffle, "KEYS_PER_TASK", keys_per_task)
    rng, page = random.Random(0), words(100, 0)
    edits = [" ".join([*page[:at], f"x{n}", *page[at + 1 :]]) for n in range(2000) for at in [rng.randrange(100)]]
    build(tmp_path, recipe_for(tmp_path, edits[:700], edits[700:], splits={"dev": 0.1}, part_size=300_000))
    kept = texts_in(tmp_path / "out") + texts_in(tmp_path / "out", "dev")
    assert max((jaccard(*pair) for pair in combinations(kept, 2)), default=0) < 0.87
    assert len(kept) < 100


@pytest.mark.parametrize("own", [18, 180])
def test_records_that_share_boilerplate_are_no_copies(tmp_path, own):
    boilerplate = words(own * 14 // 3 + 4, "shared")
    texts = [" ".join(boilerplate + words(own, seed)) for seed in range(600)]
    assert round(jaccard(*texts[:2]), 2) == 0.7
    assert build(tmp_path, recipe_for(tmp_path, texts))["records"]["kept"] == 600


def test_short_texts_must_be_equal_but_for_case_and_spacing(tmp_path):
    sum_ = "Of the twelve sacks that the miller had ground by noon, how many are 7 {} 2?"
    distinct = [sum_.format("+"), sum_.format("-"), "C++", "C#", "ma", "má", "mà", "?!", "!?", "1 23", "12 3", "磨 坊"]
    copies = [sum_.upper().replace(" {} ", "+"), " c++\n", "MÁ", "1\N{NO-BREAK SPACE} 23", "磨坊"]
    build(tmp_path, recipe_for(tmp_path, distinct, copies))
    assert copies_in(tmp_path / "out") == {(1, line): (0, kept) for line, kept in enumerate([1, 3, 6, 10, 12], 1)}


def test_long_texts_are_compared_without_punctuation_and_chinese_by_characters(tmp_path):
    rng, page = random.Random(0), words(40, 0)
    chinese = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(300)) for _ in range(2)]
    edited = [chinese[0][:150] + "。" + chinese[0][151:], ", ".join(page).upper()]
    build(tmp_path, recipe_for(tmp_path, [*chinese, " ".join(page)], edited))
    assert copies_in(tmp_path / "out") == {(1, 1): (0, 1), (1, 2): (0, 3)}


@pytest.mark.slow
def test_a_million_short_texts_have_no_twins():
    signatures = minhash.sign(Texts.of(map(str, range(500_000, 1_500_000))), 5).signatures
    assert len(np.unique(minhash.band_keys(signatures, minhash.HASHES))) == 1_000_000


def test_copies_of_one_page_send_the_keys_of_one(tmp_path, monkeypatch):
    sent, pairs = [], NearDedup.pairs
    monkeypatch.setattr(
        NearDedup, "pairs", wraps(pairs)(lambda self, rows: sent.append(len(rows)) or pairs(self, rows))
    )
    build(tmp_path, recipe_for(tmp_path, [" ".join(words(40, 0))] * 3000 + ["something else"]))
    assert (sent, set(copies_in(tmp_path / "out").values())) == ([16 + 1], {(0, 1)})
    assert "2,999" in (tmp_path / "out/report.html").read_text().partition("The largest clusters")[2][:600]


def test_the_ten_pairs_among_a_thousand_articles(tmp_path, public):
    lines = (public / "data/web/articles_1000.train").read_text().splitlines()
    names, texts = zip(*(line.split(" ", 1) for line in lines), strict=True)
    build(tmp_path, recipe_for(tmp_path, texts))
    found = {frozenset((names[a - 1], names[b - 1])) for (_, a), (_, b) in copies_in(tmp_path / "out").items()}
    truth = (public / "data/web/articles_1000.truth").read_text().splitlines()
    assert found == {frozenset(line.split()) for line in truth}
    assert len(found) == 10


def test_a_new_threshold_signs_nothing_again(tmp_path):
    page = words(300, 0)
    recipe = recipe_for(tmp_path, [shifted(page, 0), shifted(page, 35), "another text"])
    assert build(tmp_path, recipe)["records"]["kept"] == 3
    plan(tmp_path, recipe, "process.0.threshold=0.55")
    result = build(tmp_path, recipe, "process.0.threshold=0.55")
    assert result["records"]["kept"] == 2
    assert not ran(result).keys() & {"load", "process", "encode"}


def test_a_threshold_under_a_half_is_refused(tmp_path):
    assert "process.0.threshold" in refusal(tmp_path, recipe_for(tmp_path, ["a"], keys={"threshold": 0.3}))


@given(st.lists(st.text(max_size=40) | st.text("ab ", min_size=150), max_size=6), st.integers(1, 6))
def test_a_signature_and_a_sketch_are_of_their_own_text_alone(texts, n):
    def listed(some):
        signatures, sketches = minhash.sign(Texts.of(some), n)
        return list(zip(signatures.tolist(), sketches.tolist(), strict=True))

    assert listed(texts) == [listed([text])[0] for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize(("grams", "by"), [(36, 4), (200, 35), (200, 100), (3000, 333)])
def test_agreement_estimates_the_similarity(grams, by):
    pages, exact = [words(grams + 4 + by, seed) for seed in range(300)], (grams - by) / (grams + by)
    signatures, sketches = minhash.sign(Texts.of(shifted(p, at, grams + 4) for p in pages for at in (0, by)), 5)
    rough = (signatures[::2] == signatures[1::2]).mean(axis=1)
    assert rough.mean() == pytest.approx(exact, abs=0.01)
    assert rough.std() == pytest.approx((exact * (1 - exact) / minhash.HASHES) ** 0.5, rel=0.15)
    one_band_for_each_pair = np.arange(600)[:, None] // 2
    fine = minhash.find_keepers(one_band_for_each_pair, minhash.spread_sketches(sketches), 0)[1][1::2]
    assert fine.mean() == pytest.approx(exact, abs=0.005)
    assert fine.std() < 1.1 * (exact * (1 - exact) / minhash.BINS) ** 0.5
