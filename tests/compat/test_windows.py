import errno
import gzip
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from tests.compat import plain
from tests.compat.scripts import WINDOWS, prepare_data
from tests.support.golden import cases, golden
from tests.tokenizers.plain import prose
from tokenmill import InputError
from tokenmill.compat import window_file
from tokenmill.compat.window_file import in_shuffled_order
from tokenmill.compat.window_script import Documents, Options, window_build
from tokenmill.core.ragged import Ragged, offsets_of
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.columns import RaggedColumn
from tokenmill.loaders.shuffle import shuffled

OUTPUT = "tokenized.tfrecord"
CORRECTED = {"tail": "pad", "keep_last_group": True}
documents = st.lists(st.lists(st.integers(0, 300), max_size=12), max_size=12)


def lines_of(texts):
    return "".join(json.dumps([text, "ignored"], ensure_ascii=False) + "\n" for text in texts)


def encoded(model, texts):
    return [model.encode(f"丨{text}丨") for text in texts]


def write_ids(folder, model, rows, dtype=np.uint16, **changes):
    """Give the writer ids that no text would encode to, as a part for each row."""
    (folder / "raw.txt").touch()
    build = window_build(f"{folder}/raw.txt", str(folder), model, Runtime(2))
    ids = [RaggedColumn.put(Ragged.from_rows([row], dtype), build.store) for row in rows]
    parts = [Documents(items, None, 0, 1, 1) for items in ids]
    return window_file.write_windows(build, parts, Options(**WINDOWS | changes)), plain.read_windows(folder / OUTPUT)


def check_both_modes(case, write):
    expected = case["expected"]
    assert write(**case["params"])[1] == case.get("original", {}).get("windows", expected["windows"])
    result, windows = write(**case["params"], **CORRECTED)
    assert windows == expected["windows"]
    assert result["windows"] == {"written": len(windows), "padding_only": expected["lengths"].count(0)}


@cases("window_ids")
def test_golden_ids(case, tmp_path, model):
    check_both_modes(case, lambda **options: write_ids(tmp_path, model, case["input"]["docs"], **options))


@cases("window_text")
def test_golden_text(case, tmp_path, public):
    model = SentencePieceProcessor(str(public / "reference" / "golden" / golden("window_text")["model"]))

    def write(**options):
        return prepare_data(tmp_path, case["input"]["file"], model, **options), plain.read_windows(tmp_path / OUTPUT)

    # Reading a bare string as its first character is the one fault that the default does not keep.
    check_both_modes(case | {"original": {}} if "W7" in case.get("defects", ()) else case, write)
    whole = write(min_length=case["params"]["min_length"], n_ctx=999, pad=-1)[1]
    assert [[token for token in row if token >= 0] for row in whole] == case["expected"]["docs"]


def test_golden_bytes(tmp_path, model, public):
    recorded = golden("window_text")["tfrecord"]
    write_ids(tmp_path, model, recorded["windows"], np.int64, n_ctx=4)
    assert (tmp_path / OUTPUT).read_bytes().hex() == recorded["hex"]


