"""`preview` of files that have no recipe, and `tokenmill.preview`."""

import gzip
import html
import json
import re

import pytest

import tokenmill
from tests.support.building import build, write_jsonl, write_recipe
from tests.support.chats import chat, chat_project
from tests.support.curating import page, prose, records, response
from tests.support.forgetting import forget
from tests.support.running import environment, in_process, result
from tests.support.running import tokenmill as command

SKIP = {"clean": {"bad_records": "skip", "max_bad_share": 1}}
GERMAN = "Der Müller und seine Tochter trugen das Korn zum Markt, und die Nachbarn halfen ihnen dabei."


def mixed(folder):
    rows = [{"id": 1, "body": prose(1)}, {"id": "b", "body": GERMAN, "line": 7}, {"id": 3, "body": prose(1)}]
    path = write_jsonl(folder / "raw/a.jsonl", [*rows, {"id": 4, "body": "<script>\x1b[2J"}])
    path.write_text(path.read_text() + "not JSON\n")


def test_it_gives_columns_lengths_languages_copies_and_records(tmp_path):
    mixed(tmp_path)
    facts = result(in_process("preview", "raw", "--json", cwd=tmp_path))
    assert facts["records"] == {"read": 5, "kept": 4, "dropped": {"bad_record": 1}}
    assert facts["columns"]["id"] == {"types": ["number", "text"], "filled": 4, "distinct": 4}
    assert (facts["text_column"], facts["copies"], facts["columns"]["line"]["filled"]) == ("body", 0.25, 1)
    assert (facts["lengths"]["min"], facts["lengths"]["max"]) == (12, len(prose(1)))
    assert (facts["languages"]["en"] >= 2, facts["languages"]["de"]) == (True, 1)
    assert facts["examples"][1] == {"file": "raw/a.jsonl", "line": 2, "dropped": None} | {
        "id": "b",
        "body": GERMAN,
        "line_": 7,
    }
    shown = in_process("preview", "raw", cwd=tmp_path).stdout
    assert all(part in shown for part in ("25.0% are exact copies", "raw/a.jsonl:5: ", "Der Müller"))
    assert "\x1b" not in shown
    assert [path.name for path in tmp_path.iterdir()] == ["raw"]


def test_it_reads_tables_texts_and_pages(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nan owl,bird\n")
    (tmp_path / "a.log").write_text("one\ntwo\n")
    (tmp_path / "a.warc.gz").write_bytes(gzip.compress(response(page(prose(1)).encode())))
    assert tokenmill.preview(tmp_path / "a.csv").records[0]["label"] == "bird"
    assert list(tokenmill.preview([tmp_path / "a.warc.gz"]).records[0])[3:] == ["text", "url", "date"]
    facts = result(in_process("preview", "a.log", "--format", "lines", "--records", 1, "--json", cwd=tmp_path))
    assert [record["text"] for record in facts["examples"]] == ["one"]


@pytest.mark.slow
def test_a_column_of_bytes_does_not_hide_a_parquet_files_records(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"text": ["an owl"], "image": [b"\xff\xd8"]}), tmp_path / "a.parquet")
    assert tokenmill.preview(tmp_path / "a.parquet").records[0]["text"] == "an owl"


def test_it_reads_only_the_start_of_a_large_file(tmp_path):
    with write_jsonl(tmp_path / "a.jsonl", [prose(1)] * 30_000).open("r+b") as file:
        file.truncate(1 << 40)  # it takes no room, and would take an hour to hash
    assert len(tokenmill.preview(tmp_path / "a.jsonl", records=50).records) == 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent"),
        (["empty.jsonl"], "no record"),
        (["bad.jsonl"], "bad.jsonl:1"),
        (["bad.jsonl", "recipe.yaml"], "not both"),
        (["bad.jsonl", "--set", "seed=1"], "these are files"),
        (["bad.jsonl", "--format", "odd"], "format"),
        (["recipe.yaml", "--format", "lines"], "without a recipe"),
        (["bad.jsonl", "--records", "0"], "Give 1 or more"),
    ],
)
def test_bad_input(tmp_path, arguments, cause):
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "bad.jsonl").write_text("{\n")
    assert cause in in_process("preview", *arguments, cwd=tmp_path, status=2).stderr


