"""The report as markdown. Prefect's UI escapes nothing in it, so whatever is not our own wording is in a code span."""

import re
import unicodedata
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping

from tokenmill.core.blocks import Block, Cell, Fold, Quoted, Samples, Section, Table
from tokenmill.core.display import literal
from tokenmill.releases.announcement import Announcement
from tokenmill.report.summary import Summary

_PLAIN = re.compile(r"[\w ,.;:%()/=+−-]*")


def code(text: str) -> str:
    """One line of text that no renderer reads as markup."""
    return _span(literal(text))


def _span(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def _words(text: str) -> str:
    """Our own sentences can hold a user's names."""
    return text if _PLAIN.fullmatch(text) and "://" not in text and "www." not in text else code(text)


def _cell(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    # A bar ends a cell even inside a code span, and a backslash before it would undo its escape.
    return (code(cell) if isinstance(cell, Quoted) else _words(cell)).replace("\\|", "\\ |").replace("|", "\\|")


def _line(text: str) -> str:
    """A line of a sample. Markdown cannot give a text its own direction, so where that matters Unicode's marks do."""
    if any(unicodedata.bidirectional(character) in ("R", "AL") for character in text):
        return _span(f"\N{FIRST STRONG ISOLATE}{literal(text)}\N{POP DIRECTIONAL ISOLATE}")
    # A browser would show a run of spaces as one.
    shown = re.sub(r"^ +| {2,}", lambda spaces: "\N{NO-BREAK SPACE}" * len(spaces[0]), literal(text.expandtabs(4)))
    return _span(shown) if text else "&nbsp;"


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Fold):
        yield f"### {_words(block.title)}"
        yield from (text for inner in block.blocks for text in _block(inner))
        return
    if block.caption:
        yield _words(block.caption)
    if isinstance(block, Table):
        rule = ["--:" if column and block.is_numeric(column) else ":--" for column in range(len(block.header))]
        rows = [map(_cell, block.header), rule, *(map(_cell, row) for row in block.rows)]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    elif isinstance(block, Samples):
        for heading, text in block.texts:
            yield f"{code(heading)}\n\n> " + "\\\n> ".join(map(_line, text.split("\n")))
    else:
        yield f"![histogram](data:image/svg+xml;base64,{b64encode(block.svg().encode()).decode()})"


def render_section(section: Section) -> str:
    gist = [f"{_words(section.gist)}."] if section.gist and not section.leading else []
    blocks = (text for block in section.blocks for text in _block(block))
    return "\n\n".join([f"## {_words(section.title)}", *gist, *blocks])


def render_contents(links: Iterable[tuple[Section, str]]) -> str:
    """A list of sections, each with the address that shows it."""
    lines = (f"- [{_words(one.title)}]({link})" + (f": {_words(one.gist)}" if one.gist else "") for one, link in links)
    return "## Details\n\n" + "\n".join(lines)


def render_heading(name: str, summary: Summary, figures: Mapping[str, Cell], announcement: Announcement | None) -> str:
    where = f"is {'not ' * summary.is_refused}in {code(summary.output)}"
    paragraphs = [f"# {code(name)}", f"Release `{summary.release}` ({summary.status}) {where}."]
    paragraphs += _block(Table(list(figures), [list(figures.values())]))
    paragraphs += [f"**Note:** {_words(note)}" for note in summary.notes]
    if announcement and announcement.changes:
        paragraphs.append(f"## Since the release before, {code(str(announcement.replaces))}")
        paragraphs.append("\n".join(f"- {code(change)}" for change in announcement.changes))
    if summary.dropped_file:
        paragraphs.append(f"Dropped records are listed in {code(summary.dropped_file)}.")
    return "\n\n".join(paragraphs)
