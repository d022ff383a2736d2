import gzip
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, plan
from tests.support.curating import reasons, records
from tests.support.projects import ran
from tokenmill.core.errors import InputError
from tokenmill.operators.filters import blocklists
from tokenmill.operators.filters.blocklists import SPELLINGS, Blocklist


def recipe_for(folder, urls, /, **keys):
    pages = [{"text": f"page {number}", "url": url} for number, url in enumerate(urls)]
    return records(folder, pages, [{"kind": "block", **keys}])


def blocked(folder, urls, /, **keys):
    build(folder, recipe_for(folder, [*urls, "https://kept.test/"], **keys))
    return {urls[line - 1]: reason for line, reason in reasons(folder).items()}


@pytest.mark.parametrize(
    ("kind", "entry", "hits", "misses"),
    [
        (
            "domain",
            "Spam.test",
            ["http://spam.test", "HTTPS://a.b.SPAM.test.:8080/x", "spam.test/x", "//me:key@spam.test?q", " spam.test"],
            ["http://nospam.test", "http://spam.test.org", "http://a.test/spam.test", "http://spam.test@a.test/", ""],
        ),
        ("domain", "*.xxx", ["http://a.xxx/"], ["http://xxx.test/"]),
        ("domain", "bücher.test", ["http://xn--bcher-kva.test/", "http://BÜCHER.test"], ["http://bucher.test"]),
        ("domain", "192.0.2.7", ["http://192.0.2.7:81/"], ["http://192.0.2.77/", "http://[::1", "http://" + "é" * 99]),
        (
            "url",
            "https://www.a.test/Café/",
            ["http://a.test/caf%C3%A9", "a.test:443/café/#top"],
            ["http://a.test/café/menu", "http://a.test/café?page=2", "http://b.a.test/café", "http://a.test:81/café"],
        ),
        ("word", "Sex", ["http://sex.test", "http://a.test/free_SEX-1", "a.test/?q=a%20sex"], ["http://essex.test"]),
        ("word", "free-money", ["http://a.test/free_money/"], ["http://free.test/money", "http://freemoney.test"]),
    ],
)
def test_what_an_entry_blocks(kind, entry, hits, misses):
    found = Blocklist(kind=kind, entries=(entry,), files=()).blocks([*hits, *misses]).tolist()
    assert found == [True] * len(hits) + [False] * len(misses)


@given(st.sampled_from(list(SPELLINGS)), st.data())
def test_the_shortcut_takes_only_entries_that_need_no_change(kind, data):
    entry = data.draw(
        st.from_regex(SPELLINGS[kind].plain.pattern.replace("++", "+").replace("*+", "*"), fullmatch=True)
    )
    assert SPELLINGS[kind].of_entry(entry) == entry


def test_each_list_has_its_reason_and_a_record_without_a_url_stays(tmp_path):
    urls = ["http://a.test/casino", "http://b.test/page", "http://c.test/casino", "http://b.test/other", None, 7]
    found = blocked(tmp_path, urls, domains=["a.test"], urls=["b.test/page"], words=["casino"])
    assert found == {urls[0]: "block.domain", urls[1]: "block.url", urls[2]: "block.word"}


def test_records_that_fail_when_are_not_blocked(tmp_path):
    when = {"column": "url", "matches": "/b"}
    assert list(blocked(tmp_path, ["a.test/a", "a.test/b"], domains=["a.test"], when=when)) == ["a.test/b"]


def test_a_cell_that_is_a_list_is_blocked_by_any_item(tmp_path):
    build(tmp_path, recipe_for(tmp_path, [["b.test", "a.test"], ["b.test"], []], domains=["a.test"]))
    assert reasons(tmp_path) == {1: "block.domain"}


@pytest.mark.parametrize("domains", ["lists", "lists/*", ["lists/domains", "lists/more.txt.gz", "unused.test"]])
def test_files_are_read_as_they_are_published(tmp_path, domains):
    (tmp_path / "lists").mkdir()
    lines = b"\xef\xbb\xbfa.test\r\n# no.test\r\n\r\n0.0.0.0 B.test # why\r\nsome junk\r\n\xff.test\r\n .c.test"
    (tmp_path / "lists/domains").write_bytes(lines)
    (tmp_path / "lists/more.txt.gz").write_bytes(gzip.compress(b"d.test\n"))
    urls = [f"http://{name}.test/" for name in ("a", "b", "c", "d", "no")]
    assert list(blocked(tmp_path, urls, domains=domains)) == urls[:4]


@pytest.mark.slow
def test_a_list_is_read_once_and_keyed_by_its_content(tmp_path, monkeypatch):
    reads, read = [], Blocklist._read
    monkeypatch.setattr(blocklists, "_held", {})
    monkeypatch.setattr(Blocklist, "_read", lambda self: reads.append(self) or read(self))
    (tmp_path / "a.txt").write_text("".join(f"site{number}.test\n" for number in range(0, 400_000, 2)))
    urls = [f"http://www.site{number * 1999}.test/" for number in range(200)]
    recipe = recipe_for(tmp_path, urls, domains="a.txt") | {"part_size": 2000}
    assert ran(build(tmp_path, recipe))["process"] > 3
    assert (len(reads), list(reasons(tmp_path))) == (1, list(range(1, 200, 2)))

    (tmp_path / "a.txt").rename(tmp_path / "b.txt")
    recipe["process"][0]["domains"] = "b.txt"
    assert "process" not in ran(build(tmp_path, recipe))

    (tmp_path / "b.txt").write_text("site1999.test\n")
    plan(tmp_path, recipe)
    build(tmp_path, recipe)
    assert (len(reads), list(reasons(tmp_path))) == (2, [2])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "it blocks nothing"),
        ({"domains": "absent.txt"}, "absent.txt"),
        ({"words": ["casino", "absent.txt"]}, "absent.txt"),
        ({"urls": ["lists/absent"]}, "lists/absent"),
        ({"domains": ["https://a.test/"]}, "'https://a.test/' is no domain"),
        ({"domains": ["a.test/page"]}, "put a page under urls"),
        ({"words": ["--"]}, "'--' is no word"),
        ({"domains": "pages.txt"}, "pages.txt is no list of domains: it has 'http://a.test/1'"),
        ({"urls": "raw/a.jsonl"}, "is no list of urls"),
        ({"domains": "packed.txt"}, "packed.txt"),
        ({"domains": "empty.txt"}, "empty.txt lists none"),
    ],
)
def test_a_bad_list_is_refused_at_its_line_before_any_work(tmp_path, keys, message):
    (tmp_path / "pages.txt").write_text("http://a.test/1\nhttp://a.test/2\n")
    (tmp_path / "empty.txt").write_text("# a failed download\n")
    (tmp_path / "packed.txt").write_bytes(gzip.compress(b"a.test\n"))
    with pytest.raises(InputError, match=message) as refusal:
        plan(tmp_path, recipe_for(tmp_path, ["http://a.test/"], **keys))
    assert re.search(r"recipe.yaml:\d+: process.0", str(refusal.value))


def test_a_column_that_no_record_has_is_refused(tmp_path):
    with pytest.raises(InputError, match="address"):
        build(tmp_path, recipe_for(tmp_path, ["http://a.test/"], column="address", domains=["b.test"]))
