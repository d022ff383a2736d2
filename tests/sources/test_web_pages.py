"""The formats `warc` and `html`."""

import gzip
import random
import re
import zipfile
import zlib
from collections import Counter

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build
from tests.support.curating import page, response, warc_record, web_records
from tests.support.projects import project, ran, refusal, texts_in
from tokenmill import InputError, sources
from tokenmill.sources import readers
from tokenmill.sources.settings import Clean, Source

TEXT = "Der Müller mahlt das Korn für 3 €.\n\nHis daughter sells it."
HTML = page(TEXT)
INFO = warc_record("warcinfo", b"software: none")
WANTED = (sources.Wanted(column="text", joiner="\n"), *map(sources.Wanted.any_value, ("url", "date", "other")))


def read(folder, name, content, **clean):
    """Each record's line, its text, and its other columns as JSON; and each other one's line and message or reason."""
    (folder / name).write_bytes(content)
    source = Source(path=name)
    (file,) = sources.find_files(source, str(folder), exclude=(), workers=1).files
    (raw,) = sources.read_parts((sources.Piece(file=file),), sources.Reading.of(source, Clean(**clean), WANTED, 10**8))
    rows = list(zip((raw.line + 1).tolist(), *(column.strings() for column in raw.columns), strict=True))
    rows += [(discard.line + 1, discard.reason) for discard in raw.discards]
    return rows + [(reject.line + 1, reject.message) for reject in raw.rejects]


def test_a_warc_gives_its_html_responses_and_conversions_under_their_numbers(tmp_path):
    others = [warc_record("request", b"GET / HTTP/1.1\r\n\r\n"), response(b"%PDF-1.4", "Content-Type: application/pdf")]
    content = [INFO, *others, response(HTML.encode(), url="<https://a.test/>"), warc_record("conversion", b"plain")]
    rows = read(tmp_path, "a.WARC.gz", b"".join(map(gzip.compress, content)))
    date = '"2024-05-18T01:58:10Z"'
    assert rows[:2] == [
        (4, TEXT, '"https://a.test/"', date, "null"),
        (5, "plain", '"https://mill.test/"', date, "null"),
    ]
    assert rows[2:] == [(3, "not_html")]


def chunked(body):
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (body[:99], body[99:], b""))


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (HTML.encode("cp1252"), "Content-Type: TEXT/HTML; charset=ISO-8859-1"),
        (HTML.encode(), "Content-Type: text/html; charset=ISO-8859-1"),
        (HTML.encode(), "content-type: application/xhtml+xml; charset=nonsense"),
        (HTML.encode("utf-16"), "Content-Type: text/html"),
        (HTML.replace("<head>", "<head><meta charset=windows-1252>").encode("cp1252"), "Content-Type: text/html"),
        (
            chunked(gzip.compress(HTML.encode())),
            "Content-Type: text/html\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked",
        ),
        (HTML.encode(), "Content-Type: text/html\r\nContent-Encoding: gzip"),
        (HTML.encode(), "Content-Type: text/html\r\nTransfer-Encoding: chunked"),
        (HTML.encode(), "Content-Type: text/html\r\nContent-Encoding: utf-8"),
        (gzip.compress(HTML.encode()), "Content-Type: text/html\r\nContent-Encoding: x-gzip"),
        (gzip.compress(HTML.encode()) + b"\n<!-- cached -->", "Content-Type: text/html\r\nContent-Encoding: GZIP"),
        (gzip.compress(gzip.compress(HTML.encode())), "Content-Type: text/html\r\nContent-Encoding: gzip, gzip"),
        (zlib.compress(HTML.encode()), "Content-Type: text/html\r\nContent-Encoding: deflate"),
        (zlib.compress(HTML.encode(), wbits=-15), "Content-Type: text/html\r\nContent-Encoding: deflate"),
        (zstandard.compress(HTML.encode()), "Content-Type: text/html\r\nContent-Encoding: zstd"),
        (brotli.compress(HTML.encode()), "Content-Type: text/html\r\nContent-Encoding: br"),
        (HTML.encode(), "Content-Type: text/html\r\nContent-Encoding: br"),
        (HTML.encode(), "Server: none"),
        (HTML.encode(), "Content-Type: application/octet-stream"),
        (HTML.encode(), "Content-Type: text/html\r\nContent-Length: 99999"),
        (HTML.encode("utf-16-le"), "Content-Type: text/html; charset=utf-16"),
    ],
    ids=range(21),
)
def test_a_response_gives_the_same_text_however_it_was_sent(tmp_path, body, headers):
    assert [row[1] for row in read(tmp_path, "a.warc", response(body, headers))] == [TEXT]


