"""Tokenizers and label maps: what they are fitted on, how they are pinned, and trying sizes."""

import shutil

import pytest

import tokenmill
from tests.support.building import build, build_of, carry_out, write_jsonl
from tests.support.projects import flip, project, ran, refusal, sentences, texts_in
from tests.support.reporting import report
from tokenmill.flows.tokenizer import compare_sizes

WORDS = {"tokenizer": {"kind": "word"}, "layout": {"kind": "records"}}


def knows(folder, word):
    tokenizer = tokenmill.open(folder / "out").tokenizer
    return tokenizer.encode(word)[0] != tokenizer.unk_id


@pytest.fixture
def pinned(tmp_path):
    """A recipe whose tokenizer was trained before a file with the word `new` came."""
    write_jsonl(tmp_path / "raw/a.jsonl", ["old words"])
    recipe = project(tmp_path, files=0, **WORDS)
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/b.jsonl", ["new new"])
    return recipe


def test_new_data_keeps_the_ids_and_the_run_says_so_until_refit(tmp_path, pinned):
    assert "pinned tokenizer was reused, though the data has changed" in report(tmp_path, pinned).notes
    assert not knows(tmp_path, "new")
    refitted = report(tmp_path, pinned, refit=True)
    assert knows(tmp_path, "new")
    assert refitted.notes == ""
    assert "the tokenizer is not the last release's" in refitted.summary.changes
    assert ran(build(tmp_path, pinned)) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "overrides", "trained_again"),
    [
        (lambda old: old.rename(old.with_name("renamed.jsonl")), [], False),
        (lambda old: write_jsonl(old, ["edited"]), [], False),
        (lambda old: old.unlink(), [], False),
        (lambda old: None, ["tokenizer.min_count=1"], False),
        (lambda old: None, ["tokenizer.min_count=2"], True),
    ],
    ids=["renamed", "edited", "removed", "a default spelt out", "another setting"],
)
def test_what_ends_a_pin(tmp_path, pinned, change, overrides, trained_again):
    change(tmp_path / "raw/a.jsonl")
    build(tmp_path, pinned, *overrides)
    assert knows(tmp_path, "new") == trained_again


def test_a_damaged_pinned_tokenizer_is_mended_from_the_store_and_never_silently_replaced(tmp_path, pinned):
    flip(tmp_path / "out/current/tokenizer/words.json")
    build(tmp_path, pinned)
    assert (knows(tmp_path, "old"), knows(tmp_path, "new")) == (True, False)
    flip(tmp_path / "out/current/tokenizer/words.json")
    shutil.rmtree(tmp_path / "out/.store")
    assert "the pinned tokenizer is damaged" in refusal(tmp_path, pinned)
    build(tmp_path, pinned, refit=True)
    assert knows(tmp_path, "new")


def test_training_sees_only_kept_train_records_and_a_capped_sample(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [*(f"w{n:03}" for n in range(1000)), "toolong"])
    write_jsonl(tmp_path / "dev.jsonl", ["held"])
    sources = ["train.jsonl", {"path": "dev.jsonl", "split": "dev"}]
    recipe = project(tmp_path, files=0, sources=sources, clean={"max_chars": 4}, **WORDS)
    build(tmp_path, recipe)
    assert [knows(tmp_path, word) for word in ("w999", "held", "toolong")] == [True, False, False]
    build(tmp_path, recipe, "tokenizer.sample_size=400")
    known = [n for n, text in enumerate(texts_in(tmp_path / "out")) if text == f"w{n:03}"]
    assert 95 <= len(known) <= 100
    assert known[0] < 100 < 900 < known[-1]


def test_char_sees_every_split_and_appends_what_is_new_even_in_a_prefix(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["db"])
    write_jsonl(tmp_path / "dev.jsonl", ["c"])
    sources = ["raw", {"path": "dev.jsonl", "split": "dev"}]
    recipe = project(tmp_path, files=0, sources=sources, **WORDS | {"tokenizer": {"kind": "char"}})
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/b.jsonl", ["za"])
    build(tmp_path, recipe)
    build(tmp_path, recipe, "fields.text.prefix=Q")
    tokenizer = tokenmill.open(tmp_path / "out").tokenizer
    assert (list(tokenizer.encode("bcdazQ")), tokenizer.eos_id) == ([0, 1, 2, 4, 5, 6], 3)


