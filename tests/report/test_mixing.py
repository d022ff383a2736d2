"""What a run says of its mix, and `checks.max_repeats`."""

import re

import pytest

import tokenmill
from tests.loaders.mixing import LENGTH, MIX, mixed_project, sizes_of
from tests.support.building import build
from tests.support.projects import refusal
from tests.support.running import in_process
from tokenmill.report.summary import Summary


def test_each_phase_and_source_has_its_tokens_and_repeats(tmp_path):
    summary = build(tmp_path, mixed_project(tmp_path, mix=MIX))
    code = sizes_of(tokenmill.open(tmp_path / "out"))["code"]
    main, anneal = summary["mix"]
    assert (main["name"], main["tokens"], list(main["sources"])) == ("main", 150 * LENGTH, ["web", "code"])
    drawn = anneal["sources"]["code"]
    assert (drawn["tokens"], drawn["repeats"], drawn["repeats_so_far"]) == (10 * LENGTH, 10 / code, 55 / code)
    line = rf"code +160 tokens +each row {10 / code:.2f} times, {55 / code:.2f} so far"
    assert re.search(line, "\n".join(Summary.model_validate(summary).lines()))
    assert re.search(line, in_process("inspect", tmp_path / "out").stdout)
    page = (tmp_path / "out/report.html").read_text()
    assert f"{55 / code:.2f}" in page.partition("anneal: 976 tokens in 61 rows")[2]


def test_plain_weights_say_how_often_they_repeat_and_are_checked_too(tmp_path):
    recipe = mixed_project(tmp_path, weights={"web": 1, "code": 1, "books": 2}, checks={"max_repeats": 4})
    weight = re.search(r"rows of books \S+ times.* a weight of at most ([\d.]+)\)", refusal(tmp_path, recipe))[1]
    (epoch,) = build(tmp_path, recipe, f"sources.2.weight={weight}")["mix"]
    assert 3.5 < epoch["sources"]["books"]["repeats"] <= 4


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "phases"), [(4, ["anneal"]), (2, ["main", "anneal"])])
@pytest.mark.parametrize("way", ["weight", "budget"])
def test_too_many_repeats_are_refused_with_a_weight_and_a_budget_that_fit(tmp_path, limit, phases, way):
    mix = [MIX[0] | {"weights": {"web": 9, "books": 1}}, MIX[1] | {"tokens": 100 * LENGTH}]
    recipe = mixed_project(
        tmp_path, records={"web": 80, "code": 14, "books": 3}, mix=mix, checks={"max_repeats": limit}
    )
    refused = refusal(tmp_path, recipe)
    assert f"checks.max_repeats is {limit}" in refused
    assert not (tmp_path / "out/manifest.json").exists()
    advice = re.findall(r"([\d.,]+)(?: tokens)? in (\w+)", re.search(rf"a {way} of at most (.*?)(, or|\))", refused)[1])
    assert [phase for _, phase in advice] == phases
    key = "weights.books" if way == "weight" else "tokens"
    changes = [f"mix.{int(phase == 'anneal')}.{key}={value.replace(',', '')}" for value, phase in advice]
    assert 0.8 * limit < build(tmp_path, recipe, *changes)["mix"][1]["sources"]["books"]["repeats_so_far"] <= limit


def test_no_weight_is_offered_that_would_repeat_another_source_too_often(tmp_path):
    mix = {"tokens": 500 * LENGTH, "weights": {"web": 0.98, "books": 0.02}}
    assert "it would fit with a budget" in refusal(
        tmp_path, mixed_project(tmp_path, mix=mix, checks={"max_repeats": 4})
    )
