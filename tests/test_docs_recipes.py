"""The pages on recipes, guarantees and the stored format are true of the code."""

import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from pydantic import BaseModel

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import LAYOUTS, flip, project, sentences
from tokenmill.operators.kinds import MODEL_OPERATORS, OPERATORS
from tokenmill.recipe.changes import INVALIDATES, stages_of
from tokenmill.recipe.model import Recipe
from tokenmill.shards.manifest import Manifest

DOCS = Path(__file__).parents[1] / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.S | re.M)


def keys_of(annotation, leaving=()):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        inner = [field.annotation for name, field in fields.items() if name not in leaving]
        return {field.alias or name for name, field in fields.items()}.union(
            *(keys_of(some, leaving) for some in inner)
        )
    return set().union(*(keys_of(argument, leaving) for argument in get_args(annotation)))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", blocks("recipe.md", "yaml"), ids=lambda recipe: recipe.split()[1])
def test_every_recipe_builds(tmp_path, recipe):
    texts = sentences(40)
    write_jsonl(tmp_path / "raw/a.jsonl", texts)
    write_jsonl(tmp_path / "instructions.jsonl", [{"prompt": text, "completion": text[::-1]} for text in texts])
    for name, lines in {
        "book.txt": [f"{text}\n" for text in sentences(40, 1)],
        "held_out.txt": sentences(5, 2),
        "intents.csv": ["text,category", *(f"{text},{'ab'[n % 2]}" for n, text in enumerate(texts))],
        "seq.in": texts,
        "seq.out": ["B " + "O " * text.count(" ") for text in texts],
        "recipe.yaml": [recipe],
        **{f"{Path(one.split()[1]).name}.yaml": [one] for one in blocks("recipe.md", "yaml")},
        "repos/owls/hoot.py": ["print('hoot')"],
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    assert build(tmp_path, tmp_path / "recipe.yaml")["records"]["kept"] >= 40
    assert next(tokenmill.open(tmp_path / recipe.split()[1]).batches(1))["index"].shape == (1,)


@pytest.mark.parametrize(
    ("name", "model", "elsewhere"),
    [("recipe.md", Recipe, ("sources", "tokenizer", "annotate", "process")), ("format.md", Manifest, ("layout",))],
)
def test_every_key_is_on_its_page(name, model, elsewhere):
    assert [key for key in keys_of(model, elsewhere) if not re.search(rf'[`"]{key}[`"]', page(name))] == []


def test_the_table_of_what_a_change_redoes_is_the_codes():
    rows = page("guarantees.md").partition("| keys | stages that may run |\n|---|---|\n")[2].partition("\n\n")[0]
    shown = {}
    for keys, stages in re.findall(r"\| (.*) \| (.*) \|", rows):
        named = stages_of("output") if stages == "any" else set(re.findall("`(.*?)`", stages))
        shown |= dict.fromkeys(re.findall("`(.*?)`", keys), named)
    assert shown == {key: set(stages) for key, stages in INVALIDATES.items()}
    assert all(f"`{stage}`" in page("guarantees.md") for stage in stages_of("output"))


@pytest.mark.slow
def test_the_recipe_for_other_languages(tmp_path):
    german = "Die Mühle am Fluss und das Haus mit der Scheune stehen schon seit vielen Jahren im Dorf. " * 5
    french = "Le moulin au bord de la rivière et la maison avec la grange sont dans le village depuis des années."
    write_jsonl(tmp_path / "raw/a.jsonl", [german, french])
    (tmp_path / "recipe.yaml").write_text(*blocks("operators.md", "yaml"))
    records = build(tmp_path, tmp_path / "recipe.yaml")["records"]
    assert (records["kept"], records["dropped"]) == (1, {"gopher_quality.no_rules": 1})


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_reader_on_the_format_page_gives_our_rows_and_traces(tmp_path, layout):
    (source,), reader = blocks("format.md", "python"), {}
    assert "import tokenmill" not in source
    exec(source, reader)
    records = [{"a": text, "b": text[:3], "tags": "O " * len(text.split()), "n": 1.5} for text in sentences(30)]
    write_jsonl(tmp_path / "raw/a.jsonl", records)
    fields = {"a": {"loss": False}, "b": {}}
    if layout in ("records", "buckets"):
        fields |= {"tags": {"kind": "tags", "of": "a"}, "n": {"kind": "number"}, "b": {"kind": "label"}}
        fields["pair"] = {"kind": "text_pair", "columns": ["a", "b"]}
    build(tmp_path, project(tmp_path, files=0, fields=fields, layout=LAYOUTS[layout], part_size=1000))
    dataset, found = tokenmill.open(tmp_path / "out"), list(reader["read_rows"](tmp_path / "out"))
    assert len(found) == len(dataset) > 3
    for index, (row, places) in enumerate(found):
        np.testing.assert_equal(row, dataset[index])
        assert places == [(span["file"], span["line"]) for span in dataset.trace(index)]
    flip(dataset.files("npy")[-1])
    with pytest.raises(ValueError, match="is damaged"):
        list(reader["read_rows"](tmp_path / "out"))


@pytest.mark.parametrize("kind", OPERATORS)
def test_every_operator_and_its_keys_are_documented(kind):
    text = (
        page("operators.md")
        + page("models.md") * (kind in MODEL_OPERATORS)
        + page("sources.md") * (kind == "decontaminate")
    )
    assert [key for key in {kind, *keys_of(OPERATORS[kind])} if f"`{key}`" not in text] == []
