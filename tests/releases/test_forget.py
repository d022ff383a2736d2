"""What `forget` takes, what it leaves, and what later builds do. tests/promises has it under a server, and killed."""

import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.building import build, build_of, carry_out, plan, write_jsonl, write_recipe
from tests.support.chats import chat, chat_project
from tests.support.curating import prose
from tests.support.forgetting import decoded, files_with, forget, surveyed
from tests.support.projects import dropped_in, flip, project, ran, refusal, released, snapshot, texts_in, whole_release
from tests.support.running import in_process, result
from tokenmill import sources
from tokenmill.core.errors import TokenmillError
from tokenmill.core.ragged import Texts
from tokenmill.core.storage.folder import Folder, digest_of
from tokenmill.flows.prepare import pipeline
from tokenmill.operators.forgotten import Forgotten, Records, Traces, places_of
from tokenmill.releases.leases import running
from tokenmill.releases.rollback import roll_back
from tokenmill.shards.manifest import stored_releases

MARK = "Zebulon Quirk"
SECRET = f"{MARK} lives here.\n{prose(1)}"
NEAR_COPY = f"Somebody lives here.\n{prose(1)}"
ROWS = {"kind": "records"}


def one_file(folder, records, **keys):
    write_jsonl(folder / "raw/a.jsonl", records)
    return project(folder, files=0, **{"layout": ROWS} | keys)


def releases(folder):
    return sorted(stored_releases(Folder.at(str(folder / "out"))))


def forgotten_lines(folder, output="out"):
    return [(one["file"], one["line"]) for one in dropped_in(folder / output) if one["reason"] == "forgotten"]


def assert_gone(folder, phrase=MARK):
    assert files_with(phrase, *folder.glob("out*")) == []
    assert phrase not in decoded(folder / "out")
    whole_release(folder / "out")


@pytest.mark.parametrize("asked", [{"text": MARK}, {"domains": ["Quirk.example"]}, "a.jsonl:2"], ids=str)
def test_it_takes_a_record_with_its_near_copies_and_nothing_else(tmp_path, asked):
    texts = [prose(0), SECRET, prose(2), NEAR_COPY, prose(1)[:200]]
    urls = ["https://notquirk.example", "https://www.quirk.example/a", None, "http://b.example/quirk.example", 3]
    records = [{"text": text, "url": url} for text, url in zip(texts, urls, strict=True)]
    keys = {"carry": ["url"], "documents": "jsonl", "formats": ["npy", "parquet"]}
    before = build(tmp_path, one_file(tmp_path, records, **keys))["release"]
    assert files_with(MARK, tmp_path / "out")
    doomed, summary = forget(tmp_path, asked) if isinstance(asked, str) else forget(tmp_path, **asked)
    assert (doomed.records, doomed.releases) == (["raw/a.jsonl:2", "raw/a.jsonl:4"], [before])
    assert texts_in(tmp_path / "out") == [texts[0], texts[2], texts[4]]
    assert dropped_in(tmp_path / "out") == [{"file": "raw/a.jsonl", "line": n, "reason": "forgotten"} for n in (2, 4)]
    assert releases(tmp_path) == [summary["release"]]
    assert_gone(tmp_path)
    assert_gone(tmp_path, "www.quirk")


def test_ids_and_splits_stay_and_only_their_parts_are_encoded(tmp_path):
    recipe = project(tmp_path, 6, 40, tokenizer={"kind": "bpe", "vocab_size": 290}, splits={"dev": 0.3}, layout=ROWS)
    first = build(tmp_path, recipe | {"part_size": 2048})
    before = {split: texts_in(tmp_path / "out", split) for split in ("train", "dev")}
    tokenizer = (tmp_path / "out/current/tokenizer/bpe.json").read_bytes()
    _, summary = forget(tmp_path, "raw/003.jsonl:7")
    assert ran(first)["encode"] > 3
    assert ran(summary)["encode"] == 1
    for split, texts in before.items():
        assert texts_in(tmp_path / "out", split) == [text for text in texts if text.split()[0] != "3.6"]
    assert (tmp_path / "out/current/tokenizer/bpe.json").read_bytes() == tokenizer
    assert ran(build(tmp_path, tmp_path / "recipe.yaml")) == {}
    assert not any(counts.ran for counts in plan(tmp_path, tmp_path / "recipe.yaml").steps.values())


