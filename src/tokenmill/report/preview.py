"""`preview`: what a recipe's operators do to a sample of each source. It has a store of its own, and writes no more."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from tokenmill.core.blocks import Block, Fold, Samples, Section, Table
from tokenmill.core.chart import Histogram
from tokenmill.core.display import aligned, literal, plural, shorten
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store
from tokenmill.engine.group import Collection
from tokenmill.engine.runner import Runner
from tokenmill.fields.base import MaskedField
from tokenmill.operators.comparison import Comparison
from tokenmill.operators.evidence import LEFT
from tokenmill.recipe.reading import RecipeFile
from tokenmill.report.curation import curation_notes, curation_sections, hidden
from tokenmill.shards.ledger import RecordCounts
from tokenmill.sources.sampling import sample_records
from tokenmill.stages.build import Build
from tokenmill.stages.cells import absent_columns, clashes, refuse_absent_columns, refuse_clashes
from tokenmill.stages.cut import Input, reading_of
from tokenmill.stages.encode import encode
from tokenmill.stages.figures import ledger_of
from tokenmill.stages.funnel import Funnel, tally_part
from tokenmill.stages.load import Loaded, load_step, parts_of, refuse_useless
from tokenmill.stages.losses import count_records
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.process import process
from tokenmill.stages.vocabulary import fit_vocabulary
from tokenmill.stages.window import window


@dataclass(frozen=True)
class Preview:
    """`left` has the records that are left after each operator, by its key in the recipe."""

    records: RecordCounts
    left: dict[str, int]
    notes: list[str]
    sections: list[Section]

    def facts(self) -> dict[str, object]:
        return {"records": self.records.model_dump(), "left": self.left, "notes": self.notes}

    def lines(self) -> Iterator[str]:
        """The funnel comes last, where a terminal shows it."""
        for section in sorted(self.sections, key=lambda section: section.key == "funnel"):
            yield from render_lines(section)
            yield ""
        dropped = ", ".join(f"{count:,} as {name}" for name, count in self.records.dropped_by_operator().items())
        yield literal(
            f"Kept {self.records.kept:,} of {plural(self.records.read, 'sampled record')}"
            + f"; dropped {dropped}" * bool(dropped)
            + "."
        )
        yield from (literal(f"Note: {note}") for note in self.notes)


def preview(origin: RecipeFile, runtime: Runtime, count: int) -> Preview:
    with TemporaryDirectory(prefix="tokenmill-preview-") as folder:
        build = Build.of(origin, replace(runtime, store=folder, cluster=None, unchecked=True), only_planned=True)
        run, operations = Runner(build.store, processes=runtime.workers), build.schema.operations
        loaded = Collection.of(_samples(build, count), build.store)
        refuse_useless(build, loaded)
        refuse_absent_columns(build, loaded, is_sample=True)
        for part in loaded:
            refuse_clashes(part, clashes(build), build.store)
        parts = list(process(run, loaded, operations))
        records = _count(build, parts, folder)
        tallies = Funnel.total([tally_part(operations, part, build.store) for part in parts]).tallies
        left = {one.recipe_key: tallies[one.recipe_key][LEFT] for one in operations if build.recipe.process}
        notes = [f"{key} leaves no record of this sample." for key, number in left.items() if not number][:1]
        notes += [
            *absent_columns(build, loaded),
            *curation_notes(build, parts, tallies),
            *_limits(build, count, parts),
        ]
        sections = [hidden(section, operations) for section in curation_sections(build, parts, tallies)]
        return Preview(records, left, notes, [section for section in sections if section.blocks])


def _samples(build: Build, count: int) -> Iterator[LoadedPart]:
    for number, files in enumerate(build.corpus.files):
        reading = reading_of(build.schema, number)
        pieces, raw = sample_records(files, reading, count)
        input = Input(number, pieces, reading)
        stored = load_step(build.schema, input).put(raw, build.store)
        yield from parts_of(build.schema, input, Loaded(parts=(stored,)))


def _count(build: Build, parts: list[LoadedPart], folder: str) -> RecordCounts:
    """Only where a record's tokens can get it dropped is the sample encoded, by a tokenizer fitted on it if need be."""
    recipe, records = build.recipe, count_records(parts, build.store)
    has_masks = any(isinstance(field, MaskedField) for field in recipe.fields.values())
    if not records.kept or not (has_masks or recipe.layout.longest_record(whole=len(recipe.token_fields) > 1)):
        return records
    store = Store(build.store.folder, Folder.at(f"{folder}/output"))
    build = replace(build, store=store, history=replace(build.history, previous=None))
    run, processed = Runner(store), Collection.of(parts, store)
    planned = window(run, build.schema, encode(run, build.schema, processed, fit_vocabulary(run, build, processed)))
    return sum((ledger_of(part).records for part in planned), RecordCounts())


def _limits(build: Build, count: int, parts: list[LoadedPart]) -> Iterator[str]:
    is_cut = any(part.records + part.rejects.total >= count for part in parts)
    names = dict.fromkeys(one.name for one in build.schema.operations if isinstance(one.operator, Comparison))
    if is_cut and names:
        yield f"A sample has fewer copies than its corpus, so a run will find more of them for {' and '.join(names)}."


_BARS = " ▁▂▃▄▅▆▇█"
_INDENT = "  "
_WIDTH = 160


def render_lines(section: Section) -> Iterator[str]:
    yield literal(section.title)
    yield from (_INDENT + line for block in section.blocks for line in _block(block))


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, Fold):
        yield literal(block.title)
        shown = [inner for inner in block.blocks if not (block.minor and isinstance(inner, Samples))]
        yield from (_INDENT + line for inner in shown for line in _block(inner))
        return
    if block.caption:
        yield literal(block.caption)
    if isinstance(block, Table):
        yield from aligned([block.header, *block.rows])
    elif isinstance(block, Samples):
        for heading, text in block.texts:
            yield literal(heading)
            yield _INDENT + shorten(literal(text), _WIDTH)
    elif isinstance(block, Histogram):
        yield literal(_bars(block))


def _bars(chart: Histogram) -> str:
    """Such as `0 ▁▃█▅▂┃▁ ▁ 0.9, with ┃ at max 0.3`."""
    highest = chart.height_of(max(*chart.counts, 1))
    bars = [_BARS[math.ceil(chart.height_of(count) / highest * (len(_BARS) - 1))] for count in chart.counts]
    for _, value in sorted(chart.marks, key=lambda mark: -mark[1]):
        bars.insert(sum(low + high < 2 * value for low, high in zip(chart.edges, chart.edges[1:], strict=False)), "┃")
    marks = " and ".join(f"{name} {value:g}" for name, value in chart.marks)
    scale = f"{chart.edges[0]:.4g} {''.join(bars)} {chart.edges[-1]:.4g}" + " (log scale)" * chart.log
    return f"{scale}, with ┃ at {marks}" if marks else scale