ZIPPED = "Content-Type: text/html\r\nContent-Encoding: gzip"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)
IDENTIFIED = "WARC-Identified-Payload-Type"
UNUSABLE = [
    *((response(HTML.encode(), status=status), "http_status") for status in ("404 No", "503", "301 Moved", "206 Part")),
    (response(HTML.encode(), fields={"WARC-Truncated": "length"}), "cut_short"),
    (response(HTML.encode(), fields={"WARC-Segment-Number": "1"}), "cut_short"),
    (warc_record("conversion", b"plai", fields={"WARC-Truncated": "time"}), "cut_short"),
    (response(chunked(HTML.encode())[:150], "Content-Type: text/html\r\nTransfer-Encoding: chunked"), "cut_short"),
    (response(HTML.encode()[:150], f"Content-Type: text/html\r\nContent-Length: {len(HTML)}"), "cut_short"),
    (response(HTML.encode(), fields={IDENTIFIED: "application/pdf"}), "not_html"),
    (response(b"%PDF-1.7\n%some <p>words"), "not_html"),
    (response(b"\xff\xd8\xff\xe0 JFIF"), "not_html"),
    (response(gzip.compress(HTML.encode())), "not_html"),
    (response(random.Random(0).randbytes(500)), "not_html"),
    (response(PNG, "Content-Type: image/png\r\nContent-Encoding: base64"), "not_html"),
    (response(b"body { color: red }", "Server: none"), "not_html"),
    (response(b"x" * 20_000, "Content-Type: video/mp4"), "not_html"),
    (warc_record("resource", PNG, fields={"Content-Type": "image/png"}), "not_html"),
    (response(b"\x1f\x8b broken", ZIPPED), "undecodable"),
    (response(gzip.compress(HTML.encode())[:-30], ZIPPED), "undecodable"),
    (response(brotli.compress(HTML.encode())[:-30], "Content-Type: text/html\r\nContent-Encoding: br"), "undecodable"),
    (warc_record("response", b"no status"), "undecodable"),
    (response(page("\ufffd\ufffd\ufffd \ufffd\ufffd 12.").encode()), "garbled"),
    (warc_record("conversion", b"\xff\xfe\xfd"), "garbled"),
    (response(b"<div>a " * 1100), "too_deep"),
    (response(b"x" * 20_000), "too_large"),
    (response(gzip.compress(b"x" * 10**7), ZIPPED), "too_large"),
]


@pytest.mark.parametrize(("record", "reason"), UNUSABLE, ids=range(len(UNUSABLE)))
def test_what_is_no_whole_page_is_dropped_with_its_reason_and_stops_nothing(tmp_path, record, reason):
    kept, dropped = read(tmp_path, "a.warc", record + response(HTML.encode()), max_record_size=15_000)
    assert (kept[:2], dropped) == ((2, TEXT), (1, reason))