def test_later_builds_keep_out_recrawls_near_copies_and_the_domains_new_pages(tmp_path):
    records = [{"text": SECRET, "url": "https://quirk.example/a"}, {"text": "Short", "url": "//quirk.example"}, "kept"]
    recipe = one_file(tmp_path, records, carry=["url"])
    build(tmp_path, recipe)
    _, first = forget(tmp_path, domains=["quirk.example"])
    later = [NEAR_COPY, {"text": f"{MARK} again", "url": "http://new.quirk.example"}, "short ", SECRET, "new"]
    write_jsonl(tmp_path / "raw/b.jsonl", later)
    build(tmp_path, recipe | {"carry": []}, refit=True)
    assert texts_in(tmp_path / "out") == ["kept", "new"]
    roll_back(Folder.at(str(tmp_path / "out")), first["release"])
    build(
        tmp_path,
        recipe,
        "fields.text.template='{{ url }} and more: {{ text }}'",
        "sources.0.path=raw/a.jsonl",
        "sources.0.set.url=x",
    )
    assert len(texts_in(tmp_path / "out")) == 1
    assert_gone(tmp_path)


def test_only_the_releases_that_held_them_go(tmp_path):
    recipe = one_file(tmp_path, ["one", "two"], checks={"max_shrink": 1})
    clean = build(tmp_path, recipe)["release"]
    write_jsonl(tmp_path / "raw/a.jsonl", ["one", SECRET, "two"])
    held = build(tmp_path, recipe)["release"]
    write_jsonl(tmp_path / "raw/a.jsonl", ["one", "two", "three"])
    current = build(tmp_path, recipe)["release"]
    doomed, summary = forget(tmp_path, text=MARK)
    assert (doomed.records, doomed.releases, summary["release"]) == (["raw/a.jsonl:2"], [held], current)
    assert releases(tmp_path) == sorted([clean, current])
    assert len(tokenmill.open(tmp_path / "out", release=clean)[1]["text"]) == 3
    assert_gone(tmp_path)
    write_jsonl(tmp_path / "raw/b.jsonl", [NEAR_COPY])
    build(tmp_path, recipe)
    assert forgotten_lines(tmp_path) == [("raw/b.jsonl", 1)]


@pytest.mark.parametrize("lost", [None, "out/.store"])
def test_an_earlier_release_is_searched_without_its_source(tmp_path, lost):
    recipe = one_file(tmp_path, ["one"], checks={"max_shrink": 1}, layout={"kind": "stream", "length": 8})
    write_jsonl(tmp_path / "raw/b.jsonl", [SECRET, NEAR_COPY])
    held = build(tmp_path, recipe)["release"]
    (tmp_path / "raw/b.jsonl").unlink()
    build(tmp_path, recipe)
    if lost:
        shutil.rmtree(tmp_path / lost)
    for doomed in (surveyed(tmp_path, "b.jsonl:1").doomed, forget(tmp_path, text=MARK)[0]):
        assert (doomed.records, doomed.releases) == (["raw/b.jsonl:1", "raw/b.jsonl:2"], [held])
    assert_gone(tmp_path)


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_record_that_a_filter_dropped_is_found(tmp_path, is_removed):
    recipe = one_file(tmp_path, ["one", SECRET], process=[{"kind": "length", "max": 10}])
    held = build(tmp_path, recipe)["release"]
    assert MARK in (tmp_path / "out/report.html").read_text()
    if is_removed:
        write_jsonl(tmp_path / "raw/a.jsonl", ["one"])
        build(tmp_path, recipe)
    doomed, _ = forget(tmp_path, text=MARK)
    assert doomed.records == [f"a dropped record of release {held}" if is_removed else "raw/a.jsonl:2"]
    assert doomed.releases == [held]
    assert_gone(tmp_path)


def test_a_text_in_a_carried_column_or_a_bad_records_message_is_found(tmp_path):
    records = [
        {"text": "a", "n": 1, "by": f"{MARK}é"},
        {"text": "b", "n": MARK},
        *({"text": f"{n}", "n": n} for n in (1, 2)),
    ]
    clean = {"bad_records": "skip", "max_bad_share": 0.4}
    recipe = one_file(tmp_path, [*records, {"text": "c", "n": "other"}], carry=["by"], clean=clean)
    build(tmp_path, recipe | {"fields": {"text": {}, "n": {"kind": "number"}}})
    assert MARK in dropped_in(tmp_path / "out")[0]["detail"]
    assert forget(tmp_path, text=MARK)[0].records == ["raw/a.jsonl:1", "raw/a.jsonl:2"]
    assert [one["reason"] for one in dropped_in(tmp_path / "out")] == ["forgotten", "forgotten", "bad_record"]
    assert_gone(tmp_path)


