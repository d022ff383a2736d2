"""`trace --step` and the steps of `find` equal what the loader gives."""

import json
import os
import subprocess
from itertools import islice

import pytest

import tokenmill
from tests.support.building import build
from tests.support.projects import LAYOUTS, project
from tests.support.running import COMMAND, in_process, result

SOURCES = [{"path": "raw/000.jsonl", "name": "a"}, {"path": "raw/00[12].jsonl", "name": "b"}]
MIX = [
    {"name": "main", "tokens": 1500, "weights": {"a": 0.3, "b": 0.7}},
    {"name": "anneal", "tokens": 900, "weights": {"a": 1}},
]
RECIPES = {
    "plain": {},
    "weights": {"sources": [one | {"weight": weight} for one, weight in zip(SOURCES, (3, 1), strict=True)]},
    "phases": {"mix": MIX},
    "buckets": {"layout": LAYOUTS["buckets"]},
    "lanes": {"layout": LAYOUTS["lanes"] | {"lanes": 4}},
}


def built(folder, name):
    build(folder, project(folder, records=12, splits={"dev": 0.1}, **{"sources": SOURCES} | RECIPES[name]))
    return folder / "out"


def rows_read(dataset, world_size, **options):
    """For each step, the rank and the number of each of its rows."""
    ranks = [dataset.batches(rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for batches in zip(*ranks, strict=True):
        yield [(rank, row) for rank, batch in enumerate(batches) for row in batch["index"].tolist() if row >= 0]


def check(output, dataset, steps, options, rank=None, epochs=()):
    steps = [[one for one in rows if rank in (None, one[0])] for rows in steps]
    for step in (0, len(steps) // 2, len(steps) - 1):
        spans = [span | {"row": row, "rank": rank} for rank, row in steps[step] for span in dataset.trace(row)]
        assert result(in_process("trace", output, "--step", step, *options, "--json")) == spans
    found = result(in_process("find", output, ".", *options, *epochs, "--json"))
    assert any(record["steps"] for record in found)
    for record in found:
        rows = set(record["rows"] if record["split"] == dataset.split else ())
        assert record["steps"] == [step for step, read in enumerate(steps) if rows & {row for _, row in read}]


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_the_options_give_the_loaders_steps(tmp_path, name):
    dataset = tokenmill.open(output := built(tmp_path, name))
    for flag, shuffle, rank in (("rows", True, None), ("blocks", "blocks", 1), ("none", False, None)):
        steps = list(rows_read(dataset, 2, batch_size=2, seed=7, shuffle=shuffle, epochs=2))
        options = ["--batch-size", 2, "--world-size", 2, "--seed", 7, "--shuffle", flag, *["--rank", 1] * bool(rank)]
        check(output, dataset, steps, options, rank, ["--epochs", 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "opened", "options"),
    [
        ("plain", {}, {"batch_size": 3, "weights": {"a": 5, "b": 1}, "drop_last": True, "seed": 2}),
        ("plain", {"split": "dev"}, {"batch_size": 1}),
        ("weights", {"source": "b"}, {"batch_size": 2}),
        ("weights", {}, {"batch_size": 2, "weights": {}}),
        ("phases", {}, {"batch_size": 2, "shuffle": "blocks"}),
        ("phases", {"phase": "anneal"}, {"batch_size": 2}),
        ("buckets", {}, {"max_tokens": 200}),
    ],
)
def test_a_state_stands_for_all_the_options_and_names_its_release(tmp_path, name, opened, options):
    dataset = tokenmill.open(output := built(tmp_path, name), **opened)
    batches = dataset.batches(world_size=2, **options)
    next(batches)
    (tmp_path / "state.json").write_text(json.dumps(batches.state_dict()))
    whole = tokenmill.open(output, dataset.split)
    first = len(tokenmill.open(output, source="a")) if "source" in opened else 0
    steps = [[(rank, first + row) for rank, row in rows] for rows in rows_read(dataset, 2, **options)]
    build(tmp_path, tmp_path / "recipe.yaml", "seed=1")
    check(output, whole, steps, ["--state", tmp_path / "state.json", "--world-size", 2])


def test_a_late_step_is_not_walked_to(tmp_path):
    dataset = tokenmill.open(output := built(tmp_path, "phases"))
    batches = dataset.batches(4, epochs=None)
    batches.skip(10**12)
    (batch,) = islice(batches, 1)
    spans = result(in_process("trace", output, "--step", 10**12, "--batch-size", 4, "--json"))
    assert list(dict.fromkeys(span["row"] for span in spans)) == list(dict.fromkeys(batch["index"].tolist()))
    assert in_process("trace", output, "--step", 0, "--batch-size", 1).stdout.split()[:3] == ["record", "rank", "row"]
    assert ", read at step" in in_process("find", output, "0.3 ", "--batch-size", 4).stdout


def test_bad_options(tmp_path):
    output = built(tmp_path, "plain")
    (tmp_path / "empty.json").write_text("{}")
    state = tokenmill.open(output).batches(2).state_dict()
    (tmp_path / "other.json").write_text(json.dumps(state | {"release": "0" * 16, "digests": {"npy": "0"}}))
    (tmp_path / "bare.json").write_text(json.dumps(state | {"settings": {}}))
    for arguments, cause in [
        (["--step", 1], "Give its --batch-size"),
        (["--step", -1, "--batch-size", 1], "counted from 0"),
        (["--step", 1, "--batch-size", 0], "batch_size=0"),
        (["--step", 1, "--batch-size", 1, "--rank", 1], "outside --world-size"),
        (["--row", 1, "--seed", 1], "the same for every loader"),
        (["--step", 1, "--state", "empty.json", "--seed", 1], "Leave out --seed"),
        (["--step", 1, "--state", "empty.json"], "not a loader state"),
        (["--step", 1, "--state", "bare.json"], "not a loader state"),
        (["--step", 1, "--state", "other.json"], "from other data"),
        (["--step", 1, "--state", "recipe.yaml"], "not JSON"),
        (["--step", 1, "--state", "absent"], "No such file"),
    ]:
        assert cause in in_process("trace", output, *arguments, cwd=tmp_path, status=2).stderr


@pytest.mark.slow
def test_a_reader_that_has_ended_is_no_fault_of_storage(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command, unbuffered = [COMMAND, "find", built(tmp_path, "plain"), "."], os.environ | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, env=unbuffered)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")
