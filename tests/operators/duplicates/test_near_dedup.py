import random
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


def test_short_texts_and_chinese(tmp_path):
    rng = random.Random(0)
    chinese = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(300)) for _ in range(2)]
    texts = ["Hello, World!", "hello world", "hello", "world hello", "?!", "!?", "?!", "room 1", "room 2", *chinese]
    build(tmp_path, recipe_for(tmp_path, [*texts, chinese[0][:150] + "。" + chinese[0][151:]]))
    assert copies_in(tmp_path / "out") == {(0, 2): (0, 1), (0, 7): (0, 5), (0, 12): (0, 10)}


@pytest.mark.slow
def test_a_million_short_texts_have_no_twins():
    signatures = minhash.signatures_of(Texts.of(map(str, range(500_000, 1_500_000))), 5)
    assert len(np.unique(minhash.band_keys(signatures, minhash.HASHES))) == 1_000_000


def test_copies_of_one_page_send_the_keys_of_one(tmp_path, monkeypatch):
    sent, put_sections = [], shuffle.put_sections

    def watched(store, rows, *sections):
        if "key" in rows.dtype.names:
            sent.append(len(rows))
        return put_sections(store, rows, *sections)

    monkeypatch.setattr(shuffle, "put_sections", watched)
    build(tmp_path, recipe_for(tmp_path, [" ".join(words(20, 0))] * 3000 + ["something else"]))
    assert (sent, set(copies_in(tmp_path / "out").values())) == ([2 * 17], {(0, 1)})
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


@given(st.lists(st.text(max_size=40), max_size=6), st.integers(1, 6))
def test_a_signature_is_of_its_own_text_alone(texts, n):
    together = minhash.signatures_of(Texts.of(texts), n)
    assert [row.tolist() for row in together] == [minhash.signatures_of(Texts.of([t]), n)[0].tolist() for t in texts]


@pytest.mark.parametrize(("grams", "by"), [(18, 2), (200, 35), (200, 100)])
def test_agreement_estimates_the_similarity(grams, by):
    pages = [words(grams + 4 + by, seed) for seed in range(300)]
    ours, theirs = (minhash.signatures_of(Texts.of(shifted(p, at, grams + 4) for p in pages), 5) for at in (0, by))
    estimates, exact = minhash.similarities(ours, np.arange(300), theirs, np.arange(300)), (grams - by) / (grams + by)
    assert estimates.mean() == pytest.approx(exact, abs=0.01)
    assert estimates.std() == pytest.approx((exact * (1 - exact) / minhash.HASHES) ** 0.5, rel=0.15)