def test_a_text_is_found_with_either_kind_of_line_end_and_accent(tmp_path):
    build(tmp_path, one_file(tmp_path, ["one\r\ntwé", "one\ntwe\u0301 three", "one twé four"]))
    assert surveyed(tmp_path, text="one\ntwé").doomed.records == ["raw/a.jsonl:1", "raw/a.jsonl:2"]


def test_a_text_that_only_rewriting_made_is_found(tmp_path):
    replace = {"kind": "replace", "pattern": "<b>", "with": ""}
    build(tmp_path, one_file(tmp_path, ["Zebulon <b>Quirk", "other"], process=[replace]))
    assert forget(tmp_path, text=MARK)[0].records == ["raw/a.jsonl:1"]
    assert_gone(tmp_path, "Zebulon")


def test_a_copy_that_the_recipe_dropped_does_not_come_back_in_its_place(tmp_path):
    loose = "\n".join([*prose(1).split("\n")[:7], prose(5, 1)])
    build(tmp_path, one_file(tmp_path, [SECRET, loose, prose(2)], process=[{"kind": "near_dedup", "threshold": 0.5}]))
    assert 0.5 < dropped_in(tmp_path / "out")[0]["value"] < 0.78
    forget(tmp_path, text=MARK)
    assert texts_in(tmp_path / "out") == [prose(2)]


def test_a_text_that_the_tokenizer_does_not_know_takes_no_other_unknown_one(tmp_path):
    recipe = one_file(tmp_path, ["see Zebulon", "see Abel", "see"], tokenizer={"kind": "word", "min_count": 2})
    build(tmp_path, recipe)
    assert forget(tmp_path, text="see Zebulon")[0].records == ["raw/a.jsonl:1"]


