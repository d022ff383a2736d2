"""The commands in the docs run as they stand, and the links lead somewhere."""

import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.corpora import sentences
from tests.support.projects import dropped_in
from tests.support.running import in_process, result
from tokenmill.cli.main import parser

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def follow(page, folder, files=(), **variables):
    """Carry out a page's commands and code from top to bottom. Gives the code's variables, and what was `printed`.

    The first blocks that are in the languages of some `files` are saved as those.
    """
    unsaved = {{".py": "python", ".yaml": "yaml"}[Path(name).suffix]: name for name in files}
    printed = {}
    for language, text in blocks(ROOT / page):
        if language in unsaved:
            (folder / unsaved.pop(language)).write_text(text)
        elif language == "python":
            with chdir(folder):
                exec(text, variables)
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("tokenmill "):
                arguments = shlex.split(line, comments=True)[1:]
                printed[arguments[0]] = in_process(*arguments, cwd=folder).stdout
                assert printed[arguments[0]]
    return variables | {"printed": printed}


@pytest.fixture(scope="module")
def sample_corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    subprocess.run([sys.executable, ROOT / "examples/sample_data.py"], cwd=folder, check=True)
    return folder / "raw"


@pytest.fixture
def guide(prefect_server, sample_corpus, tmp_path):
    """Follows a page beside the sample corpus. Each named file gets the page's next block in that file's language."""

    def carry_out(page, *files):
        shutil.copytree(sample_corpus, tmp_path / "raw")
        return follow(page, tmp_path, files=files)

    return carry_out


@pytest.mark.services
def test_the_readme(guide, tmp_path):
    printed = guide("README.md", "mix.yaml")["printed"]
    assert printed["why"].startswith("Dropped by decontaminate")
    assert "raw/" in printed["trace"]
    assert (tmp_path / "data/quick/report.html").exists()
    assert [phase.name for phase in tokenmill.open(tmp_path / "data/mix").manifest.mix] == ["main", "anneal"]


@pytest.mark.services
def test_the_guide_to_pretraining(guide, tmp_path):
    guide("docs/pretraining.md", "pretraining.yaml")
    long, short = (tokenmill.open(tmp_path / "data" / name, "val") for name in ("long", "pretraining"))
    assert long.manifest.split_pins == short.manifest.split_pins


@pytest.mark.services
def test_the_guide_to_curating(guide, tmp_path):
    guide("docs/curation.md", "web.yaml", "clean.py")
    reasons = {entry["reason"].partition(".")[0] for entry in dropped_in(tmp_path / "data/web")}
    assert reasons >= {"http_status", "gopher_quality", "near_dedup", "where", "decontaminate"}
    assert not any("page useful" in document["text"] for document in tokenmill.open(tmp_path / "data/web").documents())


@pytest.mark.services
def test_the_guide_to_fine_tuning(guide, tmp_path):
    shown = guide("docs/finetuning.md", "recipe.yaml")
    assert "assistant" in shown["printed"]["inspect"].partition("⟦")[0]
    assert 0 < (shown["batch"]["labels"] != -100).sum() < shown["batch"]["labels"].numel()
    assert (tmp_path / "exports/chats/README.md").exists()


@pytest.mark.services
def test_the_guide_to_living_with_a_dataset(guide, tmp_path):
    printed = guide("docs/releases.md", "site.yaml")["printed"]
    assert "raw/web/" in printed["find"]
    assert "length" in printed["diff"]
    assert "encode" in printed["gc"]
    assert "forgotten" in {entry["reason"] for entry in dropped_in(tmp_path / "data/site")}
    assert in_process("run", "site.yaml", "--set", "process.0.min=500", cwd=tmp_path, status=2)


@pytest.mark.parametrize("page", ["docs/cli.md", "docs/python.md"])
def test_the_commands_build_a_dataset(prefect_server, tmp_path, page):
    (tmp_path / "wiki.yaml").write_text(blocks(ROOT / "docs/recipe.md")[0][1])
    write_jsonl(tmp_path / "raw/a.jsonl", sentences(0, 400))
    follow(page, tmp_path)
    assert (tmp_path / "data/wiki/report.html").exists()


@pytest.mark.services
def test_the_tutorial(prefect_server, tmp_path):
    """Shown output has the words of the real one, if not its figures."""
    printed, variables = "", {}
    for language, text in blocks(ROOT / "docs/tutorial.md"):
        for line in text.splitlines() if language == "sh" else ():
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


@pytest.mark.slow
def test_every_public_name_is_there():
    names = re.findall(r"`(tokenmill\.[\w.]+)`", (ROOT / "docs/python.md").read_text())
    assert len(names) > 10
    assert all(map(pkgutil.resolve_name, names))


def test_the_tokenizers_page(prefect_server, tmp_path):
    words = ["".join(letters) for letters in product("abcdefghij", repeat=5)]
    write_jsonl(tmp_path / "raw/words.jsonl", [" ".join(words[at : at + 50] * 2) for at in range(0, len(words), 50)])
    follow("docs/tokenizers.md", tmp_path, files=["recipe.yaml"])
    trained = list((tmp_path / "data/wiki/trained").glob("*/tokenizer.json"))
    assert ["<|im_end|>" in path.read_text() for path in trained] == [True, True]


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
    variables = follow("docs/training.md", tmp_path, model=model_for("causal"))
    assert len(variables["rows"]) == len(variables["train"])
    batches = tokenmill.open(tmp_path / "data/pretraining").batches()
    ids = np.memmap(tmp_path / "exports/nanogpt/train.bin", np.uint16, mode="r")
    assert len(ids) == sum(batch["length"].sum() for batch in batches)


@pytest.mark.slow
def test_the_reading_page(tmp_path):
    write_jsonl(tmp_path / "raw/a.jsonl", sentences(0, 400))
    formats = ["npy", "tfrecord", "parquet"]
    recipe = {"output": "data/wiki", "sources": [{"path": "raw"}], "formats": formats}
    build(tmp_path, recipe | {"layout": {"kind": "stream", "length": 64}})
    variables = follow("docs/reading.md", tmp_path)
    counts = [sum(map(len, variables[name])) for name in ("shards", "lengths")]
    assert {*counts, len(variables["rows"]), len(list(variables["examples"]))} == {len(variables["ds"])}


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


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 37_000
