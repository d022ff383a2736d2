"""The commands in the docs run as they stand, and the links lead somewhere."""

import gzip
import pkgutil
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from itertools import product
from pathlib import Path

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.corpora import sentences
from tests.support.curating import page as web_page
from tests.support.curating import prose, response
from tests.support.projects import dropped_in
from tests.support.running import in_process, result
from tokenmill.cli.main import parser

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def follow(page, folder, **variables):
    """Carry out a page's commands and code from top to bottom, beside some text. Gives the code's variables."""
    if not (folder / "raw/a.jsonl").exists():
        write_jsonl(folder / "raw/a.jsonl", sentences(0, 400))
    for language, text in blocks(ROOT / page):
        if language == "python":
            with chdir(folder):
                exec(text, variables)
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("tokenmill "):
                assert in_process(*shlex.split(line)[1:], cwd=folder).stdout
    return variables


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md", "docs/flows.md"])
def test_the_commands_build_a_dataset(prefect_server, tmp_path, page):
    (tmp_path / "wiki.yaml").write_text(dict(blocks(ROOT / "README.md"))["yaml"])
    follow(page, tmp_path)
    assert (tmp_path / "data/wiki/report.html").exists()


@pytest.mark.services
def test_the_tutorial(prefect_server, tmp_path):
    """All but `serve`, which tests/services runs. Shown output has the words of the real one, if not its figures."""
    printed, variables = "", {}
    for language, text in blocks(ROOT / "docs/tutorial.md"):
        for line in text.splitlines() if language == "sh" and "serve" not in text else ():
            if line.startswith("tokenmill "):
                printed = in_process(*shlex.split(line)[1:], cwd=tmp_path).stdout
            else:
                subprocess.run(line.replace("python", sys.executable), shell=True, cwd=tmp_path, check=True)
        if language == "text":
            assert re.findall("[A-Za-z]{3,}", text)[0] == re.findall("[A-Za-z]{3,}", printed)[0]
        elif language == "yaml":
            (tmp_path / "recipe.yaml").write_text(text)
        elif language == "python":
            with chdir(tmp_path):
                exec(text, variables)
    assert variables["losses"][-1] < variables["losses"][0] - 1
    assert len(result(in_process("releases", tmp_path / "dataset", "--json"))) == 3


@pytest.mark.services
def test_the_pretraining_page(prefect_server, tmp_path):
    (tmp_path / "pretraining.yaml").write_text(dict(blocks(ROOT / "docs/pretraining.md"))["yaml"])
    write_jsonl(tmp_path / "raw/a.jsonl", [prose(seed) for seed in range(40)])
    (tmp_path / "books").mkdir()
    (tmp_path / "books/mill.txt").write_text(prose(99, lines=400))
    follow("docs/pretraining.md", tmp_path)
    assert {
        shard.source for shard in tokenmill.open(tmp_path / "data/pretraining").manifest.splits["train"].shards
    } == {0, 1}


@pytest.mark.slow
def test_every_public_name_is_there():
    names = re.findall(r"`(tokenmill\.[\w.]+)`", (ROOT / "docs/python.md").read_text())
    assert len(names) > 10
    assert all(map(pkgutil.resolve_name, names))


def test_the_tokenizers_page(prefect_server, tmp_path):
    first, second, _ = (text for language, text in blocks(ROOT / "docs/tokenizers.md") if language == "yaml")
    (tmp_path / "recipe.yaml").write_text(first)
    (tmp_path / "chat.yaml").write_text(second)
    words = ["".join(letters) for letters in product("abcdefghij", repeat=5)]
    write_jsonl(tmp_path / "raw/words.jsonl", [" ".join(words[at : at + 50] * 2) for at in range(0, len(words), 50)])
    follow("docs/tokenizers.md", tmp_path)
    assert len(list((tmp_path / "data/wiki/trained").iterdir())) == 2
    in_process("run", "chat.yaml", cwd=tmp_path)
    assert "<|im_end|>" in (tmp_path / "data/chat/current/tokenizer/tokenizer.json").read_text()


