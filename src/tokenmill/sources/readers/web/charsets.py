"""The characters that a page's bytes stand for.

A label such as `Shift_JIS` means what it means to a browser. But no reader is there to correct a wrong one, so a label
that the bytes contradict is passed over.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_IN_PAGE = re.compile(rb"""<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w.:-]+)""", re.IGNORECASE)
_HEAD = 1 << 16
_MOST_WRONG = 0.05
"""The share of the characters beyond ASCII that can be wrong in a page's true charset, as where a teaser was cut."""
# Browsers decode these with more characters than Python's codecs of the same name have.
_WIDER = {"gbk": "gb18030", "euc-jp": "euc_jis_2004", "iso-2022-jp": "iso2022_jp_ext"}


def decode(html: bytes, declared: str | None, given: str | None) -> str:
    """`declared` is the label that the page's server sent, and `given` the source's own encoding, which replaces it."""
    for mark, encoding in _MARKS.items():
        if html.startswith(mark):
            return html.decode(encoding, "replace")
    if not html.isascii():
        with suppress(UnicodeDecodeError):  # valid UTF-8 is hardly ever anything else
            return codecs.getincrementaldecoder("utf-8")().decode(html)
    elif b"\0" not in html and b"\x1b" not in html and given is None:
        return html.decode()
    if _is_damaged_utf8(html):
        return html.decode(errors="replace")
    texts = []
    for encoding in filter(None, _candidates(html, declared, given)):
        texts.append(text := html.decode(encoding, "replace").encode(errors="replace").decode())
        if "\ufffd" not in text or text.count("\ufffd") <= _MOST_WRONG * _beyond_ascii(text):
            return text
    return min(texts, key=lambda text: text.count("\ufffd"))


def _candidates(html: bytes, declared: str | None, given: str | None) -> Iterator[str | None]:
    """Python's names for the encodings to try, the most trusted first."""
    from resiliparse.parse.encoding import detect_encoding

    yield given
    stated = _IN_PAGE.search(html, 0, _HEAD)
    labelled = [_codec_of(label, html) for label in (declared, stated and stated[1].decode())]
    if labelled[0] == "cp1252" and labelled[1] != "utf-8":  # what servers say when they were told nothing
        labelled.reverse()
    yield from labelled
    yield _codec_of(detect_encoding(html), html)
    yield "utf-8"


def _codec_of(label: str | None, html: bytes) -> str | None:
    import webencodings

    encoding = webencodings.lookup(label.strip("\"' ")) if label else None
    if encoding is None:
        with suppress(LookupError, ValueError):
            return label if label and "<a>".encode(label).endswith(b"<a>") else None
        return None
    if encoding.name in ("replacement", "x-user-defined") or (encoding.name.startswith("utf-16") and b"\0" not in html):
        return None
    return str(_WIDER.get(encoding.name, encoding.codec_info.name))


def _is_damaged_utf8(html: bytes) -> bool:
    """Whether three in four of the characters beyond ASCII are valid in UTF-8, which is more than chance gives."""
    text = html.decode(errors="replace")
    return 0 < 4 * text.count("\ufffd") <= _beyond_ascii(text)


def _beyond_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))
