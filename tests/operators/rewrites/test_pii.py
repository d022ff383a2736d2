"""The operator `pii`, and the masking of reports."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.building import build, write_jsonl
from tests.support.curating import records, web_records
from tests.support.projects import texts_in
from tests.support.reporting import report
from tokenmill.core.ragged import Texts
from tokenmill.operators.rewrites.addresses import mask_addresses
from tokenmill.operators.rewrites.pii import Pii

EVERY_KIND = Pii(kinds=("email", "ip", "phone"))
MAIL, IP, PHONE = "email@example.com", "192.0.2.1", "202-555-0100"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to jo.o'neil+x@mail.mill.co.uk.", f"Write to {MAIL}."),
        ("<a@b.org>,'c@d.org' mailto:e@f.io?x", f"<{MAIL}>,'{MAIL}' mailto:{MAIL}?x"),
        ("josé@müller.de и иван@почта.рф", f"{MAIL} и {MAIL}"),
        ("请联系li@mill.cn谢谢", f"请联系{MAIL}谢谢"),
        ("nguyễn@x.vn, राम@डाक.भारत, 王伟@mail.cn, 홍길동@mail.kr로", f"{MAIL}, {MAIL}, {MAIL}, {MAIL}로"),
        ("请联系王伟@例子.中国，邮箱123456@qq.com", f"请联系{MAIL}，邮箱{MAIL}"),
        ("王大为@mail.cn 连络先はtaro@mill.jp", f"{MAIL} 连络先は{MAIL}"),
        ("Git Smith <git@smith.me>, jo@mill.orgWrite today", f"Git Smith <{MAIL}>, {MAIL}Write today"),
        ("send(b'jo@mill.photography'); email=jo@mill.studio", f"send(b'{MAIL}'); email={MAIL}"),
        ("https://mill.org/?to=jo@mill.org&s=hi%20al@mill.org", f"https://mill.org/?to={MAIL}&s=hi%20{MAIL}"),
        ("v2 failed for 93.184.216.34; the server 5.9.10.3 is up", f"v2 failed for {IP}; the server {IP} is up"),
        ('5.9.10.3 - - [1/May/2024] "GET http://4.3.2.1/"', f'{IP} - - [1/May/2024] "GET http://{IP}/"'),
        ("|Jo|jo@mill.org|", f"|Jo|{MAIL}|"),
        ("root@8.8.8.8:22 and 8.8.4.4.", f"root@{IP}:22 and {IP}."),
        ("1.1.1.1,9.9.9.9-008.008.008.008", f"{IP},{IP}-{IP}"),
        ("[2606:4700:4700::1111]:53", "[2001:db8::1]:53"),
        ("(415) 867-5309, 1-415-867-5309 or 415.867.5309.", f"{PHONE}, {PHONE} or {PHONE}."),
        ("+44 20 7946 0958; +14158675309; +49 (0)30 901820", f"{PHONE}; {PHONE}; {PHONE}"),
    ],
)
def test_what_is_masked(text, masked):
    assert EVERY_KIND.rewrite(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "@jo met me @ 5, with lodash@4.17.21 on jo@localhost",
        "10.0.0.1 127.0.0.1 192.168.1.1 300.1.1.1 1.2.3.4.5 v1.2.3.4 version 1.2.3.4",
        "git remote add up git@codeberg.org:mill/flour.git; pip install git+ssh://git@host.io/flour",
        "wheel@3x.webp, sr@latin.po, getty@tty1.service, left-pad@1.3.0-beta.rc, '%s@mill.org', $user@mill.org",
        "h = inputs@self.w1 + x@layer.weight\nreturn q@k.to(device), A@B.T, scores@values.transpose(1, 2)",
        'Firefox/115.0.0.0, flour==24.3.0.1, flour-31.2.40.7.tar.gz, AssemblyVersion("65.1.200.300"), § 44.3.2.1',
        "As clause 7.4.2.1 says, the kernel is 5.15.133.1, and fixed since 2.6.32.4.\n1.1.1.1 Scope",
        "on 2019-11-05 at 2019:11:05, ISBN 978-0-306-40615-7, 4158675309, +12, 1 000 000 000, 3.14159265",
    ],
)
def test_what_is_left_alone(text):
    assert EVERY_KIND.rewrite(text) == text


@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize("before", ["Bob\n", "a\t", "<", '"', "dir\\", "\f", "é: "])
@pytest.mark.parametrize(
    ("address", "stand_in"),
    [
        ("tom@mill.org", MAIL),
        ("élodie@müller.de", MAIL),
        ("王伟@mail.cn", MAIL),
        ("93.184.216.34", IP),
        ("415-867-5309", PHONE),
    ],
)
def test_json_is_masked_as_its_strings_are(ensure_ascii, before, address, stand_in):
    written = json.dumps({"to": f"{before}{address}\nnext"}, ensure_ascii=ensure_ascii).replace("<", "\\u003c")
    assert json.loads(EVERY_KIND.rewrite(written)) == {"to": f"{before}{stand_in}\nnext"}


def test_so_is_json_in_a_string_of_json():
    written = json.dumps({"arguments": json.dumps({"to": "Tom\ntom@mill.org"})})
    assert json.loads(json.loads(EVERY_KIND.rewrite(written))["arguments"]) == {"to": f"Tom\n{MAIL}"}


_PIECES = st.sampled_from([*"a1@.-: +é水", "jo@mill.org", "8.8.8.8", "415-867-5309", "2606:4700::1"])


@given(st.lists(st.lists(_PIECES, max_size=8).map("".join), max_size=6))
def test_a_column_is_masked_as_its_texts_are_one_by_one(texts):
    masked, changed = mask_addresses(Texts.of(texts), EVERY_KIND.kinds)
    assert masked.strings() == list(map(EVERY_KIND.rewrite, texts))
    assert changed.tolist() == [old != new for old, new in zip(texts, masked.strings(), strict=True)]


def test_by_default_telephone_numbers_stay(tmp_path):
    build(tmp_path, records(tmp_path, ["jo@mill.org 8.8.8.8 415-867-5309"], ["pii"]))
    assert texts_in(tmp_path / "out") == [f"{MAIL} {IP} 415-867-5309"]


def test_no_sample_in_a_report_shows_an_address_wherever_it_is_cut(tmp_path):
    texts = [f"{'水' * start}secret@hidden.org{'水' * 700}" for start in (0, 392, 396, 590)] + [
        "8.8.8.8",
        "x 8.8.8.8 y",
    ]
    write_jsonl(tmp_path / "other.jsonl", [texts[3]])
    process = [
        {"kind": "length", "min": 8, "max": 1200, "sources": "web"},
        {"kind": "replace", "pattern": "水$", "with": "8.8.8.8"},
        {"kind": "c4", "min_num_sentences": None, "min_words_per_line": None, "filter_no_terminal_punct": False},
        {"kind": "pii", "sources": "web"},
    ]
    process[2]["max_word_length"] = None
    sources = [{"path": "raw", "name": "web"}, {"path": "other.jsonl"}]
    made = report(tmp_path, records(tmp_path, texts, process, sources=sources))
    for shown in (made.page.partition("<summary>Recipe")[0], made.markdown):
        assert MAIL in shown
        assert not any(secret in shown for secret in ("secret@", "hidden.org", "8.8.8"))


def test_real_pages_are_masked_as_datatrove_masks_them(public):
    from datatrove.pipeline.formatters import PIIFormatter

    texts = [record["text"] for name in ("c4-en", "articles-trafilatura") for record in web_records(public, name)]
    masked, changed = mask_addresses(Texts.of(texts), ["email", "ip"])
    assert changed.sum() > 20
    assert masked.strings() == list(map(PIIFormatter(email_replacement=MAIL, ip_replacement=IP).format, texts))
