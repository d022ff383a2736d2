"""Variants: `extends`, pins that follow a recipe, the store that they share, and `diff` of two datasets."""

import json
import shutil

import pytest

import tokenmill
from tests.support.building import build, build_of, plan, write_jsonl, write_recipe
from tests.support.forgetting import files_with
from tests.support.projects import project, ran, refusal, sentences, snapshot, texts_in, whole_release
from tests.support.scaling import make_large
from tokenmill.cli.main import run_command
from tokenmill.core.storage.folder import Folder
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.gc import collect
from tokenmill.releases.leases import running

TRAINED = {"tokenizer": {"kind": "bpe", "vocab_size": 280}, "layout": {"kind": "records"}}
TIDY = {"kind": "replace", "pattern": "ka", "with": "KA"}


def variant(folder, name="variant", of="recipe.yaml", **keys):
    return write_recipe(folder, {"extends": of, "output": name, **keys}, f"{name}.yaml")


def gc(output):
    return collect(Folder.at(str(output)), 1)


def length(least):
    return {"kind": "length", "min": least}


def test_mappings_are_merged_and_all_else_is_replaced(tmp_path):
    base = {
        "sources": ["a", "b"],
        "seed": 3,
        "clean": {"dedup": True, "min_chars": 5},
        "splits": {"val": {"tokens": "1k", "per": "source"}},
        "tokenizer": {"kind": "bpe", "vocab_size": 300, "eos": "END"},
        "fields": {"text": {"prefix": "> "}, "kind": {"suffix": "!"}, "other": {"suffix": "?"}},
        "layout": {"length": 64},
    }
    write_recipe(tmp_path, base)
    own = {
        "sources": ["c"],
        "seed": None,
        "clean": {"min_chars": 9},
        "splits": {"val": {"tokens": "2k"}},
        "tokenizer": {"kind": "bpe", "vocab_size": 400},
        "fields": {"text": {"kind": "text", "suffix": "."}, "kind": {"prefix": "k"}, "other": {"kind": "label"}},
        "layout": {"kind": "records"},
    }
    whole = own | {
        "seed": 0,
        "clean": {"dedup": True, "min_chars": 9},
        "splits": {"val": {"tokens": 2000, "per": "source"}},
        "fields": own["fields"] | {"text": {"prefix": "> ", "suffix": "."}, "kind": {"prefix": "k", "suffix": "!"}},
    }
    assert (
        read_recipe(str(variant(tmp_path, **own))).recipe.stored()
        == read_recipe(whole | {"output": "o"}).recipe.stored()
    )
    assert read_recipe(str(variant(tmp_path, layout={"kind": "stream"}))).recipe.layout.length == 64
    assert read_recipe(str(variant(tmp_path, layout={"kind": "pack"}))).recipe.layout.length == 1024


def test_a_path_starts_at_the_file_that_holds_it(tmp_path):
    base, middle, top = (tmp_path / name for name in ("base", "middle", "top/deeper"))
    write_jsonl(base / "raw/a.jsonl", [{"text": "owl", "label": "b"}, {"text": "wren", "label": "a"}])
    (base / "names.txt").write_text("b\na\n")
    (base / "rules_of_base.py").write_text("def keep(record):\n    return record['text'] != 'wren'\n")
    keys = {"fields": {"text": {}, "label": {"kind": "label", "names": "names.txt"}}, "layout": {"kind": "records"}}
    keys |= {"sources": {"path": "raw"}, "process": [{"kind": "filter", "function": "rules_of_base:keep"}]}
    write_recipe(base, project(base, files=0, **keys))
    middle.mkdir()
    variant(middle, of="../base/recipe.yaml", sources={"name": "birds"}, fields={"label": {"column": "label"}})
    write_jsonl(top / "raw/b.jsonl", [{"text": "lark", "label": "a"}])
    path = variant(top, of="../../middle/variant.yaml")
    build(top, path)
    dataset = tokenmill.open(top / "variant")
    assert (texts_in(top / "variant"), dataset[0]["label"], dataset.trace(0)[0]["file"]) == (["owl"], 0, "raw/a.jsonl")
    build(top, path, "sources.0.path=raw")
    assert texts_in(top / "variant") == ["lark"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "extends: a.yaml"}, "a.yaml:2: extends: the recipes extend each other in a circle: a.yaml → a.yaml"),
        ({"a": "extends: b.yaml", "b": "extends: ./a.yaml"}, "b.yaml:2: extends: the recipes extend each other"),
        ({"a": "extends: b.yaml"}, "a.yaml:2: extends: there is no recipe"),
        ({"a": "extends: [b.yaml]"}, "a.yaml:2: extends: this is not a recipe's path"),
        ({"a": "extends: b.yaml", "b": "output: out\nsources: raw"}, "a.yaml: output: this key is required"),
        (
            {"a": "extends: b.yaml\noutput: o\nclean: {dedup: true}", "b": "sources: raw\nclean:\n  min_chars: -1"},
            "b.yaml:4: clean.min_chars: should be greater",
        ),
    ],
)
def test_bad_input_names_the_file_and_the_line(tmp_path, monkeypatch, files, message):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(f"# {name}\n{text}\n")
    assert refusal(tmp_path, "a.yaml").startswith(message)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["extends", "--output", "no store"])
