"""A build that fails the recipe's `checks` is reported on, and not published."""

import re
from pathlib import Path

import pytest

import tokenmill
from tests.support.building import build, write_jsonl
from tests.support.projects import project, ran, refusal, sentences, whole_release
from tests.support.running import in_process, result


def test_a_download_that_broke_off_is_refused_until_it_is_forced(tmp_path):
    recipe = project(tmp_path, files=1, records=151, checks={"min_records": 100, "max_shrink": 0.2})
    good, out = build(tmp_path, recipe), tmp_path / "out"
    page = (out / "report.html").read_bytes()
    write_jsonl(tmp_path / "raw/000.jsonl", sentences(2))
    message = refusal(tmp_path, recipe)
    assert "it kept 2 records, and checks.min_records is 100" in message
    assert re.search(rf"{good['release']} has {good['tokens']['written']:,}, which is 9\S+% fewer, .* is 0.2 ", message)
    assert whole_release(out) == good["release"]
    assert [entry["release"] for entry in result(in_process("releases", out, "--json"))] == [good["release"]]
    assert (out / "report.html").read_bytes() == page
    refused = Path(re.search(r"Read (\S+html)", message)[1])
    assert "This build was not published: it kept 2 records" in refused.read_text()

    in_process("gc", out)
    forced = build(tmp_path, recipe, force=True)
    assert ran(forced) == {}
    assert whole_release(out) == forced["release"] != good["release"]
    assert "--force published this build past a check: it kept 2 records" in forced["notes"][0]
    assert not refused.exists()

    again = build(tmp_path, recipe)
    assert (again["release"], again["previous"]) == (forced["release"], forced["release"])
    assert again["notes"][0].startswith("This release was current already, and stays so, though it fails a check")
    write_jsonl(tmp_path / "raw/000.jsonl", sentences(3))
    assert "it kept 3 records" in refusal(tmp_path, recipe)


@pytest.mark.parametrize("change", ["checks.max_shrink=1", "checks.max_shrink=null", "layout.length=16"])
def test_data_that_shrinks_by_half_under_an_unchanged_recipe_is_refused(tmp_path, change):
    recipe = project(tmp_path, files=0)
    for records in (16, 8):
        write_jsonl(tmp_path / "raw/a.jsonl", [f"owl {number:02}" for number in range(records)])
        good = build(tmp_path, recipe)["release"]
    write_jsonl(tmp_path / "raw/a.jsonl", [f"owl {number:02}" for number in range(3)])
    assert "62.5% fewer, and checks.max_shrink is 0.5 (50%) by default" in refusal(tmp_path, recipe)
    assert whole_release(tmp_path / "out") == good
    assert build(tmp_path, recipe, change)["records"]["kept"] == 3


def test_a_first_build_that_is_refused_leaves_no_dataset(tmp_path):
    recipe = project(tmp_path, files=0, clean={"min_chars": 2}, checks={"max_dropped": 0.5, "max_shrink": 0})
    write_jsonl(tmp_path / "raw/a.jsonl", ["a", "b", "c", "long"])
    assert "dropped 3 of 4 records, which is 75%, mostly as too_short" in refusal(tmp_path, recipe)
    with pytest.raises(tokenmill.InputError, match="no dataset here"):
        tokenmill.open(tmp_path / "out")


def test_a_figure_at_its_limit_passes_and_checks_are_no_part_of_a_release(tmp_path):
    recipe = project(tmp_path, files=0, clean={"min_chars": 2})
    write_jsonl(tmp_path / "raw/a.jsonl", [f"{number:02}" for number in range(10)])
    build(tmp_path, recipe)
    write_jsonl(tmp_path / "raw/a.jsonl", [*"abc", *(f"{number:02}" for number in range(7))])
    checked = build(tmp_path, recipe | {"checks": {"min_records": 7, "max_shrink": 0.3, "max_dropped": 0.3}})
    assert build(tmp_path, recipe)["release"] == checked["release"]


@pytest.mark.parametrize("checks", [{"max_shrink": 20}, {"min_records": -1}, {"max_drop": 0.5}])
def test_a_check_that_cannot_be_meant_is_refused(tmp_path, checks):
    assert f"checks.{next(iter(checks))}" in refusal(tmp_path, project(tmp_path, checks=checks))
