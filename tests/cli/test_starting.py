"""`init`, `schema`, `--version` and the help."""

import gzip
import json
import shlex
from importlib.metadata import version

import jsonschema
import pytest
import yaml

import tokenmill
from tests.sources.archiving import parquet_of, zip_of
from tests.support.building import build, write_jsonl
from tests.support.projects import sentences, texts_in
from tests.support.running import in_process
from tests.test_docs import PAGES, ROOT, blocks
from tokenmill.cli.examples import EXAMPLES
from tokenmill.cli.main import parser
from tokenmill.recipe.json_schema import recipe_schema

TEXTS = [f"{text} at the mill" for text in sentences(30)]
LABELS = ["good", "bad"] * 15
ROWS = "".join(f"{number};{text};{label}\r\n" for number, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)))
LINES = "".join(json.dumps({"id": n, "page": {"body": text}, "lang": "en"}) + "\n" for n, text in enumerate(TEXTS))


def built(folder, *overrides):
    in_process("init", "raw", cwd=folder)
    build(folder, folder / "recipe.yaml", "splits={}", *overrides)
    return tokenmill.open(folder / "dataset")


def save(folder, name, content):
    (folder / "raw").mkdir()
    (folder / "raw" / name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(TEXTS)),
        ("a.txt", "\n\n".join(TEXTS)),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        ("a.json", json.dumps([{"text": text, "url": "x" * 200} for text in TEXTS], indent=1)),
        ("a.zip", zip_of({"a.jsonl": LINES.encode()})),
        ("a.parquet", parquet_of(content=TEXTS, score=list(range(30)))),
    ],
    ids=["lines", "paragraphs", "nested", "json", "zip", "parquet"],
)
def test_text_is_found(tmp_path, name, content):
    save(tmp_path, name, content)
    built(tmp_path, "layout={kind: records}")
    assert texts_in(tmp_path / "dataset") == TEXTS


@pytest.mark.parametrize("top", ["id;Review;stars\r\n", '\ufeffReviews of mills\r\n\r\nid;"no: #1";Label\r\n'])
def test_a_table_with_labels(tmp_path, top):
    save(tmp_path, "a.csv", top + ROWS)
    dataset = built(tmp_path)
    assert texts_in(tmp_path / "dataset") == TEXTS
    assert [dataset.labels["label"][row["label"]] for row in dataset] == LABELS


def test_nothing_is_written_over_a_recipe_or_for_data_without_text(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"n": 1}])
    assert "no column holds text" in in_process("init", "raw", cwd=tmp_path, status=2).stderr
    assert "absent" in in_process("init", "absent", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "recipe.yaml").exists()
    (tmp_path / "recipe.yaml").write_text("mine")
    assert "already here" in in_process("init", "raw", cwd=tmp_path, status=2).stderr
    assert (tmp_path / "recipe.yaml").read_text() == "mine"


@pytest.mark.slow
def test_the_schema_takes_every_recipe_in_the_docs_and_no_wrong_key():
    assert json.loads(in_process("schema").stdout) == recipe_schema()
    validator = jsonschema.Draft202012Validator(recipe_schema())
    validator.check_schema(validator.schema)
    texts = [text for page in PAGES for language, text in blocks(page) if language == "yaml"]
    texts += [path.read_text() for path in ROOT.glob("examples/**/*.yaml")]
    recipes = [recipe for recipe in map(yaml.safe_load, texts) if "output" in recipe]
    assert len(recipes) > 20
    assert [error.message for recipe in recipes for error in validator.iter_errors(recipe)] == []
    for wrong in ({"layuot": {}}, {"layout": {"kind": "pack", "stride": 3}}, {"process": [{"kind": "c5"}]}):
        assert not validator.is_valid(recipes[0] | wrong)


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        parser().parse_args(["--version"])
    assert capsys.readouterr().out == f"tokenmill {version('tokenmill')}\n"


@pytest.mark.slow
@pytest.mark.parametrize("command", EXAMPLES)
def test_each_help_ends_with_a_command_that_parses(command, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args([command, "--help"])
    program, name, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1].partition(">")[0])
    assert (program, name) == ("tokenmill", command)
    parser().parse_args([name, *arguments])
