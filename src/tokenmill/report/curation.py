"""The report's sections and notes on what the operators did. A preview has them too."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tokenmill.core.blocks import Block, Cell, Fold, Quoted, Samples, Section, Table
from tokenmill.core.display import share, size
from tokenmill.engine.part import Part
from tokenmill.operators.base import Operation
from tokenmill.operators.funnel import BYTES_LEFT, LEFT, LOADED

Tallies = Mapping[str, Counter[str]]


def curation_sections(operations: Sequence[Operation], parts: Sequence[Part], tallies: Tallies) -> Iterator[Section]:
    if any(use.phase == "process" for use in operations):
        yield Section("funnel", "Funnel", [_funnel(operations, tallies)])
    for use in operations:
        ours = list(filter(use.covers, parts))
        if ours and (section := use.operator.section(use, ours, tallies[use.key])):
            yield section


def curation_notes(operations: Sequence[Operation], parts: Sequence[Part], tallies: Tallies) -> Iterator[str]:
    for use in operations:
        yield from use.operator.notes(use, list(filter(use.covers, parts)), tallies[use.key])


def _funnel(operations: Sequence[Operation], tallies: Tallies) -> Table:
    """An operator that the recipe does not list under `process` is shown only if it dropped something."""
    whole = before = tallies[LOADED]
    steps: list[tuple[Cell, Cell, Counter[str]]] = [("loading", "", whole)]
    for use in operations:
        tally = tallies[use.key]
        if (dropped := before[LEFT] - tally[LEFT]) or use.key.removeprefix("process.").isdecimal():
            steps.append((Quoted(use.name), dropped, tally))
        before = tally
    rows = [
        (
            name,
            dropped,
            t[LEFT],
            share(t[LEFT], whole[LEFT]),
            size(t[BYTES_LEFT]),
            share(t[BYTES_LEFT], whole[BYTES_LEFT]),
        )
        for name, dropped, t in steps
    ]
    header = ["After", "dropped", "records left", "of the records", "text left", "of the text"]
    return Table(header, rows, bars=[tally[LEFT] / max(whole[LEFT], 1) for *_, tally in steps])


def hidden(section: Section, operations: Sequence[Operation]) -> Section:
    """The section without what any operator hides, such as the addresses that `pii` masks."""
    return replace(section, blocks=[_hidden(block, operations) for block in section.blocks])


def _hidden(block: Block, operations: Sequence[Operation]) -> Block:
    def hide(text: str) -> str:
        for use in operations:
            text = use.operator.hide(text)
        return text

    if isinstance(block, Fold):
        return replace(block, blocks=[_hidden(inner, operations) for inner in block.blocks])
    if isinstance(block, Samples):
        return replace(block, texts=[(hide(heading), hide(text)) for heading, text in block.texts])
    if isinstance(block, Table):
        rows = [[Quoted(hide(cell)) if isinstance(cell, Quoted) else cell for cell in row] for row in block.rows]
        return replace(block, rows=rows)
    return block
