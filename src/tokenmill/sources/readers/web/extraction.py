"""The main text of a page. resiliparse chooses it, from a tree that is prepared here so that it comes out as it reads.

Left to itself, resiliparse deletes a text node of three bytes, which it takes for an icon, and a date or a name in the
middle of a sentence. It also runs together whatever only markup keeps apart: `10<sup>6</sup>` would be `106`.

To visit every node from Python would take three times as long as the extraction. So elements are found by one selector,
and text nodes by one search of the markup, which leaves a mark in them.
"""

import re
from html import unescape
from typing import Any

from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.batch import UnusableRecord
from tokenmill.sources.readers.web import formulas

MAX_DEPTH = 1000
"""resiliparse reads all that is below each `div`, so its time grows with the square of the depth."""

_TOO_DEEP = ">".join("*" * (MAX_DEPTH + 1))
_SLICE = 1 << 16
_MANY_TAGS = 20_000

_MARK = "\x01"
# What follows a tag: a text of one or two characters that may have three bytes, or else a digit.
_TO_MARK = re.compile(
    r""">\s*+[^<](?:
        ( (?<=[^\0-\x7f]) | (?<=&)(?!nbsp)\#?\w++;? | (?:(?<=&)\#?\w++;)?(?:[^\0-\x7f]|&\#?\w++;?) ) (?=\s*+(?:<|\Z))
        | (?<=>[0-9])
    )""",
    re.ASCII | re.VERBOSE,
)
_NOT_TEXT = re.compile("[\ue000-\uf8ff\u200b\ufeff]")
"""The glyphs of icon fonts, and spaces without width."""
# Editors leave such tags in the middle of a number. A class can set an element apart, and so can being the next span.
_FORMATTING = re.compile(
    r"(?:</a>|<!--[^>]*>|(?!</span><span>)</?(?:b|i|u|em|strong|font|mark|span|wbr)\b(?![^>]*class=)[^>]*>)+", re.I
)
_LONGEST_TAG = 1000
_BETWEEN_DIGITS = re.compile(f"{_MARK}(?<=[0-9]{_MARK}){_MARK}*(?=[0-9])")

_IN_SENTENCE = "time, a[rel=author], a[rel=tag], p > :is(label, button, [class], [itemprop], [aria-expanded])"
_PREPARED = f"sup, sub, del, s, summary, legend, {formulas.SELECTOR}, {_IN_SENTENCE}"
_SKIPPED = ("rt", "rp", "#respond")
"""How to pronounce a word, which would stand in the middle of it, and WordPress's form for a reply."""
_INLINE = ("a", "b", "i", "em", "strong", "span", "font", "small", "var")
_TELLING_ATTRIBUTES = frozenset({"rel", "itemprop", "aria-expanded"})
_TELLING_CLASS = re.compile(
    "account|brand|email|engage|facebook|feedback|follow|like|log|newsletter|next|permalink|prev|shar|sign|skip|social"
    "|subscribe|twitter|user",
    re.IGNORECASE,
)
_UNSEEN_CLASS = re.compile(r"hidden|invisible|display-none|collapsed|\bads?\b|advert|sponsor", re.IGNORECASE)
_SIMPLE_SCRIPT = re.compile(r"[-+−–]?\w+(?:[.,]\d+)*|[-+−–]|\d[-+−–]|\(.*\)")
_ENDING = re.compile(r"st|nd|rd|th|e|er|re|ère|ème|nde?|es|[oa]s?|me|lle|gr|TM|SM|MC|MD")


def parse(html: str) -> Any:
    """A page's tree, for `main_text`."""
    if len(html) > 4 * _SLICE and html.count("<") > _MANY_TAGS:
        # Deep nesting slows the parser too, so it is looked for in slices first. One may start inside a script.
        for start in range(0, len(html), _SLICE):
            try:
                _parsed(html[start : start + _SLICE])
            except UnusableRecord:
                _parsed(html[: start + _SLICE])
    return _parsed(_TO_MARK.sub(_marked, html))


def _parsed(html: str) -> Any:
    from resiliparse.parse.html import HTMLTree

    tree: Any = HTMLTree.parse(html)
    has_enough = len(tree.document.get_elements_by_tag_name("*")) > MAX_DEPTH
    if has_enough and tree.document.query_selector(_TOO_DEEP) is not None:
        raise UnusableRecord(Unusable.TOO_DEEP, f"its elements are nested more than {MAX_DEPTH:,} deep")
    return tree


def _marked(found: re.Match[str]) -> str:
    """A mark before a digit shows where two numbers could meet. One after a short text makes it long enough to stay."""
    text = found[0][1:]
    if "0" <= text[0] <= "9" and not _is_within_number(found.string, found.start() + 1):
        return f">{_MARK}{text}"
    short = (unescape(text) if "&" in text else text).strip(" \t\n\f\r")
    if short == "¶":  # in a link, it is a heading's anchor
        return found[0] if found.string.startswith("</a>", found.end()) else found[0] + _MARK
    return found[0] + _MARK if len(short.encode()) == 3 and not _NOT_TEXT.search(short) else found[0]


