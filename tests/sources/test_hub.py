import io
import json
import random

import pyarrow as pa
import pytest
from huggingface_hub import constants
from pyarrow import parquet

from tests.support.building import build, plan
from tests.support.hub import REPOSITORY, Hub
from tests.support.projects import LAYOUTS, project, ran, refusal, sentences, texts_in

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


@pytest.mark.parametrize("path", ["", "/data", "@v1/data/*.parquet", "/data/train.parquet", "/**/*.parquet"])
def test_only_the_wanted_columns_of_parquet_are_downloaded(hub, tmp_path, path):
    hub.files |= {"data/train.parquet": as_parquet(sentences(1000)), "README.md": b"# A corpus", ".gitattributes": b"*"}
    build(tmp_path, recipe_for(tmp_path, ROOT + path))
    assert texts_in(tmp_path / "out") == sentences(1000)
    assert hub.sent["data/train.parquet"] < 0.1 * len(hub.files["data/train.parquet"])


@pytest.mark.parametrize("path", [f"{ROOT}/absent/*.parquet", "hf://datasets/mill/absent", "hf://datasets"])
def test_what_is_not_there_is_named(hub, tmp_path, path):
    hub.files["data/0.jsonl"] = as_jsonl(["a text"])
    assert path in refusal(tmp_path, recipe_for(tmp_path, path))
