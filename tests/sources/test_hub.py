import io
import json
import random

import pyarrow as pa
import pytest
from huggingface_hub import constants
from pyarrow import parquet

from tests.sources.reading import read_source
from tests.support.building import build, plan
from tests.support.hub import REPOSITORY, Hub
from tests.support.projects import LAYOUTS, project, ran, refusal, sentences, texts_in
from tokenmill.core.storage import hub_files

pytestmark = pytest.mark.slow

ROOT = f"hf://datasets/{REPOSITORY}"


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server


def as_jsonl(texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def as_parquet(texts):
    """With an unwanted column that is most of the file."""
    rng, saved = random.Random(0), io.BytesIO()
    table = pa.table({"text": texts, "image": [rng.randbytes(2000) for _ in texts]})
    parquet.write_table(table, saved, row_group_size=300)
    return saved.getvalue()


def recipe_for(folder, path):
    return project(folder, files=0, sources=[{"path": path}], layout=LAYOUTS["records"], part_size=20_000)


def test_a_file_is_downloaded_once_and_again_only_if_it_has_changed(hub, tmp_path):
    hub.files |= {f"data/{number}.jsonl": as_jsonl(sentences(900, number)) for number in range(2)}
    recipe = recipe_for(tmp_path, f"{ROOT}/data/*.jsonl")
    build(tmp_path, recipe)
    assert hub.sent == {path: len(content) for path, content in hub.files.items()}
    hub.sent.clear()
    plan(tmp_path, recipe)
    assert (ran(build(tmp_path, recipe)), hub.sent) == ({}, {})

    changed = {"data/1.jsonl": as_jsonl(sentences(950, 5)), "data/2.jsonl": as_jsonl(sentences(9, 6))}
    hub.files |= changed
    build(tmp_path, recipe)
    assert hub.sent == {path: len(content) for path, content in changed.items()}
    assert texts_in(tmp_path / "out") == sentences(900, 0) + sentences(950, 5) + sentences(9, 6)


@pytest.mark.parametrize(
    "path", ["", "/data", "@v1/data/*.parquet", "/data/train.parquet", "/**/*.parquet", "@refs/pr/3/da*"]
)
def test_only_the_wanted_columns_of_parquet_are_downloaded(hub, tmp_path, path):
    hub.files |= {"data/train.parquet": as_parquet(sentences(1000)), "README.md": b"# A corpus", ".gitattributes": b"*"}
    build(tmp_path, recipe_for(tmp_path, ROOT + path))
    assert texts_in(tmp_path / "out") == sentences(1000)
    assert hub.sent["data/train.parquet"] < 0.1 * len(hub.files["data/train.parquet"])


@pytest.mark.parametrize("path", [f"{ROOT}/absent/*.parquet", "hf://datasets/mill/absent", "hf://datasets"])
def test_what_is_not_there_is_named(hub, tmp_path, path):
    hub.files["data/0.jsonl"] = as_jsonl(["a text"])
    assert path in refusal(tmp_path, recipe_for(tmp_path, path))


@pytest.mark.parametrize("path", ["", "/data/*/*.jsonl"])
def test_the_calls_of_the_api_do_not_grow_with_the_files(hub, tmp_path, path):
    hub.files |= {f"data/{number:02}/a.jsonl": as_jsonl([f"text {number}"]) for number in range(30)}
    build(tmp_path, recipe_for(tmp_path, ROOT + path))
    assert texts_in(tmp_path / "out") == [f"text {number}" for number in range(30)]
    assert [call.split("/")[5] for call in hub.calls] == ["revision", "tree", "tree", "tree"]  # in three pages


def test_a_name_that_exists_is_no_glob_and_hidden_files_are_not_read(hub):
    hub.files |= {f"{folder}/{name}": folder.encode() for folder in ("a [v2]", "a v") for name in ("b.txt", ".c.txt")}
    for path in ("a [v2]", "a [v2]/*.txt", "a [v2]/b.txt"):
        assert read_source("/", f"{ROOT}/{path}").origins == [(f"{ROOT}/a [v2]/b.txt", 1)]
    assert read_source("/", f"{ROOT}/a v/.c.txt").records == ["a v"]


@pytest.mark.parametrize("told", [{"Retry-After": "91"}, {"RateLimit": '"api";r=0;t=90'}])
@pytest.mark.parametrize("call", ["/revision/", "/tree/", "/resolve/"])
def test_a_request_waits_as_long_as_it_is_told_to(hub, monkeypatch, call, told):
    monkeypatch.setattr(hub_files, "sleep", (waits := []).append)
    hub.files["a.txt"] = b"an owl"
    hub.refuse = lambda path: call in path and not waits and (429, told)
    assert (read_source("/", ROOT).records, waits) == (["an owl"], [91])


@pytest.mark.parametrize(("status", "call"), [(401, "/resolve/"), (404, "/revision/")])
def test_the_hubs_reason_for_a_refusal_is_passed_on(hub, tmp_path, status, call):
    hub.files["a.txt"] = b"an owl"
    hub.refuse = lambda path: call in path and (status, {"X-Error-Message": "Ask the miller first."})
    message = refusal(tmp_path, recipe_for(tmp_path, ROOT))
    assert f"the hub answered {status}: Ask the miller first" in message
    assert "HF_TOKEN" in message