@given(
    rows=documents,
    cuts=st.lists(st.integers(0, 12), max_size=4),
    at_once=st.sampled_from([1, 7, 1 << 20]),
    options=st.fixed_dictionaries(
        {
            "n_ctx": st.integers(1, 6),
            "batch_size": st.integers(1, 5),
            "pad": st.sampled_from([0, 9, -1, 70_000, -(2**63)]),
            "tail": st.sampled_from(["overlap", "pad"]),
            "keep_last_group": st.booleans(),
        }
    ),
)
def test_lane_groups_run_across_parts(rows, cuts, at_once, options):
    bounds = [0, *sorted(cuts), 12]
    parts = [Ragged.from_rows(rows[bounds[at] : bounds[at + 1]], np.uint16) for at in range(len(cuts) + 1)]
    settings = Options(**WINDOWS | options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(window_file, "_IDS_AT_ONCE", at_once)
        written = [row for some in window_file.windows_of(parts, settings) for row in some.table(settings).tolist()]
    assert written == plain.windows(rows, **options)


@given(rows=documents.filter(len), cut=st.integers(0, 12), piles=st.integers(1, 15), key=st.integers(0, 2**64 - 1))
def test_the_shuffle_depends_on_neither_parts_nor_piles(tmp_path_factory, rows, cut, piles, key):
    scratch = tmp_path_factory.mktemp("piles")
    parts = [Ragged.from_rows(rows[:cut]), Ragged.from_rows(rows[cut:])]
    given_back = [row for pile in in_shuffled_order(parts, len(rows), piles, key, scratch) for row in pile.tolist()]
    assert given_back == [rows[at] for at in np.argsort(shuffled(np.arange(len(rows)), len(rows), key))]
    assert not list(scratch.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["raw.txt", "raw.txt.gz"])
def test_many_parts_give_the_file_of_one(tmp_path, model, small_parts, name):
    texts = [*prose(300), "", "spelt </s> out, in a text"]
    content = lines_of(texts).encode()
    result = prepare_data(tmp_path, gzip.compress(content) if "gz" in name else content, model, name=name, batch_size=7)
    kept = encoded(model, [text for text in texts if len(text) > 8])
    assert plain.read_windows(tmp_path / OUTPUT) == plain.windows(kept, 8, 7)
    assert result["documents"] == {"read": 302, "kept": 301, "too_short": 1, "last_group": 0}
    assert result["steps"]["encode"].ran > (1 if "gz" in name else 5)


def test_epochs_differ_are_reproducible_and_encode_once(tmp_path, model, small_parts):
    texts = prose(80)

    def epochs(count=3, **changes):
        result = prepare_data(tmp_path, lines_of(texts), model, n_ctx=400, shuffle=True, epochs=count, **changes)
        rows = plain.read_windows(tmp_path / OUTPUT)
        return result["steps"], [rows[at : at + 80] for at in range(0, len(rows), 80)]

    steps, (first, second, third) = epochs()
    assert steps["encode"] == steps["load"]
    assert first != second != third != first
    assert sorted(first) == sorted(second) == sorted(third) == sorted(plain.windows(encoded(model, texts), 400, 1))
    steps, again = epochs(2, workers=1, min_length=0)
    assert again == [first, second]
    assert steps["encode"].ran == steps["load"].ran == 0
    assert epochs(1, seed=1)[1][0] not in (first, second)


@pytest.mark.slow
def test_writing_holds_a_small_share_of_the_corpus(tmp_path, model, monkeypatch):
    monkeypatch.setattr(window_file, "_PILE_SIZE", 1 << 20)
    monkeypatch.setattr(window_file, "_IDS_AT_ONCE", 1 << 15)
    write_ids(tmp_path, model, [[1]])  # loads the kernels
    build = window_build(f"{tmp_path}/raw.txt", str(tmp_path), model, Runtime(2))
    items = RaggedColumn.put(Ragged(np.ones(400_000, np.uint16), offsets_of(np.full(40, 10_000))), build.store)
    tracemalloc.start()
    try:
        options = Options(**WINDOWS | {"n_ctx": 500, "batch_size": 3, "shuffle": True})
        result = window_file.write_windows(build, [Documents(items, None, 0, 40, 40)] * 40, options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["windows"]["written"] == 31_980
    assert peak < 40 * items.values.size / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((line, "neither a string nor a list") for line in (b"[]", b"7", b"null", b"[7]", b'[["a"]]', b'{"0": "a"}')),
        *((line, "not valid JSON") for line in (b"plain text", b'["cut', b'["a"] ["b"]', b"[" * 100_000)),
        (b'["\xff"]', "not valid UTF-8"),
        (rb'["\ud800"]', "lone surrogate"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_line_is_named_and_the_old_file_stays(tmp_path, model, small_parts, line, cause):
    (tmp_path / OUTPUT).write_bytes(b"old")
    with pytest.raises(InputError, match=f"raw.txt:62: .*{cause}"):
        prepare_data(tmp_path, lines_of(prose(60)).encode() + b"\n" + line + b"\n", model)
    assert (tmp_path / OUTPUT).read_bytes() == b"old"


def test_lines_as_editors_and_python_write_them(tmp_path, model):
    content = '\ufeff["one document", NaN]\r\n \t\r\n  "another document" \n\ufeff["and the last", {"a": 1}]'
    prepare_data(tmp_path, content, model)
    expected = plain.windows(encoded(model, ["one document", "another document", "and the last"]), 8, 1)
    assert plain.read_windows(tmp_path / OUTPUT) == expected
    with pytest.raises(InputError, match=r"raw\.txt:1: not valid UTF-8\. Save the file as UTF-8"):
        prepare_data(tmp_path, content[1:].encode("utf-16"), model)


@pytest.mark.parametrize("shuffle", [False, True])
def test_no_documents_give_an_empty_file(tmp_path, model, shuffle):
    for content in ("", '["short"]\n'):
        assert prepare_data(tmp_path, content, model, shuffle=shuffle)["windows"]["written"] == 0
        assert (tmp_path / OUTPUT).read_bytes() == b""


def test_a_fault_while_writing_leaves_the_old_file(tmp_path, model, monkeypatch):
    prepare_data(tmp_path, lines_of(prose(20)), model)
    before, real, calls = (tmp_path / OUTPUT).read_bytes(), window_file.encode_examples, iter(range(30))

    def filling_up(features):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(features)

    monkeypatch.setattr(window_file, "encode_examples", filling_up)
    with pytest.raises(OSError, match="No space"):
        prepare_data(tmp_path, lines_of(prose(20)), model, epochs=40, shuffle=True)
    assert (tmp_path / OUTPUT).read_bytes() == before
    assert not list(tmp_path.glob(".*/scratch/*"))


def test_the_store_is_mended_and_keeps_only_the_last_run(tmp_path, model):
    def stored():
        return sorted(path for path in tmp_path.glob(".*/**/*") if path.is_file())

    prepare_data(tmp_path, lines_of(prose(50)), model)
    before, first = (tmp_path / OUTPUT).read_bytes(), stored()
    for path in first:
        if "objects" in path.parts:
            path.write_bytes(bytes(path.stat().st_size))
    prepare_data(tmp_path, lines_of(prose(50)), model)
    assert (tmp_path / OUTPUT).read_bytes() == before
    prepare_data(tmp_path, lines_of(prose(50, seed=1)), model)
    assert len(stored()) == len(first)
    assert stored() != first
