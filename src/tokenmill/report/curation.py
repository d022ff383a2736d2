"""The report's sections and notes on what the operators did. A preview has them too."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tokenmill.core.blocks import Block, Cell, Fold, Quoted, Samples, Section, Table
from tokenmill.core.display import share, size
from tokenmill.engine.part import Part
from tokenmill.operators.evidence import BYTES_LEFT, LEFT, Evidence
from tokenmill.operators.operation import Operation
from tokenmill.stages.build import Build
from tokenmill.stages.funnel import LOADED

Tallies = Mapping[str, Mapping[str, int]]


def curation_sections(build: Build, parts: Sequence[Part], tallies: Tallies) -> Iterator[Section]:
    if build.recipe.process:
        yield Section("funnel", "Funnel", [_funnel(build.schema.operations, tallies)])
    for operation, evidence in _evidence(build, parts, tallies):
        if section := operation.operator.section(evidence):
            yield section


def curation_notes(build: Build, parts: Sequence[Part], tallies: Tallies) -> Iterator[str]:
    for operation, evidence in _evidence(build, parts, tallies):
        yield from operation.operator.notes(evidence)


def _evidence(build: Build, parts: Sequence[Part], tallies: Tallies) -> Iterator[tuple[Operation, Evidence]]:
    """For each operation that applies to any of the parts."""
    for operation in build.schema.operations:
        evidence = operation.evidence(parts, Counter(tallies.get(operation.recipe_key, {})), build.store)
        if evidence.passages:
            yield operation, evidence


def _funnel(operations: Sequence[Operation], tallies: Tallies) -> Table:
    """An operator that the recipe does not list under `process` is shown only if it dropped something."""
    whole = before = tallies[LOADED]
    steps: list[tuple[Cell, Cell, Mapping[str, int]]] = [("loading", "", whole)]
    for operation in operations:
        tally = tallies[operation.recipe_key]
        if (dropped := before[LEFT] - tally[LEFT]) or operation.recipe_key.removeprefix("process.").isdecimal():
            steps.append((Quoted(operation.name), dropped, tally))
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
        for operation in operations:
            text = operation.operator.hide(text)
        return text

    if isinstance(block, Fold):
        return replace(block, blocks=[_hidden(inner, operations) for inner in block.blocks])
    if isinstance(block, Samples):
        return replace(block, texts=[(hide(heading), hide(text)) for heading, text in block.texts])
    if isinstance(block, Table):
        rows = [[Quoted(hide(cell)) if isinstance(cell, Quoted) else cell for cell in row] for row in block.rows]
        return replace(block, rows=rows)
    return block
