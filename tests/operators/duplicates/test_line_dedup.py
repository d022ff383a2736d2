import random
from collections import Counter

import pytest

import tokenmill
from tests.support.building import build, plan, write_jsonl
from tests.support.projects import LAYOUTS, dropped_in, project, ran, texts_in
from tokenmill.engine import shuffle

FOOTER = "All rights reserved by the mill."


def recipe_for(folder, *files, before=(), **keys):
    for number, texts in enumerate(files):
        write_jsonl(folder / f"raw/{number:03}.jsonl", texts)
    process = [*before, {"kind": "line_dedup", **keys}]
    return project(folder, files=0, layout=LAYOUTS["records"], process=process, part_size=2000)


def plain(texts, max_repeats, min_chars):
    seen = Counter()
    for text in texts:
        lines = text.split("\n")
        yield "\n".join(line for line in lines if seen[line.strip()] < max_repeats)
        seen.update({line.strip() for line in lines if len(line.strip()) >= min_chars})


@pytest.mark.slow
@pytest.mark.parametrize(("max_repeats", "is_large"), [(1, False), (3, False), (2, True)])
def test_it_does_what_a_plain_loop_does(tmp_path, make_large, monkeypatch, max_repeats, is_large):
    rng = random.Random(max_repeats)
    lines = ["", "short", "水车" * 4, "水车" * 5, *(f"a line of the menu, {number}" for number in range(30))]

    def page(number):
        return "\n".join([f"page {number}", *(rng.choice(["", " "]) + rng.choice(lines) for _ in range(5)), "end"])

    files = [[page(100 * file + number) for number in range(25)] for file in range(6)]
    if is_large:
        make_large()
        monkeypatch.setattr(shuffle, "KEYS_PER_TASK", 100)
    build(tmp_path, recipe_for(tmp_path, *files, max_repeats=max_repeats, min_chars=10))
    assert texts_in(tmp_path / "out") == list(plain((text for texts in files for text in texts), max_repeats, 10))


def test_a_dropped_record_keeps_no_line_out_and_an_emptied_one_is_counted(tmp_path):
    texts = [f"{'x' * 99}\n{FOOTER}", f"first\n{FOOTER}", FOOTER, f"{FOOTER}\nlast"]
    build(tmp_path, recipe_for(tmp_path, texts, before=[{"kind": "length", "max": 90}]))
    assert texts_in(tmp_path / "out") == [texts[1], "last"]
    assert [entry["line"] for entry in dropped_in(tmp_path / "out")] == [1, 3]


def test_lines_are_compared_across_fields(tmp_path):
    records = [{"a": f"one\n{FOOTER}", "b": "two"}, {"a": "three\nfour", "b": f"five\n{FOOTER}\nsix"}]
    build(tmp_path, recipe_for(tmp_path, records) | {"fields": {name: {"kind": "text"} for name in "ab"}})
    assert len(tokenmill.open(tmp_path / "out")) == 2
    assert [texts_in(tmp_path / "out", field=name)[1] for name in "ab"] == ["three\nfour", "five\nsix"]


def test_an_edit_encodes_only_the_parts_whose_lines_change(tmp_path):
    files = [[f"{file} {number} {'text ' * 30}\n{FOOTER}" for number in range(8)] for file in range(4)]
    recipe = recipe_for(tmp_path, *files)
    assert ran(build(tmp_path, recipe))["encode"] >= 4
    write_jsonl(tmp_path / "raw/002.jsonl", [*files[2][:-1], "another"])
    plan(tmp_path, recipe)
    assert ran(build(tmp_path, recipe))["encode"] == 1
