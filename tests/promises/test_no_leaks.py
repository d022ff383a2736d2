"""With `pii`, no address is anywhere in an output. No secret of a URL is in a release or a message."""

import pytest

import tokenmill
from tests.support import forgetting
from tests.support.building import build, build_of, plan, runner_for, write_jsonl
from tests.support.chats import chat, chat_project
from tests.support.projects import project, ran, refusal
from tests.support.running import in_process
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.urls import redact
from tokenmill.releases.gc import collect

MASKED = {"process": ["pii"]}


def files_with(folder, secret):
    return forgetting.files_with(secret.decode(), folder)


@pytest.fixture
def recipe(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["Write to zqbob@corp.com soon.", "Nothing here."])
    return project(tmp_path, files=0)


def test_the_store_lies_beside_the_output_and_gc_cleans_it(tmp_path, recipe):
    build(tmp_path, recipe | MASKED)
    assert files_with(tmp_path / "out.store", b"zqbob")
    assert not files_with(tmp_path / "out", b"zqbob")
    write_jsonl(tmp_path / "raw/a.jsonl", ["Other words, and some more of them.", "Nothing here."])
    build(tmp_path, recipe | MASKED)
    collect(Folder.at(str(tmp_path / "out")), 1)
    assert not files_with(tmp_path / "out.store", b"zqbob")
    assert ran(build(tmp_path, recipe | MASKED)) == {}


@pytest.mark.parametrize("is_in_use", [False, True])
def test_an_old_store_is_moved_while_no_build_runs(tmp_path, recipe, is_in_use):
    build(tmp_path, recipe := recipe | {"process": ["length"]})
    if is_in_use:
        write_jsonl(tmp_path / "out.store/other", [])
    plan(tmp_path, recipe | MASKED)
    with runner_for(build_of(tmp_path, recipe)), pytest.raises(tokenmill.TokenmillError, match="a build is using it"):
        build(tmp_path, recipe | MASKED)
    assert files_with(tmp_path / "out/.store", b"zqbob")
    assert "load" not in ran(build(tmp_path, recipe | MASKED))
    assert not (tmp_path / "out/.store").exists()


def test_a_store_that_cannot_be_written_is_refused(tmp_path, recipe):
    (tmp_path / "out.store").write_text("a file")
    assert "--store" in refusal(tmp_path, recipe | MASKED)


def test_every_string_that_reaches_a_release_is_masked(tmp_path):
    call = {"function": {"name": "send", "arguments": {"zqa@corp.com": "first", "zqb@corp.com": "second"}}}
    messages = chat(
        {"role": "user", "name": "zqc@corp.com", "content": "A"}, {"role": "assistant", "tool_calls": [call]}
    )
    tools = [{"name": "send", "description": "From zqd@corp.com"}]
    records = [
        {"messages": messages, "tools": tools, "from": {"who": ["x\nzqe@corp.com"]}},
        {"messages": [], "from": "zqf@corp.com"},
        {"messages": [{"role": "." * 30 + " zqg@corporation.com", "content": "A"}]},
    ]
    template = "{{ tools | tojson }}{% for m in messages %}{{ m | tojson }}<|im_end|>{% endfor %}"
    keys = {"carry": "from", "documents": "jsonl", "clean": {"bad_records": "skip", "max_bad_share": 1}}
    build(tmp_path, chat_project(tmp_path, records, template, field={"loss": "all"}, **keys, **MASKED))
    ds = tokenmill.open(tmp_path / "out")
    text = ds.tokenizer.decode(ds[0]["messages"])
    assert (text.count("email@example.com"), "first" in text, "second" in text, "zq" in text) == (4, True, True, False)
    assert ds.trace(0)[0]["from"] == {"who": ["x\nemail@example.com"]}
    assert not [letter for letter in b"abcdefg" if files_with(tmp_path / "out", b"zq%c@" % letter)]


def test_a_tokenizer_that_was_trained_on_addresses_is_refused(tmp_path, recipe):
    recipe |= {"tokenizer": {"kind": "word"}}
    build(tmp_path, recipe)
    assert "--refit" in refusal(tmp_path, recipe | MASKED)
    build(tmp_path, recipe | MASKED, refit=True)
    assert not files_with(tmp_path / "out/current/tokenizer", b"zqbob")


def test_labels_that_are_addresses_are_refused(tmp_path, recipe):
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": "a", "by": "zqbob@corp.com"}])
    keys = {"fields": {"text": {}, "by": {"kind": "label"}}, "layout": {"kind": "records"}}
    assert "labels hold what `pii` masks" in refusal(tmp_path, recipe | keys | MASKED)


def test_a_query_is_secret_but_a_glob_or_a_prefix_is_not(tmp_path, recipe):
    assert redact("https://h/a.jsonl?SECRET") == "https://h/a.jsonl"
    assert redact("s3://b/part-?.jsonl") == "s3://b/part-?.jsonl"
    prefix = "See https://h/find?q=owls "
    build(tmp_path, recipe | {"fields": {"text": {"prefix": prefix}}})
    assert tokenmill.open(tmp_path / "out").manifest.recipe["fields"]["text"]["prefix"] == prefix
    for place in ("https://me:SECRET@h/a.jsonl?SECRET:1", "https://me:SECRET@h/a.jsonl"):
        assert "SECRET" not in in_process("why", tmp_path / "out", place, status=2).stderr
