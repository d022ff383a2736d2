"""`fasttext`, and `language` with a model, in builds."""

import shutil

import fasttext
import pytest

import tokenmill
from tests.operators.fasttext.trained import examples, lid, train
from tests.support.building import build, plan, write_jsonl
from tests.support.projects import dropped_in, project, ran, refusal
from tests.support.web import WebServer

pytestmark = pytest.mark.slow

TEXTS = ["mill mill\nmill of a", "grain grain grain the", "flour flour flour", "mill grain w3"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("fasttext") / "model.bin", examples(3), wordNgrams=2, dim=16)


@pytest.fixture
def recipe(tmp_path, trained):
    shutil.copy(trained, tmp_path)
    write_jsonl(tmp_path / "raw/a.jsonl", TEXTS)
    return project(tmp_path, files=0, documents="jsonl")


def using(**keys):
    return {"process": [{"kind": "fasttext", "name": "q", "model": "model.bin", **keys}]}


def documents(folder):
    return list(tokenmill.open(folder / "out").documents())


def test_the_columns_are_what_the_library_predicts(tmp_path, recipe, trained):
    labels, probabilities = fasttext.load_model(str(trained)).predict([text.replace("\n", " ") for text in TEXTS], k=3)
    build(tmp_path, recipe | using() | {"carry": ["q", "q.score"]})
    assert [f"__label__{one['q']}" for one in documents(tmp_path)] == [some[0] for some in labels]
    assert [one["q.score"] for one in documents(tmp_path)] == pytest.approx([p[0] for p in probabilities], abs=2e-5)
    build(tmp_path, recipe | using(label="l1") | {"carry": "q"})
    expected = [p[list(some).index("__label__l1")] for some, p in zip(labels, probabilities, strict=True)]
    assert [one["q"] for one in documents(tmp_path)] == pytest.approx(expected, abs=2e-5)


def test_only_other_content_runs_the_model_again(tmp_path, recipe):
    build(tmp_path, recipe | using(**{"in": ["l0", "__label__l1"]}))
    assert [entry["line"] for entry in dropped_in(tmp_path / "out")] == [3]
    shutil.copy(tmp_path / "model.bin", tmp_path / "same.bin")
    assert "process" not in ran(build(tmp_path, recipe | using(model="same.bin", min=0.4, **{"in": "l0"})))
    train(tmp_path / "same.bin", examples(3), dim=4)
    assert "same.bin" in "\n".join(plan(tmp_path, recipe | using(model="same.bin", min=0.4, **{"in": "l0"})).lines())
    assert ran(build(tmp_path, recipe | using(model="same.bin")))["process"] == 1


def test_a_model_at_a_url(tmp_path, recipe):
    with WebServer() as server:
        server.files["/model.bin"] = (tmp_path / "model.bin").read_bytes()
        assert (
            build(tmp_path, recipe | using(model=f"{server.url}/model.bin", label="l2", min=0.5))["records"]["kept"]
            == 1
        )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"label": "hq"}, "has no label 'hq'. Its labels are"),
        ({"in": ["l0", "hq"]}, "has no label 'hq'"),
        ({"model": "raw/a.jsonl"}, "this is no fastText model"),
        ({"model": "cut.bin"}, "it is cut short"),
        ({"model": "none.bin"}, "no file matches"),
        ({"label": "l0", "in": "l0"}, "both label and in"),
    ],
)
def test_a_wrong_model_or_label_is_refused_at_its_line(tmp_path, recipe, keys, words):
    (tmp_path / "cut.bin").write_bytes((tmp_path / "model.bin").read_bytes()[:-9])
    message = refusal(tmp_path, recipe | using(**keys))
    assert words in message
    assert "recipe.yaml:" in message
    assert not (tmp_path / "out/shards").exists()


def test_language_with_a_model(tmp_path, recipe):
    texts = [
        "The miller carried his grain to the market.",
        "Der Müller trug sein Korn auf den Markt.",
        "这是一个磨坊。",
    ]
    write_jsonl(tmp_path / "raw/a.jsonl", texts)
    language = {"kind": "language", "model": lid()}
    build(tmp_path, recipe | {"process": [language], "carry": "language"})
    assert [one["language"] for one in documents(tmp_path)] == ["en", "de", "zh"]
    assert "process" not in ran(build(tmp_path, recipe | {"process": [language | {"in": ["en", "zh"], "min": 0.65}]}))
    assert [entry["line"] for entry in dropped_in(tmp_path / "out")] == [2]