def test_pins_follow_a_recipe(tmp_path, way):
    def save(name, labels, seed):
        texts = enumerate(sentences(40, seed))
        write_jsonl(tmp_path / f"raw/{name}.jsonl", [{"text": text, "label": labels[n % 2]} for n, text in texts])

    save("b", "yz", 0)
    keys = {
        "splits": {"val": {"records": 5}, "test": 0.1, "zest": 0.1},
        "fields": {"text": {}, "label": {"kind": "label"}},
    }
    recipe = project(tmp_path, files=0, **TRAINED, **keys)
    build(tmp_path, recipe, "splits.test=0.05")
    save("a", "ax", 1)
    build(tmp_path, recipe)
    if way == "no store":
        shutil.rmtree(tmp_path / "out/.store")
    asked = (tmp_path / "recipe.yaml", "output=variant") if way == "--output" else (variant(tmp_path),)
    before = snapshot(tmp_path)
    forecast = plan(tmp_path, *asked)
    assert snapshot(tmp_path) == before
    result = build(tmp_path, *asked)
    assert forecast.model_dump()["steps"] == result["steps"]
    assert result["release"] == whole_release(tmp_path / "variant") == whole_release(tmp_path / "out")

    assert build(tmp_path, recipe, refit=True)["release"] != result["release"]
    assert build(tmp_path, *asked)["release"] == result["release"]


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_a_variant_of_the_last_threshold_repeats_no_step_before_it(tmp_path, monkeypatch, grouped):
    if grouped:
        make_large(monkeypatch)
    build(tmp_path, project(tmp_path, **TRAINED, process=["dedup", TIDY, length(1)]))
    for name, least in [("same", 1), ("longer", 30)]:
        path = variant(tmp_path, name, process=["dedup", TIDY, length(least)])
        forecast, result = plan(tmp_path, path), build(tmp_path, path)
        assert ran(result).keys() <= {"tokenizer", "select", "encode", "window", "write"}
        assert ("encode" in ran(result)) == (least > 1)
        assert {stage: counts.ran for stage, counts in forecast.steps.items() if counts.ran} == ran(result)
        assert whole_release(tmp_path / name)
        assert not (tmp_path / name / ".store").exists()


def test_gc_on_one_keeps_what_the_others_need(tmp_path):
    home = tmp_path / "home"
    recipes = {"out": write_recipe(home, project(home))}
    recipes |= {name: variant(home, name, fields={"text": {"prefix": name}}) for name in "ab"}
    recipes["c"] = variant(home, "c", of="b.yaml", fields={"text": {"suffix": "c"}})
    for path in recipes.values():
        build(home, path)
    build(home, recipes["a"], "fields.text.prefix=later")
    build(home, recipes["a"])
    home = home.rename(tmp_path / "moved")
    assert gc(home / "out").files == 0
    with running(Folder.at(str(home / "b"))):
        build(home, home / "a.yaml", "fields.text.prefix=later")
        build(home, home / "a.yaml")
        gc(home / "a")
        assert "encode" not in ran(build(home, home / "a.yaml", "fields.text.prefix=later"))
    build(home, home / "a.yaml")
    assert gc(home / "a").files > 0
    for path in recipes.values():
        assert ran(build(home, home / path.name)) == {}
    assert ran(build(home, home / "a.yaml", "fields.text.prefix=later"))["encode"] == 3
    shutil.rmtree(home / "c")
    assert gc(home / "out").files > 0


@pytest.mark.parametrize(("base", "own", "store"), [([], ["pii"], "variant.store"), (["pii"], ["pii"], "out.store")])
def test_no_unmasked_text_gets_inside_an_output(tmp_path, base, own, store):
    build(tmp_path, project(tmp_path, process=base))
    write_jsonl(tmp_path / "private.jsonl", ["write to someone@example.org"])
    path = variant(tmp_path, sources="private.jsonl", process=own)
    build(tmp_path, path)
    assert build_of(tmp_path, path).store.folder.url == str(tmp_path / store)
    holders = {path.relative_to(tmp_path).parts[0] for path in files_with("someone@", tmp_path)}
    assert holders == {"private.jsonl", store}


def test_another_output_of_a_recipe_that_was_never_built_leaves_its_folder_alone(tmp_path):
    build(tmp_path, write_recipe(tmp_path, project(tmp_path)), "output=other")
    assert (tmp_path / "other/.store").is_dir()
    assert not (tmp_path / "out").exists()


def test_diff_compares_two_datasets(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(tmp_path, project(tmp_path, **TRAINED, splits={"val": {"records": 5}}))
    build(tmp_path, variant(tmp_path, splits={"val": {"records": 7}}))
    capsys.readouterr()
    assert run_command(["diff", "out", "variant", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["keys"] == {"splits.val.records": {"old": 5, "new": 7}}
    assert (found["files"], found["ids_moved"], found["splits"]["val"]["records"]) == ({}, False, {"old": 5, "new": 7})
    assert found["moves"] == ["Splits have moved: 2 records went from train to a held-out split."]
    assert run_command(["diff", "out", "no/dataset"]) == 2
    assert "no dataset here" in capsys.readouterr().err