def labelled(folder, name, labels):
    write_jsonl(folder / f"raw/{name}.jsonl", [{"text": f"{name} {label}", "y": label} for label in labels])
    return project(folder, files=0, fields={"text": {}, "y": {"kind": "label"}}, layout={"kind": "records"})


def test_new_labels_are_appended_and_rewrite_no_old_shard(tmp_path):
    build(tmp_path, labelled(tmp_path, "a", ["m", "k"]))
    recipe = labelled(tmp_path, "b", ["z", "b", "m"])
    assert ran(build(tmp_path, recipe))["write"] == 1
    assert tokenmill.open(tmp_path / "out").labels["y"] == ["k", "m", "b", "z"]
    labelled(tmp_path, "b", ["z"])
    assert "pinned labels of y were reused" in report(tmp_path, recipe).notes
    assert [row["y"] for row in tokenmill.open(tmp_path / "out")] == [1, 0, 3]
    build(tmp_path, recipe, refit=True)
    assert tokenmill.open(tmp_path / "out").labels["y"] == ["k", "m", "z"]


def test_a_name_among_pinned_integer_labels_is_refused(tmp_path):
    build(tmp_path, labelled(tmp_path, "a", [0, 2]))
    assert "but now there is 'two'" in refusal(tmp_path, labelled(tmp_path, "b", ["two"]))


def trials(folder, recipe, *sizes):
    opened = build_of(folder, recipe)
    return carry_out(opened, lambda run: compare_sizes(run, opened, sizes))


def test_trying_a_tokenizer_publishes_nothing_and_spares_the_run_its_training(tmp_path):
    recipe = project(tmp_path, tokenizer={"vocab_size": 280})
    (trial,) = trials(tmp_path, recipe).tokenizers
    assert not (tmp_path / "out/manifest.json").exists()
    assert set(ran(build(tmp_path, recipe))) == {"load", "encode", "window", "write"}
    saved = tmp_path / "out/trained/tokenizer-bpe-280"
    assert (trial.path, trial.held_out) == (str(saved), False)
    assert (saved / "tokenizer.json").read_bytes() == (tmp_path / "out/current/tokenizer/tokenizer.json").read_bytes()


@pytest.mark.parametrize("splits", [{}, {"dev": 0.2}])
def test_sizes_are_compared_on_text_that_was_not_trained_on(tmp_path, splits):
    recipe = project(tmp_path, records=100, tokenizer={"kind": "bpe"}, splits=splits)
    small, large = trials(tmp_path, recipe, 270, 330).tokenizers
    assert [(trial.vocab_size, trial.held_out, trial.exact) for trial in (small, large)] == [(270, 1, 1), (330, 1, 1)]
    assert 1 < small.bytes_per_token < large.bytes_per_token
    assert "tokenizer" not in ran(build(tmp_path, recipe, "tokenizer.vocab_size=330"))


def test_the_measure_of_a_trial_is_taken_on_the_held_out_split(tmp_path):
    write_jsonl(tmp_path / "dev.jsonl", ["0.1 unseen"])
    write_jsonl(tmp_path / "a.jsonl", sentences(5))
    recipe = project(tmp_path, files=0, sources=["a.jsonl", {"path": "dev.jsonl", "split": "dev"}], **WORDS)
    (trial,) = trials(tmp_path, recipe).tokenizers
    assert (trial.held_out, trial.bytes_per_token, trial.unknown, trial.exact) == (True, 5, 0.5, 0)


@pytest.mark.parametrize(
    ("tokenizer", "message"),
    [({"path": "bytes.json"}, "nothing to train"), ({"kind": "char"}, "has no vocab_size"), ({}, "--vocab-size 5: ")],
)
def test_a_trial_that_cannot_be(tmp_path, tokenizer, message):
    with pytest.raises(tokenmill.InputError, match=message):
        trials(tmp_path, project(tmp_path, tokenizer=tokenizer), 5)