def _is_within_number(html: str, end: int) -> bool:
    """Whether the tags that end here follow a digit, and only change how the digits look."""
    start = end
    while (start := html.rfind("<", start - _LONGEST_TAG if start > _LONGEST_TAG else 0, start)) > 0:
        if (before := html[start - 1]) != ">":
            return before.isdigit() and _FORMATTING.fullmatch(html, start, end) is not None
    return False


def main_text(tree: Any) -> str:
    """This changes the tree."""
    from resiliparse.extract.html2text import extract_plain_text

    if tree.body is None:
        return ""
    # From the last to the first, so that each element's content is ready before it is.
    for element in reversed(tree.body.query_selector_all(_PREPARED).values()):
        _prepare(element, tree)
    text = extract_plain_text(tree, main_content=True, alt_texts=False, list_bullets=False, skip_elements=_SKIPPED)
    return _BETWEEN_DIGITS.sub(" ", text).replace(_MARK, "")


def _prepare(element: Any, tree: Any) -> None:
    tag = element.tag
    if tag in ("sup", "sub"):
        _spell_script(element, tree)
    elif tag in ("del", "s"):
        if element.next is not None and element.next.tag in ("ins", "span", "b", "strong"):  # what replaces it
            element.after(tree.create_text_node(" "))
    elif tag in ("summary", "legend"):
        element.after(tree.create_element("div"))
    elif tag in formulas.TAGS:
        if formula := formulas.find(element):
            formula.shown.replace_with(tree.create_text_node(formula.tex + _MARK))
    elif _may_be_passed_over(element) and _is_in_sentence(element):
        _keep(element)


def _spell_script(element: Any, tree: Any) -> None:
    """`10^6`, `2^(n+1)` and `x_i`. But `1st`, `H2O`, `Mill®` and the footnote `[1]` are read best as they are."""
    text, before, after = _text_of(element).rstrip(), _text_before(element), _text_of(element.next)[:1]
    before = before.rstrip()[-1:] if before.rstrip()[-1:].isdigit() else before[-1:].strip()  # `10 <sup>6</sup>` too
    if not before or not re.match(r"[-+−–(]|\w", text):
        return
    if element.tag == "sub":
        sign, is_plain = "_", text.isdigit() and not before.isdigit()
    else:
        is_ending = bool(_ENDING.fullmatch(text)) and (before.isdigit() or len(text) > 1 or before in "IVXNn")
        is_numerator = after in ("/", "⁄") and getattr(element.next.next, "tag", None) == "sub"
        sign, is_plain = "^", is_ending or is_numerator
    if is_plain:
        return
    opening, closing = ("", "") if _SIMPLE_SCRIPT.fullmatch(text) else "()"
    element.prepend(tree.create_text_node(sign + opening))
    element.append(tree.create_text_node(closing))


def _text_before(node: Any) -> str:
    """That of the nearest node on its left which has any, within its line."""
    while True:
        if node.prev is None:
            if (node := node.parent).tag not in _INLINE:
                return ""
        elif (node := node.prev).tag == "br":
            return ""
        elif node.tag != "#comment" and (text := _text_of(node)):
            return text


def _text_of(node: Any) -> str:
    return "" if node is None else str(node.text or "").replace(_MARK, "")


def _may_be_passed_over(element: Any) -> bool:
    """This only saves time: most of a paragraph's elements have nothing but a class for their looks."""
    if element.tag in ("time", "label", "button") or not _TELLING_ATTRIBUTES.isdisjoint(element.attrs):
        return True
    return _TELLING_CLASS.search(element.getattr("class") or "") is not None


def _is_in_sentence(element: Any) -> bool:
    """Whether there is bare text beside it. A button at either end of a text, such as `more`, is no part of it."""
    if element.tag == "button":
        return _is_words(element.prev) and _is_words(element.next)
    return _is_words(element.prev) or _is_words(element.next)


def _is_words(node: Any) -> bool:
    return node is not None and not (node.value or " ").isspace() and node.tag == "#text"


def _keep(element: Any) -> None:
    """Take away what makes resiliparse pass over an element, unless a reader does not see it either."""
    if _UNSEEN_CLASS.search(element.getattr("class") or ""):
        return
    if element.tag in ("time", "label", "button"):
        if not {"hidden", "aria-hidden"} & set(element.attrs) and "none" not in (element.getattr("style") or ""):
            element.replace_with(*element.child_nodes.values())
    else:
        for name in element.attrs:
            if name == "class" or name in _TELLING_ATTRIBUTES:
                element.delattr(name)