def test_a_recipes_records_have_every_column_and_their_fate_and_are_masked(tmp_path, monkeypatch):
    rows = [{"text": "a@mill.org", "by": "b@mill.org"}, {"text": "write to me@mill.org"}, {"text": 1}, "x" * 99]
    process = [{"kind": "length", "name": "size", "min": 12}, "pii"]
    recipe = records(tmp_path, rows, process, clean={"bad_records": "skip", "max_bad_share": 1})
    sample = tokenmill.preview(write_recipe(tmp_path, recipe))
    assert [(one["line"], one["dropped"], one["size"]) for one in sample.records] == [
        (1, "size", 10),
        (2, None, 20),
        (3, "bad_record", None),
        (4, None, 99),
    ]
    assert sample.records[0]["by"]
    assert "mill.org" not in json.dumps(sample.records) + sample._repr_html_()
    monkeypatch.chdir(tmp_path)
    assert tokenmill.preview(recipe).records == sample.records
    assert not (tmp_path / "out").exists()


def test_conversations_are_messages_and_a_forgotten_record_has_no_columns(tmp_path):
    conversations = [chat("Hi", "Hello"), chat("Hi", "word " * 200), chat("Who is Quirk?", "Nobody")]
    build(tmp_path, chat_project(tmp_path, conversations, layout={"kind": "pack", "length": 128}))
    forget(tmp_path, text="Quirk")
    found = tokenmill.preview(tmp_path / "recipe.yaml").records
    assert [one["dropped"] for one in found] == [None, "longer_than_row", "forgotten"]
    assert [one["messages"] for one in found] == [*conversations[:2], None]


@pytest.mark.slow
def test_a_preview_of_files_imports_no_numba_or_prefect(tmp_path):
    mixed(tmp_path)
    imports = command("preview", "raw", cwd=tmp_path, env=environment(PYTHONPROFILEIMPORTTIME="1")).stderr
    assert " tokenmill.report.files\n" in imports
    assert not any(f" {name}\n" in imports for name in ("numba", "prefect"))


@pytest.mark.services
def test_a_notebook_shows_the_report_and_pandas_takes_the_records(tmp_path, monkeypatch):
    from jupyter_client.manager import KernelManager

    mixed(tmp_path)
    write_recipe(tmp_path, {"sources": "raw", "fields": {"text": {"column": "body"}}, "process": ["dedup"]} | SKIP)
    for variable in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "TOKENMILL_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=tmp_path)
    client = manager.blocking_client()

    def shown(cell):
        messages = []
        assert client.execute_interactive(cell, output_hook=messages.append, timeout=240)["content"]["status"] == "ok"
        return next(message["content"]["data"] for message in messages if message["msg_type"] == "execute_result")

    try:
        client.start_channels()
        client.wait_for_ready(120)
        for what, title in (("raw", "Languages"), ("recipe.yaml", "Funnel")):
            framed = shown(f"import pandas, sys, tokenmill\nsample = tokenmill.preview({what!r})\nsample")["text/html"]
            assert re.search(f"<(h2|summary)>{title}[< ]", html.unescape(framed))
            assert "<script>" not in html.unescape(framed)
        fates = shown("pandas.DataFrame(sample.records).dropped.fillna('kept').tolist()")["text/plain"]
        assert fates == "['kept', 'kept', 'dedup', 'kept', 'bad_record']"
        assert shown("'prefect' in sys.modules")["text/plain"] == "False"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert not (tmp_path / "TOKENMILL_HOME").exists()