def test_members_of_an_archive_are_told_apart(tmp_path):
    recipe = project(tmp_path, files=0, layout=ROWS, sources="a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, text in (("x.txt", "one"), ("y.txt", MARK), ("z.txt", "two")):
            archive.writestr(name, text)
    held = build(tmp_path, recipe)["release"]
    doomed, _ = forget(tmp_path, "y.txt:1")
    assert (doomed.records, doomed.releases) == (["a.zip/y.txt:1"], [held])
    assert texts_in(tmp_path / "out") == ["one", "two"]


def test_conversations_that_share_a_long_system_message_are_no_copies(tmp_path):
    system = {"role": "system", "content": prose(3, 30)}
    records = [[system, *chat(question, "Yes.")] for question in (f"Is {MARK} here?", "Is it raining?")]
    build(tmp_path, chat_project(tmp_path, records))
    assert len(forget(tmp_path, text=MARK)[0].records) == 1
    assert_gone(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("field", [{"template": prose(3, 30) + " {{ text }}"}, {"prefix": prose(3, 30) + " "}])
def test_records_that_share_the_recipes_own_words_are_no_copies(tmp_path, field):
    keys = {"fields": {"text": field}, "checks": {"max_shrink": 1}}
    build(tmp_path, one_file(tmp_path, [MARK, "two", "three"], **keys))
    build(tmp_path, one_file(tmp_path, ["four", MARK, "five"], **keys))
    clean = build(tmp_path, one_file(tmp_path, ["six", "seven"], **keys))["release"]
    build(tmp_path, one_file(tmp_path, ["eight", "nine", MARK], **keys))
    doomed, summary = forget(tmp_path, text=MARK)
    assert doomed.records[0] == "raw/a.jsonl:3"
    assert releases(tmp_path) == sorted([clean, summary["release"]])
    assert [text.split()[-1] for text in texts_in(tmp_path / "out")] == ["eight", "nine"]


def test_of_kept_text_only_the_inputs_that_have_forgotten_records_are_read_again(tmp_path, monkeypatch):
    recipe = project(tmp_path, 4, process=["length"])
    build(tmp_path, recipe)
    read, read_parts = set(), sources.read_parts

    def watched(pieces, reading):
        read.update(piece.file.name for piece in pieces)
        return read_parts(pieces, reading)

    monkeypatch.setattr(sources, "read_parts", watched)
    for name in ("raw/001.jsonl", "raw/003.jsonl"):
        forget(tmp_path, f"{name}:2")
        assert read == {"raw/001.jsonl", name}
    shutil.rmtree(tmp_path / "out/.store")
    assert whole_release(tmp_path / "out") == build(tmp_path, recipe)["release"]


@pytest.mark.parametrize(("line", "moved"), [(1, (1, 0)), (9, (0, 0))])
def test_it_tells_of_records_that_a_moved_cut_drops(tmp_path, line, moved):
    records = [{"text": f"text {n}", "score": n} for n in range(9)]
    build(tmp_path, recipe := one_file(tmp_path, records, process=[{"kind": "where", "column": "score", "top": 0.5}]))
    assert "may drop out" in in_process("forget", "recipe.yaml", f"a.jsonl:{line}", cwd=tmp_path).stdout
    forgetting = surveyed(tmp_path, f"a.jsonl:{line}")
    with forgetting.listed():
        assert forgetting.others_moved(build(tmp_path, recipe)["release"]) == moved


def test_the_store_beside_a_masked_output_is_cleared(tmp_path):
    build(tmp_path, one_file(tmp_path, ["write to zq@quirk.example", "other"], process=["pii"]))
    assert files_with("zq@quirk", tmp_path / "out.store")
    forget(tmp_path, text="zq@quirk.example")
    assert_gone(tmp_path, "zq@quirk")


@pytest.mark.slow
def test_a_grouped_build_gives_the_same_bytes(tmp_path, make_large):
    for folder in (tmp_path / "small", tmp_path / "large"):
        write_jsonl(folder / "raw/z.jsonl", [SECRET, "one", SECRET])
        build(folder, project(folder, 4, 80, part_size=1024, clean={"dedup": True}))
        forget(folder, "002.jsonl:7", text=MARK)
        assert_gone(folder)
        make_large()
    assert released(tmp_path / "small/out") == released(tmp_path / "large/out")


def test_text_that_only_the_documents_of_an_earlier_release_have_is_found(tmp_path):
    keys = {"documents": "jsonl", "fields": {"text": {"max_length": 4}}, "checks": {"max_shrink": 1}}
    held = build(tmp_path, one_file(tmp_path, ["one", f"Here is {MARK}"], **keys))["release"]
    build(tmp_path, one_file(tmp_path, ["one"], **keys))
    shutil.rmtree(tmp_path / "out/.store")
    assert forget(tmp_path, text=MARK)[0].releases == [held]
    assert_gone(tmp_path)


def test_variants_obey_the_list_and_keep_their_releases_and_only_harmless_steps(tmp_path):
    build(tmp_path, one_file(tmp_path, ["one", SECRET]))
    write_jsonl(tmp_path / "other.jsonl", ["two"])
    variants = {"long": {"layout": {"kind": "stream", "length": 64}}, "apart": {"sources": "other.jsonl"}}
    for name, keys in variants.items():
        build(tmp_path, write_recipe(tmp_path, {"extends": "recipe.yaml", "output": name} | keys, f"{name}.yaml"))
    before = released(tmp_path / "long")
    assert surveyed(tmp_path, text=MARK).others == [str(tmp_path / "long")]
    forget(tmp_path, text=MARK)
    assert_gone(tmp_path)
    assert surveyed(tmp_path, text=MARK).others == [str(tmp_path / "long")]
    assert released(tmp_path / "long") == before
    assert ran(build(tmp_path, tmp_path / "apart.yaml")) == {"load": 1}
    doomed, _ = forget(tmp_path, recipe="long.yaml", text=MARK)
    assert (doomed.records, doomed.traces, forgotten_lines(tmp_path, "long")) == (
        ["raw/a.jsonl:2"],
        None,
        [("raw/a.jsonl", 2)],
    )
    assert files_with(MARK, tmp_path / "long", tmp_path / "out") == []
    assert ran(build(tmp_path, tmp_path / "recipe.yaml")) == {}


def test_a_sized_split_loses_a_record_and_takes_no_other(tmp_path):
    build(tmp_path, project(tmp_path, splits={"dev": {"records": 5}}, layout=ROWS))
    gone, *others = texts_in(tmp_path / "out", "dev")
    place = tokenmill.open(tmp_path / "out", "dev").trace(0)[0]
    forget(tmp_path, f"{place['file']}:{place['line']}")
    assert texts_in(tmp_path / "out", "dev") == others
    assert gone not in texts_in(tmp_path / "out")


def test_a_whole_source_can_go_unless_it_has_a_weight(tmp_path):
    write_jsonl(tmp_path / "b.jsonl", [SECRET])
    weighted = [{"path": "raw", "weight": 1}, {"path": "b.jsonl", "weight": 1}]
    build(tmp_path, one_file(tmp_path, ["one"], sources=weighted))
    with pytest.raises(tokenmill.InputError, match="which has a weight"):
        surveyed(tmp_path, text=MARK)
    build(tmp_path, one_file(tmp_path, ["one"], sources=[{"path": "raw"}, {"path": "b.jsonl"}]))
    assert len(forget(tmp_path, text=MARK)[0].releases) == 2
    assert texts_in(tmp_path / "out") == ["one"]


def test_a_second_run_finds_the_request_in_the_list(tmp_path):
    recipe = one_file(tmp_path, ["one"], checks={"max_shrink": 1})
    write_jsonl(tmp_path / "raw/b.jsonl", [SECRET])
    build(tmp_path, recipe)
    (tmp_path / "raw/b.jsonl").unlink()
    build(tmp_path, recipe)
    forget(tmp_path, "b.jsonl:1")
    listed = snapshot(tmp_path / "out/forgotten")
    doomed, _ = forget(tmp_path, "b.jsonl:1")
    assert (doomed.records, doomed.releases, snapshot(tmp_path / "out/forgotten")) == ([], [], listed)


def test_without_yes_it_lists_and_changes_nothing(tmp_path):
    release = build(tmp_path, one_file(tmp_path, ["one", SECRET]))["release"]
    shutil.rmtree(tmp_path / "out/.store")
    (tmp_path / "text").write_text(f"{MARK}\n")
    before = snapshot(tmp_path / "out/releases"), sorted(tmp_path.rglob("*"))
    printed = in_process("forget", "recipe.yaml", "--text-file", "text", cwd=tmp_path).stdout
    assert all(part in printed for part in ("raw/a.jsonl:2", release, "loader states", "--yes"))
    assert MARK not in printed
    listed = result(in_process("forget", "recipe.yaml", "a.jsonl:2", "--json", cwd=tmp_path))
    assert listed == {"records": 1, "places": ["raw/a.jsonl:2"], "releases_removed": [release], "release": None}
    assert (snapshot(tmp_path / "out/releases"), sorted(tmp_path.rglob("*"))) == before


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        ([], "", "nothing to forget"),
        (["--text-file", "text"], " \n", "is empty"),
        (["--text-file", "text"], "nowhere", "no record of any release matches"),
        (["--text-file", "text"], "e", "would leave no record"),
        (["--text-file", "absent"], "", "No such file"),
        (["a.jsonl:9"], "", "no record of any release matches"),
        (["a.jsonl:1", "a.jsonl:9"], "", "a.jsonl:9: no record"),
        (["z.jsonl:1"], "", "no release read such a file"),
        (["a.jsonl"], "", "FILE:LINE"),
        (["--domain", "https://a.example/b"], "", "not a domain"),
        (["--domain", "a.example"], "", "not carried"),
        (["a.jsonl:1", "--set", "seed=5"], "", "has changed since release"),
        (["a.jsonl:1", "--output", "other"], "", "no dataset here"),
    ],
)
def test_bad_input_changes_nothing(tmp_path, arguments, text, cause):
    build(tmp_path, one_file(tmp_path, ["one", "three"]))
    (tmp_path / "text").write_text(text)
    before = snapshot(tmp_path)
    assert cause in in_process("forget", "recipe.yaml", *arguments, "--yes", cwd=tmp_path, status=2).stderr
    assert snapshot(tmp_path) == before


