"""`preview`: what a recipe's operators do to a sample of each source. It has a store of its own, and writes no more."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from tempfile import TemporaryDirectory
from typing import Any

from tokenmill.core.display import plural
from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import first_reasons
from tokenmill.engine.runner import Runner
from tokenmill.fields.base import MaskedField
from tokenmill.fields.chat.messages import edited_strings
from tokenmill.fields.composing import detail_of
from tokenmill.operators.cells import cells_in
from tokenmill.operators.columns import name_in_part
from tokenmill.operators.comparison import Comparison
from tokenmill.operators.evidence import LEFT
from tokenmill.operators.operation import writers_among
from tokenmill.recipe.reading import RecipeFile
from tokenmill.report.curation import curation_notes, curation_sections, hidden, with_distinct_keys
from tokenmill.report.files import read_sample
from tokenmill.report.sample import Sample, record_of
from tokenmill.shards.ledger import BAD_RECORD, FORGOTTEN, RecordCounts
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


def preview_recipe(origin: RecipeFile, runtime: Runtime, count: int, *, with_records: bool = False) -> Sample:
    with TemporaryDirectory(prefix="tokenmill-preview-") as folder:
        build = Build.of(origin, replace(runtime, store=folder, cluster=None, unchecked=True), only_planned=True)
        run, operations = Runner(build.store, processes=runtime.workers), build.schema.operations
        loaded = Collection.of(_samples(build, count), build.store)
        refuse_useless(build, loaded)
        refuse_absent_columns(build, loaded, is_sample=True)
        for part in loaded:
            refuse_clashes(part, clashes(build), build.store)
        parts = list(process(run, loaded, operations))
        counts, reasons = _judge(build, parts, folder)
        tallies = Funnel.total([tally_part(operations, part, build.store) for part in parts]).tallies
        left = {one.recipe_key: tallies[one.recipe_key][LEFT] for one in operations if build.recipe.process}
        notes = [f"{key} leaves no record of this sample." for key, number in left.items() if not number][:1]
        notes += [
            *absent_columns(build, loaded),
            *curation_notes(build, parts, tallies),
            *_limits(build, count, parts),
        ]
        curation = with_distinct_keys(curation_sections(build, parts, tallies, counts))
        sections = [hidden(one, operations) for one in curation]
        records = list(_records(build, parts, reasons, count)) if with_records else []
    dropped = ", ".join(f"{number:,} as {name}" for name, number in counts.dropped_by_operator().items())
    title = f"Kept {counts.kept:,} of {plural(counts.read, 'sampled record')}{f'; dropped {dropped}' * bool(dropped)}."
    facts = {"records": counts.model_dump(), "left": left, "notes": notes}
    return Sample(records, title, [section for section in sections if section.blocks], notes, facts)


def _samples(build: Build, count: int) -> Iterator[LoadedPart]:
    for number, files in enumerate(build.corpus.files):
        reading = reading_of(build.schema, number)
        pieces, raw = sample_records(files, reading, count)
        input = Input(number, pieces, reading)
        stored = load_step(build.schema, input).put(raw, build.store)
        yield from parts_of(build.schema, input, Loaded(parts=(stored,)))


def _judge(build: Build, parts: list[LoadedPart], folder: str) -> tuple[RecordCounts, list[dict[int, str]]]:
    """The sample's ledger, and for each part the reason of each row that is dropped.

    Only where a record's tokens can get it dropped is the sample encoded, by a tokenizer fitted on it if need be.
    """
    recipe, records = build.recipe, count_records(parts, build.store)
    has_masks = any(isinstance(field, MaskedField) for field in recipe.fields.values())
    if not records.kept or not (has_masks or recipe.layout.longest_record(whole=len(recipe.token_fields) > 1)):
        masked = ((part.masks, first_reasons(part.masks, part.records, build.store).tolist()) for part in parts)
        return records, [{row: masks[n - 1].reason for row, n in enumerate(found) if n} for masks, found in masked]
    store = Store(build.store.folder, Folder.at(f"{folder}/output"))
    build = replace(build, store=store, history=replace(build.history, previous=None, base=None))
    run, processed = Runner(store), Collection.of(parts, store)
    planned = window(run, build.schema, encode(run, build.schema, processed, fit_vocabulary(run, build, processed)))
    reasons = []
    for accounts in (part.accounts for part in planned):
        dropped = store.read_arrays(accounts.dropped) if accounts.dropped else {"row": (), "reason": ()}
        rows = zip(dropped["row"], dropped["reason"], strict=True)
        reasons.append({int(row): accounts.reasons[number - 1] for row, number in rows})
    return sum((ledger_of(part).records for part in planned), RecordCounts()), reasons


def _records(
    build: Build, parts: list[LoadedPart], reasons: list[dict[int, str]], count: int
) -> Iterator[dict[Any, Any]]:
    """With the source's columns, each field as the operators left it, and what they measured. `pii` masks them all."""

    def hide(text: str) -> str:
        return reduce(lambda shown, operation: operation.operator.hide(shown), build.schema.operations, text)

    for part, dropped in zip(parts, reasons, strict=True):
        columns, unread = _columns_of(build, part), _unread(build, part.source, count)
        origins = build.store.read_arrays(part.origins.file)
        found: list[tuple[int, int, str | None, dict[Any, Any]]] = [
            (piece, line, dropped.get(row), {name: values[row] for name, values in columns.items()})
            for row, (piece, line) in enumerate(zip(origins["piece"].tolist(), origins["line"].tolist(), strict=True))
        ]
        left_out = [(piece, line, BAD_RECORD, message) for piece, line, message in part.rejects.read(build.store)]
        for piece, line, reason, detail in [*left_out, *part.rejects.read_discards(build.store)]:
            found.append((piece, line, reason, dict.fromkeys(columns) | {"detail": detail or None}))
        for piece, line, why, values in sorted(found, key=lambda one: one[:2]):
            name, first_line = part.origins.pieces[piece]
            others = {} if why == FORGOTTEN else unread.get((name, first_line + line), {})
            shown = {key: edited_strings(value, hide) for key, value in (others | values).items()}
            yield record_of(name, first_line + line, why, shown)


