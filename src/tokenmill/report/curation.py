"""The report's sections and notes on what the operators did. A preview has them too."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, pairwise
from typing import NamedTuple

from tokenmill.core.blocks import Block, Cell, Fold, Quoted, Samples, Section, Table
from tokenmill.core.display import plural, share, size
from tokenmill.engine.part import Part
from tokenmill.operators.evidence import BYTES_LEFT, LEFT, Evidence, dropped_as
from tokenmill.operators.operation import Operation
from tokenmill.operators.quoting import PartReader
from tokenmill.operators.sections import RECORDS_CHANGED
from tokenmill.shards.ledger import RecordCounts
from tokenmill.stages.build import Build
from tokenmill.stages.funnel import DIVIDED, LOADED, TAKEN

Tallies = Mapping[str, Mapping[str, int]]


def curation_sections(
    build: Build, parts: Sequence[Part], tallies: Tallies, records: RecordCounts, *, is_sample: bool = False
) -> Iterator[Section]:
    """The funnel, and the operators' sections. Those are keyed by their names, so see `with_distinct_keys`."""
    costs = _costs(build.schema.operations, tallies) if build.recipe.process else {}
    if build.recipe.process:
        yield Section("funnel", "Funnel", [_funnel(build.schema.operations, tallies, costs, records)], leading=True)
    for operation, evidence in _evidence(build, parts, tallies):
        if section := operation.operator.section(replace(evidence, is_sample=is_sample)):
            yield replace(section, gist=_gist(evidence, costs[operation.recipe_key]) if costs else "")


def curation_notes(build: Build, parts: Sequence[Part], tallies: Tallies) -> Iterator[str]:
    for operation, evidence in _evidence(build, parts, tallies):
        yield from operation.operator.notes(evidence)


def with_distinct_keys(sections: Iterable[Section], taken: Iterable[str] = ()) -> Iterator[Section]:
    """A key that is taken gets a number: a second `where` has `where-2`."""
    taken = set(taken)
    for section in sections:
        keys = chain([section.key], (f"{section.key}-{number}" for number in count(2)))
        taken.add(key := next(key for key in keys if key not in taken))
        yield replace(section, key=key)


def _evidence(build: Build, parts: Sequence[Part], tallies: Tallies) -> Iterator[tuple[Operation, Evidence]]:
    """For each operation that applies to any of the parts."""
    reader = PartReader()
    for operation in build.schema.operations:
        reader.start_section()
        evidence = operation.evidence(parts, Counter(tallies.get(operation.recipe_key, {})), build.store, reader)
        if evidence.passages:
            yield operation, evidence


class _Cost(NamedTuple):
    """How many fewer records and bytes are left after an operator. One that rewrites may add bytes."""

    records: int
    size: int

    @property
    def text(self) -> str:
        return size(self.size) if self.size >= 0 else f"{size(-self.size)} added"


def _costs(operations: Sequence[Operation], tallies: Tallies) -> dict[str, _Cost]:
    return {
        key: _Cost(tallies[before][LEFT] - tallies[key][LEFT], tallies[before][BYTES_LEFT] - tallies[key][BYTES_LEFT])
        for before, key in pairwise([LOADED, DIVIDED, *(operation.recipe_key for operation in operations), TAKEN])
    }


def _gist(evidence: Evidence, cost: _Cost) -> str:
    changed = evidence.tally[RECORDS_CHANGED]
    facts = [f"{plural(cost.records, 'record')} dropped"] if cost.records else []
    facts += [f"{plural(changed, 'record')} changed"] if changed else []
    facts += [f"{cost.text} lost" if cost.size > 0 else cost.text] if cost.size else []
    return ", ".join(facts) or "nothing dropped"


def _funnel(
    operations: Sequence[Operation], tallies: Tallies, costs: Mapping[str, _Cost], records: RecordCounts
) -> Table:
    """From the records read to those kept. What the recipe does not list under `process` is shown if it dropped any.

    Only what was loaded has a known size. Nor are bytes counted for the last rows, whose records go for their tokens.
    """
    whole = tallies[LOADED][BYTES_LEFT]
    rows: list[tuple[Cell, ...]] = []
    bars: list[float] = []

    def add(name: str, dropped: Cell, left: int, lost: str = "", text_left: int | None = None) -> None:
        text = ("", "") if text_left is None else (size(text_left), share(text_left, whole))
        rows.append((name, dropped, left, share(left, records.read), lost, *text))
        bars.append(left / max(records.read, 1))

    add("loading", records.read - tallies[LOADED][LEFT] or "", tallies[LOADED][LEFT], "", whole)
    names = {one.recipe_key: one.name for one in operations}
    for key in (DIVIDED, TAKEN):  # a flow's own tasks can drop records there too
        names[key] = ", ".join(reason for reason in records.dropped if tallies[key].get(dropped_as(reason)))
    for key, cost in costs.items():
        if cost.records or key.removeprefix("process.").isdecimal():
            add(Quoted(names[key]), cost.records, tallies[key][LEFT], cost.text, tallies[key][BYTES_LEFT])
    left = tallies[TAKEN][LEFT]
    for reason, total in records.dropped.items():
        if later := total - sum(tally.get(dropped_as(reason), 0) for tally in tallies.values()):
            add(Quoted(reason), later, left := left - later)
    header = ["After", "dropped", "records left", "of the records", "text lost", "text left", "of the text"]
    return Table(header, rows, bars=bars)


def hidden(section: Section, operations: Sequence[Operation]) -> Section:
    """The section without what any operator hides, such as the addresses that `pii` masks."""
    return replace(section, blocks=[_hidden(block, operations) for block in section.blocks])


def _hidden(block: Block, operations: Sequence[Operation]) -> Block:
    def hide(text: str) -> str:
        """The result has the text's type, which says how to draw it."""
        shown = text
        for operation in operations:
            shown = operation.operator.hide(shown)
        return type(text)(shown)

    if isinstance(block, Fold):
        return replace(block, blocks=[_hidden(inner, operations) for inner in block.blocks])
    if isinstance(block, Samples):
        return replace(block, texts=[(hide(heading), hide(text)) for heading, text in block.texts])
    if isinstance(block, Table):
        rows = [[hide(cell) if isinstance(cell, Quoted) else cell for cell in row] for row in block.rows]
        return replace(block, rows=rows)
    return block
