"""The field kind `tokens`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.building import build
from tests.support.chats import chat_project
from tokenmill import InputError

MASKED = {"ids": {"kind": "tokens", "loss_mask": "mask"}}


def rows(folder):
    return [{key: value.tolist() for key, value in row.items()} for row in tokenmill.open(folder / "out")]


def test_ids_come_from_json_parquet_and_tables(tmp_path):
    records = [{"ids": [5, 0, 7], "mask": [0, 1, 1]}, {"ids": [9], "mask": [1]}]
    recipe = chat_project(tmp_path, records, fields=MASKED)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "ids.parquet")
    (tmp_path / "ids.csv").write_text('ids,mask\n"[5, 0, 7]",0 1 1\n9,1\n')
    for source in ("chats.jsonl", "ids.parquet", "ids.csv"):
        build(tmp_path, recipe | {"sources": source})
        assert rows(tmp_path) == [{"ids": one["ids"], "ids_loss_mask": one["mask"]} for one in records]
    batch = next(tokenmill.open(tmp_path / "out").batches(2, shuffle=False))
    assert batch["ids_labels"].tolist() == [[-100, 0, 7], [9, -100, -100]]


def test_no_token_is_added_unless_it_is_asked_for(tmp_path):
    records, layout = [{"ids": [1, 2, 3]}, {"ids": [4, 5]}], {"kind": "stream", "length": 8}
    for keys, length in (({}, 5), ({"end_token": True}, 7)):
        build(tmp_path, chat_project(tmp_path, records, fields={"ids": {"kind": "tokens", **keys}}, layout=layout))
        assert tokenmill.open(tmp_path / "out")[0]["length"] == length


def test_a_record_with_nothing_to_learn_is_dropped(tmp_path):
    masks = [[False, True, True], [0, 0, 0], [0, 0, 1], [1, 0, 0]]
    records = [{"ids": [1, 2, 3], "mask": mask} for mask in masks]
    fields = {"ids": MASKED["ids"] | {"max_length": 2}}
    summary = build(tmp_path, chat_project(tmp_path, records, fields=fields, layout={"kind": "pack", "length": 4}))
    assert summary["records"]["dropped"] == {"no_loss": 2, "too_long": 1}
    assert next(tokenmill.open(tmp_path / "out").batches(1))["labels"].tolist() == [[-100, 2, -100, -100]]


@pytest.mark.parametrize(
    ("ids", "mask", "cause"),
    [
        ([1, 70000], [1, 1], "the id 70000 is outside the vocabulary"),
        ([1, -100], [1, 1], "holds -100"),
        ([1, 2.5], [1, 1], "not a list of ids"),
        ("one two", [1, 1], "not a list of ids"),
        ([1, 2], [1], "1 marks for 2 ids"),
        ([1, 2], [1, 2], "holds 2"),
    ],
)
def test_bad_ids_are_a_bad_record(tmp_path, ids, mask, cause):
    recipe = chat_project(tmp_path, [{"ids": [1], "mask": [1]}, {"ids": ids, "mask": mask}], fields=MASKED)
    with pytest.raises(InputError, match=f"chats.jsonl:2: .*{cause}"):
        build(tmp_path, recipe)
    summary = build(tmp_path, recipe | {"clean": {"bad_records": "skip", "max_bad_share": 0.5}})
    assert summary["records"] == {"read": 2, "kept": 1, "dropped": {"bad_record": 1}}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [({"tokenizer": {"kind": "bpe"}}, "tokenizer that made them"), ({"process": ["pii"]}, "rewrite")],
)
def test_ids_are_no_text(tmp_path, keys, problem):
    with pytest.raises(InputError, match=problem):
        build(tmp_path, chat_project(tmp_path, [{"ids": [1], "mask": [1]}], fields=MASKED, **keys))
