"""Promise 8: corpus text is never a special token, markup or an escape code. And credentials are never kept."""

import base64
import json
import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import tokenmill as library
from tests.support.building import build, plan, write_jsonl, write_recipe
from tests.support.projects import project, refusal, sentences, snapshot
from tests.support.reporting import report
from tests.support.running import environment, eventually, in_process, result, tokenmill
from tokenmill.core.blocks import Quoted, Samples, Section, Table
from tokenmill.core.storage.urls import redact
from tokenmill.report.markdown import render_section

MARKUP = "</pre></td><script>document.title='ran'</script><img src=x> ``[a](b) | **c** &amp; {{ 7 * 7 }}"
ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e"
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")
FILE = "<i>a\x1b[31m|`*b*`.jsonl"
OUR_MARKDOWN = {"heading", "paragraph", "inline", "text", "code_inline", "strong", "blockquote", "bullet_list"}
OUR_MARKDOWN |= {"list_item", "table", "thead", "tbody", "tr", "th", "td", "hardbreak"}


@pytest.fixture
def hostile(tmp_path):
    """Markup and escapes in a text, a label and the names of a file, a source and the output, after a first release."""
    fields = {"text": {}, "label": {"kind": "label"}}
    keys = {"output": "<b>out", "sources": [{"path": "raw", "name": MARKUP}], "layout": {"kind": "buckets"}}
    recipe = project(tmp_path, files=0, fields=fields, **keys)
    write_jsonl(tmp_path / "raw/z.jsonl", [{"text": "plain", "label": "plain"}, {"text": "", "label": "plain"}])
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw" / FILE, [{"text": MARKUP + ESCAPES, "label": MARKUP + ESCAPES + end} for end in "ab"])
    return recipe


def parsed(markdown):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def foreign_markup(markdown):
    ours = [token for token in parsed(markdown) if not token.attrs.get("src", "").startswith("data:image/svg+xml")]
    return {re.sub("_open|_close", "", token.type) for token in ours} - OUR_MARKDOWN


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece", "wordpiece", "word", "char"])
def test_a_special_tokens_spelling_does_not_end_a_document(tmp_path, kind):
    write_jsonl(tmp_path / "raw/a.jsonl", ["a <|endoftext|> b </s> c [SEP] d <pad> [PAD]"] * 5 + sentences(20))
    build(tmp_path, project(tmp_path, files=0, tokenizer={"kind": kind}, layout={"length": 4000}))
    dataset = library.open(tmp_path / "out")
    ids = dataset[0]["input_ids"][: dataset[0]["length"]].tolist()
    ends = [place for place, token in enumerate(ids) if token == dataset.tokenizer.eos_id]
    assert ends == [span["start"] + span["length"] - 1 for span in dataset.trace(0)]
    assert len(ends) == 25


def test_a_terminal_gets_no_escape_code(tmp_path, hostile):
    output = tmp_path / hostile["output"]
    shown = ["\n".join(plan(tmp_path, hostile).lines()), "\n".join(report(tmp_path, hostile).summary.lines())]
    shown += [in_process(*command).stdout for command in (["inspect", output], ["trace", output, "--row", 0])]
    (tmp_path / "raw" / FILE).write_text("not JSON")
    shown.append(in_process("plan", tmp_path / "recipe.yaml", status=2).stderr)
    for text in shown:
        assert r"<i>a\x1b[31m" in text
        assert not UNSAFE.search(text)
    assert MARKUP in shown[2]