def test_a_page_is_read_whatever_record_holds_it_and_the_crawlers_own_are_no_records(tmp_path):
    content = [
        warc_record("resource", HTML.encode("cp1252"), fields={"Content-Type": "text/html; charset=latin1"}),
        response(HTML.encode(), "Content-Type: text/plain", fields={IDENTIFIED: "text/html"}),
        warc_record("response", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\n\n" + HTML.encode()),
        warc_record("resource", b"wget's log", url="metadata://gnu.org/software/wget/warc/wget.log"),
        warc_record("response", b"mill.test. 60 IN A 127.0.0.1", url="dns:mill.test"),
    ]
    assert [row[:2] for row in read(tmp_path, "a.warc", b"".join(content))] == [(1, TEXT), (2, TEXT), (3, TEXT)]


RUSSIAN = "Мельник мелет зерно, а его дочь продаёт муку на рынке каждую субботу, и вся деревня приходит к ней."


@pytest.mark.parametrize(
    ("text", "codec", "header", "meta"),
    [
        ("①番の水車は㈱髙橋のものです。", "cp932", "Shift_JIS", ""),
        ("①番の水車です。", "euc_jis_2004", "", "EUC-JP"),
        ("水車です。", "iso2022_jp", "", "ISO-2022-JP"),
        ("똠방각하의 방앗간", "cp949", "", "EUC-KR"),
        ("朱镕基的磨坊 €5 𠮷", "gb18030", "gb2312", ""),
        ("“Şu değirmen”", "cp1254", "ISO-8859-9", ""),
        ("The mill turns.", "ascii", "", "utf-16"),
        ("The mill turns.", "ascii", "utf-16", ""),
        ("Café “Müller”", "cp1252", "us-ascii", "utf-16"),
        ("Café Müller mahlt schön.", "cp1252", "utf-8", "utf-8"),
        (RUSSIAN, "cp1251", "utf-8", "windows-1251"),
        (RUSSIAN, "cp1251", "utf-8", "utf-8"),
        (RUSSIAN, "cp1251", "ISO-8859-1", "windows-1251"),
        (RUSSIAN, "koi8-r", "koi8-r", "windows-1251"),
    ],
    ids=range(14),
)
def test_a_label_means_what_it_does_to_a_browser_unless_the_bytes_contradict_it(tmp_path, text, codec, header, meta):
    html = page(text).replace("<head>", f'<head><meta charset="{meta}">').encode(codec)
    assert read(tmp_path, "a.warc", response(html, f"Content-Type: text/html; charset={header}"))[0][1] == text


def test_one_wrong_byte_costs_one_character(tmp_path):
    html = page(f"{RUSSIAN} @").encode().replace(b"@", b"\xd0")
    assert (
        read(tmp_path, "a.warc", response(html, "Content-Type: text/html; charset=latin1"))[0][1] == f"{RUSSIAN} \ufffd"
    )


_WHOLE = [
    INFO,
    response(HTML.encode()),
    warc_record("metadata", b"a: b\r\n\r\n"),
    warc_record("conversion", b"a\r\n\r\nb"),
]


@given(st.integers(0, len(_WHOLE) - 1), st.data())
def test_a_warc_that_is_cut_anywhere_in_a_record_is_a_fault_of_the_file(tmp_path, whole, data):
    cut = data.draw(st.integers(1, len(_WHOLE[whole]) - 1) | st.integers(-8, -1))
    with pytest.raises(InputError, match=rf"a.warc:{whole + 1}: .*Copy or download the file again"):
        read(tmp_path, "a.warc", b"".join(_WHOLE[:whole]) + _WHOLE[whole][:cut], bad_records="skip")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.warc.gz", gzip.compress(b"".join(_WHOLE))[:-20], "cut short"),
        ("a.warc", gzip.compress(INFO), "this is gzip data, not warc"),
        ("a.warc", HTML.encode(), "this is an HTML or XML page"),
        ("a.warc", b'{"text": "a"}\n', "not a valid WARC record"),
        ("a.html", b"%PDF-1.4\n%", "this is a PDF document"),
    ],
    ids=range(5),
)
def test_other_content_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_html_file_is_one_record_with_the_address_and_date_that_it_states(tmp_path, encoding):
    stated = (
        '<link rel="canonical" href="https://a.test/"><meta property="article:published_time" content="2020-01-02">'
    )
    html = HTML.replace("<head>", f'<head><meta charset="windows-1252">{stated}').replace("\n", "\r\n")
    assert read(tmp_path, "a.html", html.encode(encoding)) == [(1, TEXT, '"https://a.test/"', '"2020-01-02"', "null")]
    assert read(tmp_path, "b.htm", b"<p>Only this.") == [(1, "Only this.", "null", "null", "null")]


def test_a_field_can_be_any_of_the_columns_and_no_other(tmp_path):
    (tmp_path / "a.warc").write_bytes(INFO + response(HTML.encode()))
    recipe = project(tmp_path, files=0, sources=["a.warc"], layout={"kind": "records"})
    build(tmp_path, recipe | {"fields": {"url": {}, "text": {}}})
    assert texts_in(tmp_path / "out", field="url") == ["https://mill.test/"]
    assert "the columns here are 'text', 'url', 'date'" in refusal(tmp_path, recipe | {"fields": {"body": {}}})


def test_another_version_of_the_extractor_reads_pages_again_and_nothing_else(tmp_path, monkeypatch):
    recipe = project(tmp_path, files=1)
    (tmp_path / "raw/a.html").write_text(HTML)
    with zipfile.ZipFile(tmp_path / "raw/b.zip", "w") as archive:
        archive.writestr("a.html", HTML)
    build(tmp_path, recipe)
    monkeypatch.setattr(readers, "_installed", lambda _: "0")
    assert ran(build(tmp_path, recipe)) == {"load": 2}


def test_real_crawls(tmp_path, public):
    recipe = project(tmp_path, files=0, sources=[public / "data/warc"], layout={"kind": "records"})
    records = build(tmp_path, recipe)["records"]
    texts = texts_in(tmp_path / "out")
    assert sum("Escopete ye un municipio" in text for text in texts) == 2  # the page, and its WET
    assert any("компани" in text for text in texts)  # in Windows-1251
    assert not any("<script" in text or text.count("\ufffd") > 1 for text in texts)
    assert records["dropped"].keys() <= {"http_status", "not_html", "cut_short"}
    assert len(read(tmp_path, "a.warc.gz", (public / "data/warc/warcfile.warc.gz").read_bytes())) == 16


def test_the_main_text_of_real_pages_is_their_article(tmp_path, public):
    scores = []
    for record in web_records(public, "articles-html"):
        ((_, text, *_),) = read(tmp_path, f"{record['id']}.html", record["html"].encode())
        ours, labelled = (Counter(re.findall(r"\w+", some)) for some in (text, record["article"]))
        scores.append(2 * (ours & labelled).total() / (ours.total() + labelled.total()))
    assert sum(scores) / len(scores) > 0.85
