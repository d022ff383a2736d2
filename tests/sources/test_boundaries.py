"""Where files are cut and grouped."""

import gzip
import json
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import prepare, read, read_source
from tokenmill.core.boundaries import Cutter
from tokenmill.core.storage.folder import digest_of
from tokenmill.sources import InputFile, group_pieces

TEXTS = [f"line {number} {'x' * (number % 23)}" for number in range(2000)]


def stated_rule(hashes, sizes, limit, start, stop):
    if stop - start < 2 or sum(sizes[start:stop]) <= limit + 1:
        return []
    cut = min(range(start, stop - 1), key=hashes.__getitem__) + 1
    return [*stated_rule(hashes, sizes, limit, start, cut), cut, *stated_rule(hashes, sizes, limit, cut, stop)]


@given(st.randoms(), st.integers(1, 200), st.integers(5, 200), st.integers(1, 50))
def test_the_cutter_follows_the_recursive_rule_however_it_is_fed(random, count, limit, step):
    hashes = np.array(random.sample(range(1, 1000), count), np.uint64)
    sizes = np.array([random.randint(1, 12) for _ in range(count)])
    cutter = Cutter(limit)
    counts = [n for at in range(0, count, step) for n in cutter.add(hashes[at : at + step], sizes[at : at + step])]
    cuts = list(accumulate(counts))
    assert all(stop - start == 1 or sizes[start:stop].sum() <= limit + 1 for start, stop in pairwise([0, *cuts, count]))
    stated = stated_rule(hashes.tolist(), sizes.tolist(), limit, 0, count)
    assert set(stated[: len(cuts)]) == set(cuts)


def jsonl(texts, ending="\n"):
    return "".join(json.dumps({"text": text}) + ending for text in texts)


def test_cuts_cover_the_file_and_carry_their_digests(tmp_path):
    content = jsonl(TEXTS).encode()
    outcome = read(tmp_path, "a.jsonl", content, part_size=4000)
    assert (outcome.records, outcome.lines) == (TEXTS, list(range(1, 2001)))
    cuts = [piece.cut for (piece,) in prepare(tmp_path, "a.jsonl", part_size=4000)[0]]
    assert 20 < len(cuts) == len(outcome.parts) < 60
    assert b"".join(content[cut.start : cut.stop] for cut in cuts) == content
    assert all(cut.digest == digest_of(content[cut.start : cut.stop]) for cut in cuts)
    assert max(cut.stop - cut.start for cut in cuts) <= 4001


@pytest.mark.parametrize(("format", "gap"), [("jsonl", "\n"), ("lines", "\n"), ("paragraphs", "\n\n")])
def test_the_way_a_file_is_saved_moves_no_cut(tmp_path, format, gap):
    content = jsonl(TEXTS, gap)
    keys = {"format": format, "part_size": 3000}
    parts = read(tmp_path, "a", content, **keys).parts
    for other in [content.replace("\n", "\r\n"), "\ufeff" + content, content.replace("\n", "\n \n\n"), content.strip()]:
        assert read(tmp_path, "a", other, **keys).parts == parts
    assert read(tmp_path, "a.gz", gzip.compress(content.encode()), **keys).parts == parts
    assert read(tmp_path, "a", content.encode("utf-16"), encoding="utf-16", **keys).parts == parts


@pytest.mark.parametrize("place", range(0, 2001, 125))
def test_an_inserted_line_changes_only_the_pieces_around_it(tmp_path, place):
    def identities(texts):
        (tmp_path / "a.jsonl").write_text(jsonl(texts))
        return {piece.identity for (piece,) in prepare(tmp_path, "a.jsonl", part_size=4000)[0]}

    assert 1 <= len(identities([*TEXTS[:place], f"new {place}", *TEXTS[place:]]) - identities(TEXTS)) <= 2


@pytest.mark.parametrize("lines", ["same line\n", "one\ntwo\nthree\n"])
def test_repeated_lines_fill_whole_parts(tmp_path, lines):
    content = lines * 5000
    assert len(read(tmp_path, "a.txt", content, part_size=5000).parts) <= len(content) // 5000 + 2


def test_a_record_larger_than_a_part_stays_whole(tmp_path):
    texts = ["a" * 500, "b", "c" * 500, "d" * 500]
    assert read(tmp_path, "a.txt", "\n".join(texts), part_size=100).parts == [[text] for text in texts]


def described(name, content=None, size=1000):
    fingerprint = digest_of(str(name if content is None else content).encode())
    return InputFile(name=str(name), path=f"/{name}", size=size, fingerprint=fingerprint, format="lines")


def groups(files, part_size=40_000):
    tasks = group_pieces(files, {}, part_size)
    assert [piece.file for pieces in tasks for piece in pieces] == files
    return [tuple(piece.identity for piece in pieces) for pieces in tasks]


def test_the_first_sixteen_files_stand_alone_and_the_rest_share_tasks():
    sizes = [len(group) for group in groups([described(name) for name in range(2016)], 32_000)]
    assert sizes[:16] == [1] * 16
    assert 90 < len(sizes[16:]) < 170
    assert max(sizes) <= 64


def test_slight_files_stand_alone_in_a_source_of_few_and_join_one_at_a_time_as_it_grows():
    files = [described(name) for name in range(50)]
    each = {count: groups(files[:count], 32_000_000) for count in range(1, 51)}
    assert [len(each[count]) for count in (12, 16, 17, 24, 32, 50)] == [12, 16, 16, 9, 1, 1]
    assert all(len(set(each[count + 1]) - set(each[count])) == 1 for count in range(1, 50))


def test_an_added_file_changes_at_most_two_groups_and_a_rename_none():
    files = [described(name) for name in range(400)]
    before = groups(files)
    for place in range(0, 401, 7):
        assert len(set(groups([*files[:place], described(f"new {place}"), *files[place:]])) - set(before)) <= 2
    assert groups([described(f"renamed {name}", name) for name in range(400)]) == before


@pytest.mark.parametrize("content", range(30))
def test_copies_of_one_file_make_groups_of_a_fair_size(content):
    sizes = [len(group) for group in groups([described(name, content, 5000) for name in range(336)])[16:]]
    assert len(sizes) <= 22
    assert max(sizes) <= 16


def test_a_group_is_one_part_that_knows_each_records_file(tmp_path):
    for number in range(60):
        content = f"\nfile {number}\n".encode()
        name = f"{number:02}.txt" + ".gz" * (number % 2)
        (tmp_path / name).write_bytes(gzip.compress(content, mtime=0) if number % 2 else content)
    outcome = read_source(tmp_path, ".")
    assert outcome.records == [f"file {number}" for number in range(60)]
    assert outcome.origins[-2:] == [("58.txt", 2), ("59.txt.gz", 2)]
    assert len(outcome.parts) == 1