def _columns_of(build: Build, part: LoadedPart) -> dict[Any, list[Any]]:
    schema, store, columns = build.schema.of_source(part.source), build.store, dict[Any, list[Any]]()
    for column in schema.recipe.source_columns:
        columns[column] = list(map(json.loads, part.cells(column).read(store).rows()))
    for field in schema.recipe.fields:
        for name in schema.columns_of(field):
            columns[name] = (
                part.column(detail_of(name) if name in schema.chats else name, TextColumn).read(store).strings()
            )
        if field in schema.chats:
            columns[field] = [json.loads(detail).get("messages", []) for detail in columns[field]]
    for name in dict.fromkeys(name for operation in schema.operations for name in operation.measures):
        if writers := [one for one in writers_among(schema.operations, name) if name_in_part(*one) in part.columns]:
            columns[name] = list(map(json.loads, cells_in(part, name, writers, of_dropped=True).read(store).rows()))
    return columns


def _unread(build: Build, source: int, count: int) -> dict[tuple[str, int], dict[Any, Any]]:
    """The sample once more, with the columns that the recipe does not name. It goes without if they cannot be read."""
    settings = build.recipe.sources[source].model_copy(update={"rename": {}, "set": {}})
    with suppress(InputError):
        columns, records = read_sample(build.corpus.files[source], settings, count)
        good = (record for record in records if not record["dropped"])
        return {(one["file"], one["line"]): dict(zip(columns, list(one.values())[3:], strict=True)) for one in good}
    return {}


def _limits(build: Build, count: int, parts: list[LoadedPart]) -> Iterator[str]:
    is_cut = any(part.records + part.rejects.total >= count for part in parts)
    names = dict.fromkeys(one.name for one in build.schema.operations if isinstance(one.operator, Comparison))
    if is_cut and names:
        yield f"A sample has fewer copies than its corpus, so a run will find more of them for {' and '.join(names)}."
