"""`filter`, `map` and `score`: users' own functions."""

import os
import re
import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.building import build, build_of, carry_out, plan, write_jsonl, write_recipe
from tests.support.chats import chat, chat_project
from tests.support.curating import reasons, records
from tests.support.projects import dropped_in, project, ran, refusal, released, sentences, snapshot, texts_in
from tests.support.reporting import report
from tests.support.running import in_process, result
from tests.support.scaling import make_large
from tokenmill import TokenmillError
from tokenmill.flows.prepare import pipeline
from tokenmill.loaders.dataset import Dataset

OWN = """
    def long_enough(record, least=2):
        return len(record["text"]) >= least

    def shout(record, mark="!"):
        return {"text": record["text"].upper() + mark}

    def length(record):
        return len(record["text"])

    def logged(record):
        with open("seen.txt", "a") as log:
            log.write(record["text"] + "\\n")
        return True
"""
BY_PATH = """
from importlib import util
spec = util.spec_from_file_location("named", "lib/far.py")
spec.loader.exec_module(far := util.module_from_spec(spec))
MARK = far.MARK
"""


def write(folder, **files):
    """`a__b` is the file a/b.py, and `a__init` that package's own."""
    for name, source in files.items():
        path = Path(folder, re.sub(r"/init$", "/__init__", name.replace("__", "/")) + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(source).lstrip("\n"))


def call(kind, function, **keys):
    return {"kind": kind, "function": function if ":" in function else f"own.py:{function}", **keys}


@pytest.mark.slow
def test_the_three_kinds_in_one_recipe(tmp_path):
    write(tmp_path, own=OWN)
    process = [call("filter", "long_enough"), call("map", "shout", args={"mark": "?!"}), call("score", "length", max=5)]
    made = report(tmp_path, records(tmp_path, ["a", "ab", "é水c", "abcd"], process))
    assert texts_in(tmp_path / "out") == ["AB?!", "É水C?!"]
    assert [(entry["reason"], entry.get("value")) for entry in dropped_in(tmp_path / "out")] == [
        ("filter", None),
        ("score", 6),
    ]
    assert made.sections["filter"].blocks[1].texts == [("dropped: raw/a.jsonl:1", "a")]
    assert made.sections["map"].blocks[1].texts[:2] == [
        ("before: raw/a.jsonl:2", "ab"),
        ("after: raw/a.jsonl:2", "AB?!"),
    ]
    assert sum(made.sections["score"].blocks[0].counts) == 3
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_function_gets_its_fields_and_columns_and_may_give_back_its_record(tmp_path):
    write(tmp_path, own="def show(record):\n    record['a'] = repr(sorted(record.items()))\n    return record")
    rows = [{"a": "x", "b": "y", "c": "z", "meta": {"n": [1]}}]
    process = [call("map", "show", columns=["meta.n", "other"], fields=["a", "b"])]
    fields = {"a": {}, "b": {}, "c": {}}
    message = refusal(tmp_path, records(tmp_path, rows, process, fields=fields))
    assert "process.0.columns: no record that was read has a value in the column 'other'" in message
    build(tmp_path, records(tmp_path, [*rows, rows[0] | {"other": 1}], process, fields=fields))
    assert texts_in(tmp_path / "out", field="a")[:1] == ["[('a', 'x'), ('b', 'y'), ('meta.n', [1]), ('other', None)]"]
    assert texts_in(tmp_path / "out", field="b") == ["y", "y"]


