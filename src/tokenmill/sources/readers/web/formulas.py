"""The formulas of a page, as TeX between dollar signs.

KaTeX, MathJax and Wikipedia hold a formula two or three times: as its source, as MathML, and as it is drawn.
"""

import re
from typing import Any, NamedTuple

SELECTOR = "math, script[type^='math/tex'], img.latex"
TAGS = ("math", "script", "img")

_WRAPPER_CLASS = re.compile(
    r"(katex(-display|-mathml)?|MathJax(_(Preview|Display|SVG|SVG_Display|CHTML|MathML))?)(\s|$)|mwe-math-|MJX|mjx-"
)
_DEEPEST = 50
"""Below this, MathML is read as its bare text."""
_TEX_OF = {
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "munderover": "{}_{}^{}",
    "munder": "\\underset{1}{0}",
    "mover": "\\overset{1}{0}",
    "mfrac": "\\frac{}{}",
    "mroot": "\\sqrt[{1}]{0}",
}
_JOINERS = {"mtable": " \\\\ ", "mtr": " & "}
_AROUND = {"msqrt": "\\sqrt{%s}", "mtable": "\\begin{matrix}%s\\end{matrix}", "mtext": "\\text{%s}"}
_INVISIBLE = re.compile("[\u2061-\u2064]")


class Formula(NamedTuple):
    """`shown` is the element that holds all its forms."""

    tex: str
    shown: Any


def find(element: Any) -> Formula | None:
    """The formula that one of TAGS stands for, if any. What MathJax drew from a script is taken out of the tree."""
    if element.tag == "math":
        tex, is_apart = _source_of(element) or _as_tex(element), element.getattr("display") == "block"
    elif element.tag == "script" and (element.getattr("type") or "").startswith("math/tex"):
        tex, is_apart = element.text, "display" in element.getattr("type")
        while (drawn := element.prev_element) is not None and is_wrapper(drawn) and not _has_text_after(drawn):
            drawn.remove()
    elif element.tag == "img" and "latex" in element.class_list:
        tex, is_apart = element.getattr("alt") or "", False
    else:
        return None
    while element.parent is not None and is_wrapper(element.parent) and not _has_words(element.parent):
        element = element.parent
    tex = re.sub(r"\A\{\\(?:display|text)style (.*)\}\Z", r"\1", tex.strip(), flags=re.DOTALL).strip()
    dollars = "$$" if is_apart else "$"
    return Formula(dollars + tex + dollars, element) if tex and element.parent is not None else None


def is_wrapper(element: Any) -> bool:
    """Whether an element is one that a library has put round a formula, or drawn it in."""
    return element.tag.startswith("mjx-") or bool(_WRAPPER_CLASS.match(element.getattr("class") or ""))


def _has_words(element: Any) -> bool:
    """Whether it has text of its own, as an author's `<div class="katex">` round a whole article has."""
    return element.tag == "body" or any(
        node.tag == "#text" and node.text.strip() for node in element.child_nodes.values()
    )


def _has_text_after(element: Any) -> bool:
    return element.next.tag == "#text" and bool(element.next.text.strip())


def _source_of(math: Any) -> str | None:
    annotation = math.query_selector("annotation[encoding*=tex i]:not([encoding^=text])")
    source: str | None = math.getattr("alttext") if annotation is None else annotation.text
    return source


def _as_tex(element: Any, depth: int = 0) -> str:
    """MathML that came without its source."""
    tag = element.tag
    if tag in ("annotation", "annotation-xml", "mphantom"):
        return ""
    children = element.children.values() if depth < _DEEPEST else []
    parts = [_as_tex(child, depth + 1) for child in children] or [_INVISIBLE.sub("", element.text).strip()]
    if (form := _TEX_OF.get(tag)) and len(parts) == form.count("{"):
        is_script = form.startswith("{}")
        bare = [is_script and (at == 0 or len(part.replace("\x01", "")) == 1) for at, part in enumerate(parts)]
        return form.format(*(part if is_bare else f"{{{part}}}" for part, is_bare in zip(parts, bare, strict=True)))
    if tag == "mfenced":
        return f"{element.getattr('open', '(')}{','.join(parts)}{element.getattr('close', ')')}"
    return _AROUND.get(tag, "%s") % _JOINERS.get(tag, "").join(parts)