def test_text_that_the_terminals_encoding_lacks_is_escaped(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", ["水 é"])
    build(tmp_path, project(tmp_path, files=0))
    assert r"\u6c34 \xe9" in tokenmill("inspect", tmp_path / "out", env=environment(PYTHONIOENCODING="ascii")).stdout


def test_the_markdown_of_a_report_has_only_our_own_markup(tmp_path, hostile):
    markdown = report(tmp_path, hostile).markdown
    assert foreign_markup(markdown) == set()
    assert MARKUP in [token.content for token in parsed(markdown) if token.type == "code_inline"]
    assert not UNSAFE.search(markdown)


@given(st.lists(st.sampled_from([*"`|\\*_<>[]()!#&~-=+ \na1.", "```", "http://a.b", "    "])).map("".join))
def test_no_text_escapes_from_a_cell_a_caption_or_a_sample(text):
    blocks = [Table(["a", text], [(Quoted(text), text)], caption=text), Samples([(text, text)])]
    tokens = parsed(render_section(Section("key", "Title", blocks)))
    kinds = [token.type for token in tokens]
    assert [kinds.count(f"{kind}_open") for kind in ("heading", "td", "blockquote")] == [1, 2, 1]
    assert not {"strong_open", "em_open", "bullet_list_open", "ordered_list_open", "hr", "code_block"} & set(kinds)
    assert not {"fence", "link_open", "image", "html_inline", "html_block", "s_open"} & set(kinds)


@pytest.mark.services
def test_the_page_in_chromium_and_the_artifacts(tmp_path, hostile, prefect_server):
    from tests.support.browser import chromium_page

    done = tokenmill("run", "recipe.yaml", "--verbose", cwd=tmp_path)
    assert not UNSAFE.search(done.stdout + done.stderr)
    with chromium_page() as page:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / hostile["output"] / "report.html").as_uri())
        assert page.locator("script, img, i, b").count() == 0
        assert page.title().startswith("<b>out: release")
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        for section in ("rows", "labels", "sources", "tokenizer", "shards"):
            assert MARKUP in page.inner_text(f"#{section}")
        assert not UNSAFE.search(page.text_content("body"))
        assert page.locator("#lengths svg:visible").count() == 1
        assert len(asked) == 1
    artifacts = prefect_server.artifacts(prefect_server.flow_runs(limit=1)[0]["id"]).values()
    markdown = [artifact["data"] for artifact in artifacts if artifact["type"] == "markdown"]
    own_link = re.compile(r"^- \[([\w ]+)\]\(\.\./\.\./artifacts/artifact/[\w-]+\)", re.MULTILINE)
    markdown = [own_link.sub(r"- \1", text) for text in markdown]
    markdown += [artifact["description"] or "" for artifact in artifacts]
    assert foreign_markup("\n\n".join(markdown)) == set()
    tables = [row for artifact in artifacts if artifact["type"] == "table" for row in json.loads(artifact["data"])]
    assert not any("<" in str(cell) for row in tables for cell in row.values()), "the older UI renders a table's cells"
    assert any(MARKUP in token.content for token in parsed("\n\n".join(markdown)) if token.type == "code_inline")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:SECRET@host/a.txt", "https://host/a.txt"),
        ("https://SECRET@host:8080/a@b.txt", "https://host:8080/a@b.txt"),
        ("s3://KEY:SEC/RET@bucket/a", "s3://bucket/a"),
        ("ftp://me@mail.example:SEC@RET@host/a", "ftp://host/a"),
        ("see 'https://host/a?sig=SECRET&b=c' now", "see 'https://host/a' now"),
        ("zip://a.txt::https://me:SECRET@host/b.zip", "zip://a.txt::https://host/b.zip"),
        ("s3://bucket/part-?.jsonl", "s3://bucket/part-?.jsonl"),
        ("http://[::1]:80/a@b", "http://[::1]:80/a@b"),
    ],
)
def test_what_is_left_of_a_url(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("key", ["seed", "part_size", "sources.0.format", "layout.kind", "formats", "sources.0.path.a"])
def test_a_misplaced_url_is_refused_without_its_password(tmp_path, key):
    assert "SECRET" not in refusal(tmp_path, project(tmp_path), f"{key}=memory://me:{'SECRET' * 20}@host/a")


class Guarded(SimpleHTTPRequestHandler):
    """Serves only those who give the password and the token."""

    def send_head(self):
        expected = f"Basic {base64.b64encode(b'me:SECRET-ONE').decode()}"
        if self.headers["Authorization"] == expected and self.path.endswith("?token=SECRET-TWO"):
            return super().send_head()
        return self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.mark.services
def test_credentials_reach_no_file_log_or_artifact(tmp_path, prefect_server):
    recipe = project(tmp_path / "web", files=2)
    write_jsonl(tmp_path / "web/bad.jsonl", [{"other": "x"}])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=tmp_path / "web")) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:SECRET-ONE@127.0.0.1:{server.server_port}/{{}}?token=SECRET-TWO".format
        write_recipe(tmp_path, recipe | {"sources": [url("raw/000.jsonl")], "tokenizer": {"path": url("bytes.json")}})
        env = environment(AWS_SECRET_ACCESS_KEY="SECRET-THREE", HF_TOKEN="SECRET-FOUR")
        run = partial(tokenmill, "run", "recipe.yaml", "--json", "--verbose", cwd=tmp_path, env=env)
        try:
            outcomes = {"raw/001.jsonl": 0, "bad.jsonl": 2, "missing.jsonl": 2}
            runs = [run("--set", f"sources.1={url(name)}", status=status) for name, status in outcomes.items()]
        finally:
            server.shutdown()
    assert result(runs[0])["records"]["kept"] == 40
    assert f"127.0.0.1:{server.server_port}/bad.jsonl:1: " in runs[1].stderr
    recorded = []
    for number, run in enumerate(prefect_server.flow_runs(limit=3)):
        logs = eventually(partial(prefect_server.post, "/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}}))
        # The latest run found a file missing, so it started no task.
        tasks = eventually(partial(prefect_server.task_runs, run["id"])) if number else []
        recorded += [run, logs, tasks, prefect_server.artifacts(run["id"])]
    assert "raw/001.jsonl" in json.dumps(recorded)
    assert "SECRET" not in json.dumps(recorded) + "".join(done.stdout + done.stderr for done in runs)
    assert [name for name, data in snapshot(tmp_path / "out").items() if b"SECRET" in data] == []