def test_a_function_sees_only_kept_records_and_runs_again_only_where_those_change(tmp_path):
    write(tmp_path, own=OWN)
    write_jsonl(tmp_path / "raw/b.jsonl", ["long", "longer"])
    recipe = records(tmp_path, ["a", "ab", "abc"], [call("score", "length", min=2), call("filter", "logged")])
    build(tmp_path, recipe)
    log = tmp_path / "seen.txt"
    assert sorted(log.read_text().split()) == ["ab", "abc", "long", "longer"]
    log.unlink()
    assert plan(tmp_path, recipe, "process.0.min=3").steps["process"].ran == 1
    assert ran(build(tmp_path, recipe, "process.0.min=3"))["process"] == 1
    assert log.read_text() == "abc\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "files", "edited"),
    [
        ("own.py:f", {"own": "from helper import MARK", "helper": "from deep import MARK"}, "deep"),
        ("own.py:f", {"own": "MARK = None\ndef mark():\n    import late\n    return late.MARK"}, "late"),
        ("own.py:f", {"own": "import importlib\nMARK = importlib.import_module('named').MARK"}, "named"),
        ("own.py:f", {"own": "from bare.inner.leaf import MARK"}, "bare__inner__leaf"),
        ("sub/own.py:f", {"sub__own": "from beside import *", "sub__beside": "from top import MARK"}, "top"),
        ("pkg/own.py:f", {"pkg__own": "from . import leaf\nMARK = leaf.MARK", "pkg__init": ""}, "pkg__leaf"),
        ("pkg.sub.own:f", {"pkg__sub__own": "from .. import MARK", "pkg__sub__init": ""}, "pkg__init"),
        ("html.py:f", {"html": "from html import escape\nfrom my_mark import MARK"}, "my_mark"),
    ],
)
def test_an_edit_to_a_module_that_it_imports_is_seen_and_no_other_is(tmp_path, function, files, edited):
    first = next(iter(files))
    files = files | {first: files[first] + "\ndef f(record):\n    return {'text': MARK or mark()}"}
    recipe = records(tmp_path, ["a"], [call("map", function)])
    for mark in ("one", "two"):  # of one size, and within one second
        write(tmp_path, **files, **{edited: f"MARK = {mark!r}"})
        build(tmp_path, recipe)
        assert texts_in(tmp_path / "out") == [mark]
    write(tmp_path, unrelated="MARK = 3")
    assert ran(build(tmp_path, recipe)) == {}


def test_args_and_version_are_in_the_key_and_the_folder_is_not(tmp_path):
    write(folder := tmp_path / "first", own=OWN)
    recipe = records(folder, ["a"], [call("map", "shout")])
    build(folder, recipe)
    moved = Path(shutil.move(folder, tmp_path / "second"))
    assert ran(build(moved, recipe)) == {}
    for change in ("process.0.args.mark=x", "process.0.version=2", "process.0.version=b"):
        assert "process" in ran(build(moved, recipe, change))
    assert "process" not in ran(build(moved, recipe, "process.0.name=loud"))


def test_two_functions_keep_their_modules_apart_and_a_folder_hides_no_library(tmp_path):
    own = "import yaml\nfrom utils import MARK\nf = lambda record: {'text': record['text'] + yaml.safe_load(MARK)}"
    write(tmp_path, a__own=own, a__utils="MARK = 'a'", b__own=own, b__utils="MARK = 'b'", yaml__data="")
    build(tmp_path, records(tmp_path, ["1", "2"], [call("map", "a/own.py:f"), call("map", "b/own.py:f")]), workers=1)
    assert texts_in(tmp_path / "out") == ["1ab", "2ab"]


@pytest.mark.slow
def test_a_function_of_an_installed_library_or_on_the_path(tmp_path, monkeypatch):
    recipe = records(tmp_path, ["a"], [call("score", "builtins:len", min=1), call("map", "elsewhere:f")])
    monkeypatch.syspath_prepend(tmp_path / "lib")
    for mark in ("one", "two"):
        write(tmp_path, lib__elsewhere=f"def f(record):\n    return {{'text': {mark!r}}}")
        build(tmp_path, recipe)
        assert texts_in(tmp_path / "out") == [mark]
    assert "elsewhere" not in sys.modules


@pytest.mark.parametrize(
    ("own", "hidden"),
    [
        ("MARK = __import__('hid' + 'den').MARK", "hidden"),
        ("import sys\nsys.path.append('lib')\nfrom far import MARK", "lib__far"),
        (BY_PATH, "lib__far"),
        (BY_PATH + "\nimport sys\nsys.modules['named'] = far", "lib__far"),
        ("import runpy\nMARK = runpy.run_path('lib/far.py')['MARK']", "lib__far"),
        ("from pathlib import Path\nexec(Path('hidden.py').read_text())", "hidden"),
    ],
)
def test_an_import_that_cannot_be_followed_needs_a_version(tmp_path, own, hidden):
    write(tmp_path, own=f"{own}\ndef f(record):\n    return {{'text': MARK}}", **{hidden: "MARK = 'one'"})
    recipe = records(tmp_path, ["a", "b", "c"], [call("map", "f")])
    for _ in range(2):
        assert ".py in a way that cannot be followed" in refusal(tmp_path, recipe, workers=1)
    build(tmp_path, recipe, "process.0.version=1")
    write(tmp_path, **{hidden: "MARK = 'two'"})
    build(tmp_path, recipe, "process.0.version=2")
    assert texts_in(tmp_path / "out") == ["two"] * 3


