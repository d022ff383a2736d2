"""What the Prefect UI draws of a run: its name, its tasks, and the edges between them."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from tests.support.building import write_jsonl
from tests.support.corpora import small_parts
from tests.support.projects import sentences
from tokenmill.flows import prepare

SPINE = ["load", "encode", "window", "write", "publish", "report"]


def graph(api):
    """The newest run's tasks by name, each with the names of those that it reads from, as the UI is sent them."""
    run = api.flow_runs(limit=1)[0]["id"]
    api.ended_task_runs(run)
    nodes = dict(api.http.get(f"/flow_runs/{run}/graph-v2").raise_for_status().json()["nodes"])
    names = {task["id"]: task["name"] for task in api.task_runs(run)}
    assert len(set(names.values())) == len(nodes)
    return {names[id]: {names[parent["id"]] for parent in node["parents"]} for id, node in nodes.items()}


def stage(name):
    return name.split()[0]


def ancestors(edges, name):
    return set(edges[name]).union(*(ancestors(edges, parent) for parent in edges[name]))


@pytest.mark.parametrize("cluster", [None, pytest.param("local", marks=pytest.mark.services)])
def test_every_task_leads_to_the_report_cached_or_not(prefect_server, tmp_path, cluster):
    recipe = small_parts(tmp_path)
    prepare(recipe, cluster=cluster, workers=2)
    cold = graph(prefect_server)
    prepare(recipe, cluster=cluster, workers=2)
    for edges, tokenizer in ((cold, "tokenizer (char)"), (graph(prefect_server), "tokenizer (pinned)")):
        assert ancestors(edges, "report") == set(edges) - {"report"}
        assert edges["report"] == {"publish"}
        assert edges["publish"] == {f"write wiki-raw/00{n}.jsonl" for n in range(3)}
        for file in ("wiki-raw/000.jsonl", "wiki-raw/002.jsonl"):
            assert edges[f"write {file}"] == {f"window {file}"}
            assert edges[f"window {file}"] >= {f"encode {file}"}
            assert edges[f"encode {file}"] == {f"load {file}", tokenizer}


def test_dozens_of_parts_have_a_few_tasks_and_the_cached_groups_of_a_stage_have_one(prefect_server, tmp_path):
    recipe = small_parts(tmp_path, files=0, part_size=2000, tokenizer={"kind": "char"})
    for number in range(50):
        write_jsonl(tmp_path / f"wiki-raw/{number:03}.jsonl", sentences(20, number))

    def tasks_of_a_run():
        parts = prepare(recipe, workers=2)["steps"]["write"]
        edges = graph(prefect_server)
        assert parts["ran"] + parts["cached"] > 40
        assert ancestors(edges, "report") == set(edges) - {"report"}
        for before, after in pairwise(SPINE):
            assert all(before in map(stage, edges[name]) for name in edges if stage(name) == after)
        states = (
            task["state_name"]
            for task in prefect_server.task_runs(prefect_server.flow_runs(limit=1)[0]["id"])
            if stage(task["name"]) == "write"
        )
        return Counter(states)

    assert 2 < tasks_of_a_run().pop("Completed") < 16
    tasks_of_a_run()  # now the tokenizer is pinned
    assert tasks_of_a_run() == {"Cached": 1}
    edited = tmp_path / "wiki-raw/020.jsonl"
    edited.write_text(edited.read_text().replace("20.11", "20.12"))
    states = tasks_of_a_run()
    assert (states["Completed"], states["Cached"] > 0) == (1, True)


def test_cuts_operators_labels_and_buckets_are_in_the_graph(prefect_server, tmp_path):
    recipe = small_parts(
        tmp_path,
        files=1,
        part_size=2000,
        process=[{"kind": "replace", "pattern": "mill", "with": "kiln"}, "dedup", {"kind": "length", "min": 5}],
        fields={"text": {}, "class": {"kind": "label", "column": "text"}},
        layout={"kind": "buckets"},
    )
    prepare(recipe)
    edges = graph(prefect_server)
    assert ancestors(edges, "report") == set(edges) - {"report"}
    reads = defaultdict(set)
    for name, parents in edges.items():
        reads[stage(name)] |= set(map(stage, parents))
    assert set(reads) == {"cut", "process", "dedup", "count", "tokenizer", "labels", "bucket", *SPINE}
    assert (reads["load"], reads["bucket"], reads["write"]) == ({"cut"}, {"window"}, {"bucket"})
    assert reads["process"] >= {"load", "dedup"}
    assert reads["encode"] >= {"process", "tokenizer", "labels"}


def test_a_run_is_named_after_its_dataset_and_its_summary_comes_first(prefect_server, tmp_path):
    prepare(small_parts(tmp_path, "recipes", files=1, output="data/中文语料"))
    run = prefect_server.flow_runs(limit=1)[0]
    assert run["name"] == "中文语料"
    summary, *others = prefect_server.artifacts(run["id"]).values()  # in the UI's order
    assert summary["key"].endswith("-summary")
    sections = {one["id"] for one in others if one["type"] != "progress"}
    assert set(re.findall(r"\(\.\./\.\./artifacts/artifact/([\w-]+)\)", summary["data"])) == sections != set()