def test_a_changed_source_or_tokenizer_is_refused(tmp_path):
    build(tmp_path, one_file(tmp_path, ["one", SECRET]))
    write_jsonl(tmp_path / "raw/b.jsonl", ["two"])
    tokenmill.tokenizers.ByteBPE.train(["aaaa aaaa"], 257).save(tmp_path / "bytes.json")
    with pytest.raises(tokenmill.InputError, match=r"raw/b.jsonl \(added\), the files of tokenizer"):
        surveyed(tmp_path, text=MARK)


def test_nothing_is_removed_if_a_source_changes_meanwhile_or_a_build_runs(tmp_path):
    held = build(tmp_path, one_file(tmp_path, ["one", SECRET]))["release"]
    forgetting, early = surveyed(tmp_path, text=MARK), build_of(tmp_path, tmp_path / "recipe.yaml")
    with running(forgetting.output), pytest.raises(TokenmillError, match="a build is running"), forgetting.listed():
        pass
    with forgetting.listed():
        with pytest.raises(TokenmillError, match="forgotten after this build began"):
            carry_out(early, lambda run: pipeline(run, early))
        write_jsonl(tmp_path / "raw/b.jsonl", ["two"])
        release = build(tmp_path, tmp_path / "recipe.yaml", force=True)["release"]
    with pytest.raises(TokenmillError, match="may have changed meanwhile"):
        forgetting.sweep(release)
    assert held in releases(tmp_path)
    assert forget(tmp_path, text=MARK)[0].releases == [held]