def test_the_records_page(prefect_server, tmp_path):
    (tmp_path / "web.yaml").write_text(dict(blocks(ROOT / "docs/records.md"))["yaml"])
    urls = [f"https://example.{end}/{number}" for number in range(15) for end in ("org", "net")]
    write_jsonl(tmp_path / "raw/a.jsonl", [{"text": prose(seed), "url": url} for seed, url in enumerate(urls)])
    assert len(follow("docs/records.md", tmp_path)["table"]) == 30
    assert [one["reason"] for one in dropped_in(tmp_path / "data/web")] == ["forgotten"] * 15


def test_the_releases_page(prefect_server, tmp_path):
    (tmp_path / "wiki.yaml").write_text(dict(blocks(ROOT / "docs/releases.md"))["yaml"])
    follow("docs/releases.md", tmp_path)
    assert [one["current"] for one in result(in_process("releases", tmp_path / "data/wiki", "--json"))] == [False, True]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_training_page(tmp_path, monkeypatch):
    from tests.loaders.trainers import model_for

    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    write_jsonl(
        tmp_path / "instructions.jsonl", [{"prompt": f"{n} + {n}", "completion": f"{2 * n}"} for n in range(40)]
    )
    for name in ("web", "books"):
        write_jsonl(tmp_path / f"{name}.jsonl", sentences(len(name), 100))
    for language, text in blocks(ROOT / "docs/training.md"):
        if language == "yaml":
            (tmp_path / "recipe.yaml").write_text(text)
            build(tmp_path, tmp_path / "recipe.yaml", "tokenizer={kind: bpe, vocab_size: 270}")
    variables = follow("docs/training.md", tmp_path, model=model_for("causal"), translator=model_for("translation"))
    assert len(variables["rows"]) == len(variables["train"])
    batches = tokenmill.open(tmp_path / "data/pretraining").batches()
    assert len(variables["ids"]) == sum(batch["length"].sum() for batch in batches)


def test_the_mixing_page(prefect_server, tmp_path):
    (tmp_path / "mix.yaml").write_text(dict(blocks(ROOT / "docs/mixing.md"))["yaml"])
    for seed, name in enumerate(("web", "code", "books")):
        write_jsonl(tmp_path / f"{name}.jsonl", sentences(seed, 1000))
    sizes = []
    follow("docs/mixing.md", tmp_path, evaluate=lambda batches: sizes.append(len(batches)))
    assert len(sizes) == 3


@pytest.mark.services
def test_the_curation_page(prefect_server, tmp_path):
    (_, recipe), (_, function), *_ = blocks(ROOT / "docs/curation.md")
    (tmp_path / "web.yaml").write_text(recipe)
    (tmp_path / "clean.py").write_text(function)
    write_jsonl(tmp_path / "gsm8k.jsonl", [{"question": prose(2, 1)}])
    (tmp_path / "crawl").mkdir()
    pages = (response(web_page(f"{prose(seed)}\n-- the miller").encode()) for seed in (0, 0, 1, 2))
    (tmp_path / "crawl/a.warc.gz").write_bytes(gzip.compress(b"".join(pages)))
    assert follow("docs/curation.md", tmp_path)["document"]["text"] == prose(1).replace("\n", "\n\n") + "\n"
    assert [entry["reason"] for entry in dropped_in(tmp_path / "data/web")] == ["near_dedup", "decontaminate"]


@pytest.mark.slow
def test_the_reading_page(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", sentences(0, 400))
    formats = ["npy", "tfrecord", "parquet"]
    recipe = {"output": "data/wiki", "sources": [{"path": "raw"}], "formats": formats}
    build(tmp_path, recipe | {"layout": {"kind": "stream", "length": 64}})
    variables = follow("docs/reading.md", tmp_path)
    assert len(variables["rows"]) == variables["starts"][-1] == len(variables["ds"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_resolve(page):
    """Commands that need a service are run, on addresses of the test's own, in tests/services."""
    for language, text in blocks(page):
        for line in text.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("tokenmill "):
                assert parser().parse_args(shlex.split(line, comments=True)[1:]).function
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