def test_python_files_that_a_function_writes_or_that_its_libraries_load_need_no_version(tmp_path):
    own = """
        import runpy, tempfile

        def f(record):
            import colorsys, tqdm.contrib, tokenmill.compat.lines
            with tempfile.TemporaryDirectory() as folder:
                print("MARK =", record["text"], file=open(f"{folder}/made.py", "w"), flush=True)
                return {"text": str(runpy.run_path(f"{folder}/made.py")["MARK"])}
    """
    write(tmp_path, own=own)
    build(tmp_path, records(tmp_path, ["1 + 1"], [call("map", "f")]))
    assert texts_in(tmp_path / "out") == ["2"]


def test_args_reach_the_function_and_no_file_of_the_output(tmp_path):
    write(tmp_path, own="f = lambda record, login: {'text': str(len(login['key']))}")
    for key in ("owl-secret", "owl-secret-2"):
        made = build(tmp_path, records(tmp_path, ["a"], [call("map", "f", args={"login": {"key": key}})]))
    assert texts_in(tmp_path / "out") == ["12"]
    assert "process.0.args" in str(made["changes"])
    in_process("export", tmp_path / "out", "--format", "hf", "--to", tmp_path / "out/exported")
    assert [name for name, content in snapshot(tmp_path / "out").items() if b"owl-secret" in content] == []


@pytest.mark.parametrize("own", ["def f(record):\n    os.fork()\n    return record", "os.fork()\nf = dict"])
def test_a_function_that_returns_in_a_fork_too_is_refused(tmp_path, own):
    write(tmp_path, own=f"import os\n{own}")
    assert "own.py:f: it forks, and both" in refusal(tmp_path, records(tmp_path, sentences(99), [call("map", "f")]))
    write(tmp_path, own="f = dict")
    build(tmp_path, records(tmp_path, sentences(99), [call("map", "f")]))
    assert texts_in(tmp_path / "out") == sentences(99)


def test_a_function_may_have_processes_of_its_own(tmp_path):
    own = """
        import multiprocessing, os, sys

        def f(record):
            assert os.waitpid(os.fork() or sys.exit(), 0)[1] == 0
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return {"text": pool.apply(str.upper, [record["text"]])}
    """
    write(tmp_path, own=own)
    build(tmp_path, records(tmp_path, ["a", "b"], [call("map", "f")]))
    assert texts_in(tmp_path / "out") == ["A", "B"]


def test_the_code_that_runs_is_the_code_in_the_key(tmp_path):
    write(tmp_path, own=OWN)
    opened = build_of(tmp_path, records(tmp_path, ["a"], [call("map", "shout")]))
    (tmp_path / "own.py").unlink()
    carry_out(opened, lambda run: pipeline(run, opened))
    assert texts_in(tmp_path / "out") == ["A!"]


def test_one_part_keeps_every_worker_busy_and_gives_the_same_bytes(tmp_path):
    own = """
        import os, time

        def f(record, processes):
            open(f"{processes}-{os.getpid()}.pid", "w").close()
            give_up = time.time() + 60
            while sum(name.startswith(f"{processes}-") for name in os.listdir()) < processes:
                assert time.time() < give_up
                time.sleep(0.01)
            return {"text": record["text"][::-1]}
    """
    write(tmp_path, own=own)
    for workers in (1, 3):
        recipe = project(tmp_path, files=1, records=99, process=[call("map", "f", args={"processes": workers})])
        build(tmp_path, recipe | {"output": f"out{workers}"}, workers=workers)
        assert len(list(tmp_path.glob(f"{workers}-*.pid"))) == workers
    assert released(tmp_path / "out1") == released(tmp_path / "out3")
    assert not list(tmp_path.glob(f"*-{os.getpid()}.pid"))


