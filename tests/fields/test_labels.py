"""Which labels get which ids when the recipe names none."""

import datasets
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import refusal

RECIPE = {"tokenizer": {"kind": "char"}, "layout": {"kind": "records"}, "fields": {"text": {}, "y": {"kind": "label"}}}


def labels_in(folder):
    ds = tokenmill.open(folder / "out")
    return ds.labels["y"], [int(row["y"]) for row in ds]


def table(names, values):
    features = datasets.Features({"text": datasets.Value("string"), "y": datasets.ClassLabel(names=names)})
    return datasets.Dataset.from_dict({"text": ["a"] * len(values), "y": values}, features)


def test_only_kept_records_number_the_labels(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "y": str(y)} for y in [*range(12), "n/a"]])
    build(tmp_path, RECIPE | {"sources": "a.jsonl", "process": [{"kind": "where", "column": "y", "not_in": ["n/a"]}]})
    assert labels_in(tmp_path) == (list(map(str, range(12))), list(range(12)))


@pytest.mark.parametrize("labels", [["Spam", "spam"], ["ham", "ham "], [1, 1.0]])
def test_labels_that_look_alike_need_names(tmp_path, labels):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "y": y} for y in labels])
    assert "may be one class" in refusal(tmp_path, RECIPE | {"sources": "a.jsonl"})
    fields = {"text": {}, "y": {"kind": "label", "names": list(map(str, labels))}}
    build(tmp_path, RECIPE | {"sources": "a.jsonl", "fields": fields})
    assert labels_in(tmp_path)[1] == [0, 1]


@pytest.mark.parametrize("names", [["pos", "neg", "rare"], ["1", "2", "3"]])
@pytest.mark.parametrize("source", ["a.parquet", "saved/*.arrow"])
def test_a_class_label_has_its_names_and_none_is_a_bad_record(tmp_path, names, source):
    table(names, [1, 0, -1]).to_parquet(tmp_path / "a.parquet")
    table(names, [1, 0, -1]).save_to_disk(tmp_path / "saved")
    assert "-1, which stands for no label" in refusal(tmp_path, RECIPE | {"sources": source})
    build(tmp_path, RECIPE | {"sources": source, "clean": {"bad_records": "skip", "max_bad_share": 1}})
    assert labels_in(tmp_path) == (names, [1, 0])


def test_files_that_number_their_classes_otherwise_are_refused(tmp_path):
    table(["pos", "neg"], [0]).to_parquet(tmp_path / "a.parquet")
    table(["neg", "pos"], [0]).to_parquet(tmp_path / "b.parquet")
    assert "numbered in two ways" in refusal(tmp_path, RECIPE | {"sources": "*.parquet"})
