"""`extractor: trafilatura`."""

import os
import time

import pytest

from tests.sources.reading import read, read_source
from tests.support.building import build, plan
from tests.support.curating import page, prose, reasons, response, warc_record, web_records
from tests.support.projects import project, ran, texts_in
from tokenmill import InputError
from tokenmill.core import errors, processes
from tokenmill.sources import Wanted, inputs
from tokenmill.sources.readers.batch import UnusableRecord
from tokenmill.sources.readers.web import by_trafilatura, pages

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:SOCKS support")]


def as_fineweb_calls_it(html):
    import trafilatura

    return trafilatura.extract(html, favor_precision=True, include_comments=False) or ""


def crawl(folder, *records, **keys):
    (folder / "a.warc").write_bytes(b"".join(records))
    sources = [{"path": "a.warc", "extractor": "trafilatura", **keys}]
    return project(folder, files=0, sources=sources, layout={"kind": "records"})


def test_pages_keep_their_order_and_a_repeated_one_its_text(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_MARKUP_AT_ONCE", 2000)
    texts = [prose(number % 5) for number in range(40)]
    records = [response(page(text).encode(), url=f"http://a.test/{at}") for at, text in enumerate(texts)]
    outcome = read(tmp_path, "a.warc", b"".join(records), extractor="trafilatura", columns=("text", "url"))
    assert outcome.records == [(text, f"http://a.test/{at}") for at, text in enumerate(texts)]
    assert outcome.lines == list(range(1, 41))


@pytest.mark.public_data
def test_real_pages_get_the_text_that_the_library_gives(tmp_path, public):
    htmls = [record["html"] for record in web_records(public, "articles-html")]
    content = b"".join(response(html.encode()) for html in htmls)
    assert read(tmp_path, "a.warc", content, extractor="trafilatura").records == list(map(as_fineweb_calls_it, htmls))


def test_an_html_file_is_decoded_and_gives_its_address(tmp_path):
    text = f"Der Müller zahlt 3 €. {prose(0)}"
    html = page(text).replace("<head>", '<head><meta charset=cp1252><link rel=canonical href="http://a.test/">')
    (tmp_path / "a.html").write_bytes(html.encode("cp1252"))
    for columns, expected in [(("text",), text), (("text", Wanted(column="url")), (text, "http://a.test/"))]:
        assert read_source(tmp_path, "a.html", extractor="trafilatura", columns=columns).records == [expected]


def test_what_is_no_whole_page_is_dropped_with_its_reason(tmp_path):
    htmls = [page(prose(0)), page(prose(1)).replace("</p>", "</p>" + "<div>" * 300, 1), page("\ufffd" * 300), page("")]
    others = [response(b"gone", status="404 Not Found"), warc_record("conversion", b"<p>plain</p>")]
    others.append(response(page(prose(2)).replace("</p>", f"</p><img src={'x' * 11_000_000}>", 1).encode()))
    build(tmp_path, crawl(tmp_path, *(response(html.encode()) for html in htmls), *others))
    assert texts_in(tmp_path / "out") == [prose(0), "<p>plain</p>"]
    assert reasons(tmp_path) == {2: "too_deep", 3: "garbled", 4: "empty", 5: "http_status", 7: "too_large"}


def test_a_page_on_which_the_library_fails_is_dropped(monkeypatch):
    as_fineweb_calls_it("")
    monkeypatch.setattr("trafilatura.extract", lambda *_, **__: 1 / 0)
    with pytest.raises(UnusableRecord) as error:
        by_trafilatura.main_text(page("a"), {})
    assert error.value.args == ("undecodable", "trafilatura failed on it, with ZeroDivisionError")


def test_the_extractor_and_its_version_are_in_the_key(tmp_path, monkeypatch):
    recipe = crawl(tmp_path, response(page("A mill turns 10<sup>6</sup> times.\n" + prose(0)).encode()))
    build(tmp_path, recipe, "sources.0.extractor=resiliparse")
    before = texts_in(tmp_path / "out")
    assert ran(build(tmp_path, recipe))["load"] == 1
    assert texts_in(tmp_path / "out") != before
    assert "load" not in ran(build(tmp_path, recipe))

    version = inputs.metadata.version
    monkeypatch.setattr(inputs.metadata, "version", lambda name: "99" if name == "trafilatura" else version(name))
    with pytest.raises(InputError, match=r"A worker has trafilatura \S+, and this run has 99"):
        build(tmp_path, recipe)


def test_a_missing_extra_or_another_format_is_refused_at_its_line(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"yaml:\d+: sources.0: extractor is for the formats warc and html"):
        plan(tmp_path, crawl(tmp_path, format="jsonl"))
    find_spec = errors.find_spec
    monkeypatch.setattr(errors, "find_spec", lambda name: None if name == "trafilatura" else find_spec(name))
    with pytest.raises(InputError, match=r"yaml:\d+: sources.0: .*pip install \"\.\[trafilatura\]\""):
        plan(tmp_path, crawl(tmp_path))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_run_has_as_many_processes_as_workers(tmp_path, monkeypatch, workers):
    sizes, callers = set(), processes._callers
    monkeypatch.setattr(processes, "_callers", lambda size: sizes.add(size) or callers(size))
    build(tmp_path, crawl(tmp_path, response(page(prose(0)).encode())), workers=workers)
    assert sizes == {workers}


def test_calls_run_side_by_side_and_few_items_are_taken_ahead(tmp_path):
    def meet(item):
        (tmp_path / str(os.getpid())).touch()
        while len(os.listdir(tmp_path)) < 3:
            time.sleep(0.01)
        return item

    items = iter(range(100))
    results = processes.in_processes(meet, items)
    with processes.allowing(3):
        assert next(results) == 0
    assert next(items) < 10
    assert len(list(results)) == 98
    assert len(os.listdir(tmp_path)) >= 3