def test_a_function_after_dedup_does_not_see_the_copies_and_an_edit_encodes_only_its_part(tmp_path):
    write(tmp_path, own=OWN)
    write_jsonl(tmp_path / "raw/b.jsonl", ["xx", "yy", "z"])
    recipe = records(tmp_path, ["aa"], ["dedup", call("filter", "long_enough")])
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/a.jsonl", ["aa", "xx"])
    assert ran(build(tmp_path, recipe))["encode"] == 1
    assert (texts_in(tmp_path / "out"), reasons(tmp_path)) == (["aa", "xx", "yy"], {1: "dedup", 3: "filter"})


def test_an_exception_names_the_function_its_line_and_the_record_and_is_not_retried(prefect_server, tmp_path):
    own = """
        from helper import check

        def f(record):
            print("a function may print")
            return check(record["text"])
    """
    helper = """
        def check(text):
            if text == "bad":
                print(text, file=open("tries.txt", "a"))
                raise ConnectionError("no luck")
            return True
    """
    write(tmp_path, own=own, helper=helper)
    write_recipe(tmp_path, records(tmp_path, ["", "good", "bad"], [call("filter", "f")]))
    assert in_process("run", "recipe.yaml", cwd=tmp_path, status=2).stderr.splitlines()[-1] == (
        f"tokenmill: raw/a.jsonl:3: process.0: own.py:f raised ConnectionError: no luck at {tmp_path}/helper.py:4, "
        f"called from {tmp_path}/own.py:5. Correct the function."
    )
    assert (tmp_path / "tries.txt").read_text() == "bad\n"
    write_jsonl(tmp_path / "raw/a.jsonl", ["good"])
    assert result(in_process("run", "recipe.yaml", "--json", cwd=tmp_path))["records"]["kept"] == 1


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [
        ("map", "f = lambda r: r['text']", "returned 'a'. A map returns a dict of new texts, such as {'text': ...}."),
        ("map", "f = lambda r: None", "returned None. A map returns"),
        ("map", "f = lambda r: {'txet': ''}", "A map can change only 'text', not 'txet'."),
        ("map", "f = lambda r: {'text': None}", "'text' must be a string"),
        ("map", "f = lambda r: {'text': chr(0xD800)}", "UnicodeEncodeError"),
        ("filter", "f = lambda r: r", "A filter returns whether to keep the record."),
        ("filter", "def f(r): yield False", "A filter returns whether"),
        ("filter", "f = lambda r: r['url']", "the columns that `columns` lists"),
        ("filter", "f = lambda r, least: True", "'least'. Correct the function, or its `args`."),
        ("filter", "f = lambda r: exit(0)", "raised SystemExit: 0 at"),
        ("score", "f = lambda r: [3]", "returned [3]. A score is a number or a string."),
    ],
)
def test_a_wrong_result_names_its_record(tmp_path, kind, source, message):
    write(tmp_path, own=source)
    refused = refusal(tmp_path, records(tmp_path, ["a"], [call(kind, "f")]))
    assert refused.startswith("raw/a.jsonl:1: process.0: own.py:f ")
    assert message in refused


def test_a_decimal_version_must_be_quoted(tmp_path):
    write(tmp_path, own=OWN)
    recipe = records(tmp_path, ["a"], [call("map", "shout", version=1.10)])
    assert "process.0.version: a decimal number loses its spelling" in refusal(tmp_path, recipe)