def test_a_refused_build_takes_the_records_off_the_list_again(tmp_path):
    build(tmp_path, one_file(tmp_path, ["one", SECRET]))
    with pytest.raises(tokenmill.InputError), surveyed(tmp_path, text=MARK).listed():
        build(tmp_path, tmp_path / "recipe.yaml", "layout.kind=none")
    assert not Forgotten.of([Folder.at(str(tmp_path / "out"))])


def test_the_search_says_where_the_text_still_is_and_a_later_run_takes_that_release(tmp_path):
    recipe = one_file(tmp_path, ["one", SECRET], process=[{"kind": "replace", "pattern": MARK, "with": ""}])
    build(tmp_path, recipe)
    forgetting = surveyed(tmp_path, text=MARK)
    assert f"the records of release {releases(tmp_path)[0]}" in forgetting.search().left
    with forgetting.listed():
        release = build(tmp_path, recipe, force=True)["release"]
    forgetting.sweep(release)
    assert f"{tmp_path}/out/manifest.json" in forgetting.search().left
    build(tmp_path, recipe | {"process": []})
    assert forget(tmp_path, text=MARK)[0].releases == [release]
    assert_gone(tmp_path)


def test_a_damaged_or_newer_list_stops_a_build(tmp_path):
    recipe = one_file(tmp_path, ["one", SECRET])
    build(tmp_path, recipe)
    forget(tmp_path, text=MARK)
    shutil.copytree(tmp_path / "out", tmp_path / "copy", symlinks=True)
    (listed,) = (tmp_path / "copy/forgotten").iterdir()
    flip(listed)
    assert "forgotten records would return" in refusal(tmp_path, recipe | {"output": "copy"})
    listed.rename(listed.with_suffix(".v2"))
    assert "Upgrade tokenmill" in refusal(tmp_path, recipe | {"output": "copy"})


def as_records(texts, fingerprint):
    return Records(Texts.of(texts), places_of([(fingerprint, "")], np.zeros(len(texts), int), np.arange(len(texts))))


def test_the_stored_form_of_the_list_stays_the_same(tmp_path):
    """Lists that users have must go on matching. If this fails, the list needs a new version."""
    path = Traces.join([Traces.of(as_records([SECRET, "Short"], "f"), np.arange(2))]).save(Folder.at(str(tmp_path)))
    assert digest_of((tmp_path / path).read_bytes()) == "5b19f87de51a868f96be95daca08b4e4"


@seed(0)
@settings(max_examples=25, deadline=None)
@given(st.sets(st.integers(0, 19)), st.integers(0, 7))
def test_the_list_matches_just_the_edited_copies_of_its_records(chosen, edited):
    texts = [prose(number, 16) for number in range(20)]
    listed = Traces.join([Traces.of(as_records(texts, "old"), np.array(sorted(chosen), int))])
    copies = [text.replace(text.split("\n")[edited][:12], "An edit ", 1) for text in texts]
    assert np.flatnonzero(listed.matches(as_records(copies, "new"))).tolist() == sorted(chosen)
