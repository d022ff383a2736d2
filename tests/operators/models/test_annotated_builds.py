"""Model steps in whole builds: filters, row fields, the cache, `plan` and the report."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import tokenmill
from tests.operators.models import plain, tiny
from tests.support.building import build, plan, write_jsonl, write_recipe
from tests.support.exporting import export
from tests.support.projects import project
from tests.support.reporting import report
from tests.support.running import in_process, result
from tokenmill.core.errors import InputError
from tokenmill.engine.job import Job
from tokenmill.operators import models

TEXTS = [f"<b>{n}</b> " + "sacks of flour " * (n * 5 % 7) for n in range(24)]


@pytest.fixture(scope="module")
def scores(shelf):
    return plain.perplexities(shelf / "causal", TEXTS)


@pytest.fixture
def recipe(shelf, tmp_path):
    """Two parts, with a perplexity."""
    write_jsonl(tmp_path / "a.jsonl", TEXTS[:10])
    write_jsonl(tmp_path / "b.jsonl", TEXTS[10:])
    annotate = {"ppl": {"kind": "perplexity", "model": shelf / "causal"}}
    keys = {"tokenizer": {"kind": "char"}, "layout": {"kind": "records"}}
    return {"sources": ["a.jsonl", "b.jsonl"], "annotate": annotate, **keys}


def between(scores, rank):
    return float(np.sort(scores)[rank - 1 : rank + 1].mean())


def test_thresholds_drop_records_under_the_steps_name(recipe, tmp_path, scores):
    low, high = between(scores, 3), between(scores, 19)
    recipe["annotate"]["ppl"] |= {"min": low, "max": high}
    assert build(tmp_path, recipe)["records"] == {"read": 24, "kept": 16, "dropped": {"ppl": 8}}
    ds, kept = tokenmill.open(tmp_path / "out"), np.flatnonzero((scores >= low) & (scores <= high))
    assert [ds.tokenizer.decode(row["text"]) for row in ds] == [TEXTS[at] for at in kept]
    np.testing.assert_allclose([row["ppl"] for row in ds], scores[kept], rtol=1e-3)


@pytest.mark.parametrize(
    ("format", "layout"), [("npy", "buckets"), *((name, "records") for name in ("megatron", "tfrecord", "parquet"))]
)
def test_values_are_fields_of_rows_and_batches(recipe, shelf, tmp_path, scores, format, layout):
    recipe["annotate"]["good"] = {"kind": "classifier", "model": shelf / "classifier", "label": "good"}
    recipe["annotate"]["vec"] = {"kind": "embedding", "model": shelf / "embedder"}
    build(tmp_path, recipe | {"formats": format, "layout": {"kind": layout}})
    expected = {
        "ppl": scores,
        "good": plain.probabilities(shelf / "classifier", TEXTS, 2, tiny.CONTEXT),
        "vec": plain.embeddings(shelf / "embedder", TEXTS),
    }
    ds = tokenmill.open(tmp_path / "out")
    batches = list(ds.batches(5))
    order = np.argsort(np.concatenate([batch["index"] for batch in batches]))
    for name, values in expected.items():
        np.testing.assert_allclose([row[name] for row in ds], values, rtol=1e-3, atol=1e-5)
        batched = np.concatenate([batch[name] for batch in batches])[order]
        assert batched.dtype == np.float32
        np.testing.assert_allclose(batched, values, rtol=1e-3, atol=1e-5)


def test_a_step_reads_one_field_or_all_of_them(recipe, shelf, tmp_path):
    write_jsonl(tmp_path / "pairs.jsonl", [{"ask": "Who grinds?", "say": "The miller."}])
    recipe["annotate"]["said"] = recipe["annotate"]["ppl"] | {"field": "say"}
    build(tmp_path, recipe | {"sources": "pairs.jsonl", "fields": {name: {"kind": "text"} for name in ("ask", "say")}})
    (row,) = tokenmill.open(tmp_path / "out")
    expected = plain.perplexities(shelf / "causal", ["Who grinds?\nThe miller.", "The miller."])
    np.testing.assert_allclose([row["ppl"], row["said"]], expected, rtol=1e-3)


def test_only_new_text_or_a_new_model_runs_the_model(recipe, shelf, tmp_path, scores):
    def ran():
        planned = result(in_process("plan", write_recipe(tmp_path, recipe), "--json"))["steps"]["annotate"]
        assert build(tmp_path, recipe)["steps"]["annotate"] == planned
        return planned["ran"]

    assert ran() == 2
    recipe["annotate"]["ppl"]["max"] = between(scores, 12)
    recipe |= {"tokenizer": {"kind": "word"}, "layout": {"kind": "pack", "length": 32}}
    assert ran() == 0
    (shutil.copytree(shelf / "causal", tmp_path / "moved") / "README.md").write_text("Notes.")
    recipe["annotate"] = {"renamed": {"kind": "perplexity", "model": "moved"}}
    assert ran() == 0
    write_jsonl(tmp_path / "b.jsonl", TEXTS[11:])
    assert ran() == 1
    tiny.causal(tmp_path / "moved", seed=1)
    assert ran() == 2
    recipe["annotate"]["renamed"]["max_tokens"] = 5
    assert ran() == 2


@pytest.mark.parametrize("kind", ["perplexity", "classifier", "embedding"])
def test_a_model_in_process_is_given_only_the_records_kept_at_its_place(recipe, shelf, tmp_path, monkeypatch, kind):
    given, annotate = [], models.annotate

    def watched(spec, model, texts, device):
        given.extend(texts.strings())
        return annotate(spec, model, texts, device)

    monkeypatch.setattr(models, "annotate", watched)
    write_jsonl(tmp_path / "b.jsonl", TEXTS[10:] + TEXTS[:10])
    step = {
        "perplexity": {"model": shelf / "causal"},
        "classifier": {"model": shelf / "classifier", "label": "good"},
        "embedding": {"model": shelf / "embedder"},
    }[kind] | {"kind": kind, "name": "value"}
    before = [{"kind": "length", "min": 30}, "dedup", {"kind": "replace", "pattern": "flour", "with": "grain"}]
    after = {"kind": "length", "name": "long", "max": 80}
    build(tmp_path, recipe | {"annotate": {}, "process": [*before, step, after]})
    reaching = [text.replace("flour", "grain") for text in TEXTS if len(text) >= 30]
    assert sorted(given) == sorted(reaching)

    ds = tokenmill.open(tmp_path / "out")
    kept = [ds.tokenizer.decode(row["text"]) for row in ds]
    assert kept == [text for text in reaching if len(text) <= 80] != reaching
    expected = {
        "perplexity": lambda: plain.perplexities(step["model"], kept),
        "classifier": lambda: plain.probabilities(step["model"], kept, 2, tiny.CONTEXT),
        "embedding": lambda: plain.embeddings(step["model"], kept),
    }[kind]()
    np.testing.assert_allclose([row["value"] for row in ds], expected, rtol=1e-3, atol=1e-5)


def test_a_threshold_in_process_keeps_records_from_the_next_model(recipe, shelf, tmp_path, scores):
    first = {"kind": "perplexity", "model": shelf / "causal", "max": between(scores, 12)}
    second = {"kind": "classifier", "model": shelf / "classifier", "label": "good", "min": 0}
    built = build(tmp_path, recipe | {"annotate": {}, "process": [first, second]})
    assert built["records"] == {"read": 24, "kept": 12, "dropped": {"perplexity": 12}}


def test_the_device_is_not_in_the_key(recipe, tmp_path, monkeypatch):
    build(tmp_path, recipe)
    run_job = Job.run
    monkeypatch.setattr(Job, "run", lambda job, store, threads=None: run_job(job, store, "cuda", threads))
    assert build(tmp_path, recipe)["steps"]["annotate"] == {"ran": 0, "cached": 2}


def test_a_threshold_that_drops_everything_keeps_its_scores(recipe, tmp_path):
    recipe["annotate"]["ppl"]["max"] = 1
    with pytest.raises(InputError, match=r"recipe\.yaml:\d+.*every record was dropped \(24 as ppl\)"):
        build(tmp_path, recipe)
    assert build(tmp_path, recipe, "annotate.ppl.max=1000000")["steps"]["annotate"] == {"ran": 0, "cached": 2}


def reported(folder, recipe):
    """The score sections, and a page that has them."""
    made = report(folder, recipe)
    return [section for key, section in made.sections.items() if key in recipe["annotate"]], made.page


def test_the_report_shows_records_on_either_side_of_a_threshold(recipe, tmp_path, scores):
    recipe["annotate"]["ppl"]["max"] = limit = between(scores, 12)
    (section,), _ = reported(tmp_path, recipe)
    chart, samples = section.blocks
    assert (sum(chart.counts), chart.marks) == (24, [("max", limit)])
    ranks = np.argsort(scores).tolist()
    shown = [[text.strip() for text in TEXTS].index(text.strip()) for _, text in samples.texts]
    lowest_kept, middle_kept, highest_kept, lowest_dropped, middle_dropped, highest_dropped = map(ranks.index, shown)
    assert (lowest_kept, highest_kept, lowest_dropped, highest_dropped) == (0, 11, 12, 23)
    assert {middle_kept, middle_dropped - 12} <= {5, 6}
    for (heading, _), at in zip(samples.texts, shown, strict=True):
        assert heading.endswith(f"a.jsonl:{at + 1}" if at < 10 else f"b.jsonl:{at - 9}")
        assert ("dropped" in heading) == (scores[at] > limit)


@pytest.mark.services
def test_the_report_in_a_browser(recipe, tmp_path, scores):
    from tests.support.browser import chromium_page

    recipe["annotate"]["ppl"]["max"] = between(scores, 12)
    with chromium_page() as page:
        page.set_content(reported(tmp_path, recipe)[1])
        section = page.locator("#ppl")
        section.locator("summary").click()
        assert section.locator("svg:visible").count() == 1
        page.screenshot(path=tmp_path / "report.png", full_page=True)
        assert section.inner_text().count("<b>") == 6


@pytest.mark.services
def test_the_recipe_in_the_docs(tmp_path):
    page = (Path(__file__).parents[3] / "docs/models.md").read_text("utf-8")
    texts = ["This is a wonderful film, and I loved it.", "This is a terrible film, and I hated it.", "zq lovely xv of"]
    write_jsonl(tmp_path / "reviews.jsonl", texts)
    summary = build(tmp_path, yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]))
    assert summary["records"]["dropped"] == {"ppl": 1, "liked": 1}
    (row,) = tokenmill.open(tmp_path / "reviews")
    assert row["vec"].shape == (384,)


def test_a_classifier_scores_a_text_pair_as_a_pair(tmp_path, shelf):
    pairs = [("Which mill?", "The old one."), ("Which", "mill?\nThe old one.")]
    write_jsonl(tmp_path / "raw/a.jsonl", [{"query": query, "passage": passage} for query, passage in pairs])
    fields = {"both": {"kind": "text_pair", "columns": ["query", "passage"]}}
    scoring = {"fits": {"kind": "classifier", "model": shelf / "classifier", "label": "good"}}
    build(tmp_path, project(tmp_path, files=0, fields=fields, layout={"kind": "records"}, annotate=scoring))
    got = [row["fits"] for row in tokenmill.open(tmp_path / "out")]
    np.testing.assert_allclose(got, plain.pair_probabilities(shelf / "classifier", pairs, 2), rtol=1e-3)


def test_a_score_does_not_stop_an_export_of_ids(tmp_path, shelf):
    scoring = {"ppl": {"kind": "perplexity", "model": shelf / "causal"}}
    build(tmp_path, project(tmp_path, files=1, layout={"kind": "records"}, annotate=scoring))
    notes = export(tokenmill.open(tmp_path / "out"), "bin", tmp_path / "to")["notes"]
    assert notes == ["bin holds only ids, so it leaves out ppl."]


def test_a_score_is_for_the_records_that_meet_its_when_and_can_be_carried(recipe, tmp_path, scores):
    recipe["annotate"]["ppl"] |= {"min": 1, "when": {"column": "length", "min": 30}}
    build(tmp_path, recipe | {"process": ["length"], "carry": ["ppl"], "documents": "jsonl"})
    carried = [document["ppl"] for document in tokenmill.open(tmp_path / "out").documents()]
    expected = [
        pytest.approx(score, rel=1e-3) if len(text) >= 30 else None
        for text, score in zip(TEXTS, scores.tolist(), strict=True)
    ]
    assert carried == expected


def test_a_model_that_is_added_to_a_grouped_build_scores_each_record_and_compares_none_again(recipe, tmp_path, scores):
    recipe["sources"] = [write_jsonl(tmp_path / f"{n}.jsonl", [text]).name for n, text in enumerate([*TEXTS, TEXTS[0]])]
    recipe["process"] = ["length", "dedup"]
    build(tmp_path, {key: value for key, value in recipe.items() if key != "annotate"})
    foreseen = plan(tmp_path, recipe).steps
    steps = build(tmp_path, recipe)["steps"]
    assert (steps["dedup"]["ran"], foreseen["dedup"].ran, foreseen["annotate"].ran) == (0, 0, steps["annotate"]["ran"])
    np.testing.assert_allclose([row["ppl"] for row in tokenmill.open(tmp_path / "out")], scores, rtol=1e-3)