def test_a_module_that_fails_or_a_process_that_dies_is_named(tmp_path):
    recipe = records(tmp_path, ["a"], [call("filter", "f")])
    write(tmp_path, own="f = 3")
    assert "own.py:f: it is a int, not a function" in refusal(tmp_path, recipe)
    write(tmp_path, own="f = 3\nimport not_installed")
    assert re.search(r"own.py:f: importing it raised ModuleNotFoundError.*own.py:2", refusal(tmp_path, recipe))
    write(tmp_path, own="import os\nf = lambda record: os._exit(7)")
    with pytest.raises(TokenmillError, match=r"raw/a.jsonl:1 .*own.py:f: .* with status 7"):
        build(tmp_path, recipe)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("own.py:shuot", "own.py has no function 'shuot'. Did you mean shout?"),
        ("own:nothing", "own has no function 'nothing'"),
        ("gone.py:f", "gone.py: cannot be read"),
        ("no.such:f", "there is no module 'no.such'"),
        ("json.nothing:f", "there is no module 'json.nothing'"),
        ("broken.py:f", "broken.py:2: not valid Python"),
        ("own.py", "Write file.py:name, or package.module:name"),
    ],
)
def test_a_function_that_is_missing_is_refused_at_its_line_before_any_work(tmp_path, function, message):
    write(tmp_path, own=OWN, broken="\n\nf = 1\ndef (")
    refused = refusal(tmp_path, records(tmp_path, ["a"], [{"kind": "filter", "function": function}]))
    assert re.match(r"\S*recipe.yaml:\d+: process.0", refused)
    assert message in refused
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("tokenizer", [{"path": "bytes.json"}, {"kind": "bpe"}, {"kind": "char"}])
def test_an_operator_that_drops_everything_is_named(tmp_path, tokenizer):
    write(tmp_path, own=OWN)
    process = [{"kind": "length", "min": 2}, call("filter", "long_enough", name="strict", args={"least": 9})]
    refused = refusal(tmp_path, records(tmp_path, ["a", "ab"], process, tokenizer=tokenizer))
    assert re.match(r"\S*recipe.yaml:\d+: process.1: every record was dropped \(1 as length, 1 as strict\)", refused)


@pytest.mark.slow
def test_a_large_build_gives_the_same_release_and_sees_an_edit(tmp_path, monkeypatch):
    write(tmp_path, own=OWN)
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": text, "n": n % 5} for n, text in enumerate(sentences(200))])
    process = [{"kind": "where", "column": "n", "min": 1}, call("score", "length", min=9), call("map", "shout")]
    recipe = project(tmp_path, files=0, process=process, part_size=1000, carry="n", documents="jsonl")
    small = build(tmp_path, recipe, "output=small")["release"]
    make_large(monkeypatch)
    assert build(tmp_path, recipe)["release"] == small
    assert ran(build(tmp_path, recipe, workers=3)) == {}
    write(tmp_path, own=OWN.replace("upper", "title"))
    assert build(tmp_path, recipe)["release"] != small


def test_conversations_can_be_filtered_previewed_and_written_as_documents(tmp_path):
    write(tmp_path, own="f = lambda record: 'sorry' not in record['messages']")
    talks = [chat("Hi", "sorry"), chat("Mail?", "me@mill.org"), chat("Low", "x"), chat("Unanswered")]
    rows = [{"messages": talk, "grade": grade} for talk, grade in zip(talks, (5, 5, 1, 5), strict=True)]
    process = [{"kind": "where", "column": "grade", "min": 3}, call("filter", "f"), "pii"]
    recipe = chat_project(tmp_path, rows) | {"process": process, "documents": "jsonl", "carry": "grade"}
    counted = build(tmp_path, recipe)["records"]
    assert counted["dropped"] == {"filter": 1, "no_loss": 1, "where": 1}
    assert result(in_process("preview", "recipe.yaml", "--json", cwd=tmp_path))["records"] == counted
    assert [one["messages"] for one in Dataset(str(tmp_path / "out")).documents()] == [
        chat("Mail?", "email@example.com")
    ]
    assert "it cannot rewrite messages" in refusal(tmp_path, recipe | {"process": [call("map", "f")]})


def test_a_map_cannot_add_a_special_token_to_a_template_s_text(tmp_path):
    write(tmp_path, own="f = lambda record: {'text': record['text'].replace('b', '<|endoftext|>').replace('a', 'cc')}")
    keys = {"process": [call("map", "f")], "fields": {"text": {"template": "{{ x }}<|endoftext|>"}}}
    build(tmp_path, records(tmp_path, [{"x": "a"}], **keys))
    assert Dataset(str(tmp_path / "out"))[0]["text"].tolist() == [*b"cc", 256]
    assert "has changed the special tokens" in refusal(tmp_path, records(tmp_path, [{"x": "b"}], **keys))
