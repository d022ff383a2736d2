"""Load: from an input to parts, whose cells, origins and hashes are row-aligned columns, each in its own file."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, pairwise, starmap
from math import ceil
from typing import Any

import msgspec
import numpy as np
from pydantic import SerializeAsAny

from tokenmill import sources
from tokenmill.core.errors import InputError, RecordError, TokenmillError
from tokenmill.core.frozen import Frozen
from tokenmill.core.hashing import count_characters, hash_records
from tokenmill.core.processes import in_process
from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, digest_of_json
from tokenmill.core.storage.texts import TextColumn
from tokenmill.core.threads import in_threads
from tokenmill.engine.group import Collection
from tokenmill.engine.part import BAD_RECORDS, RECORDS, Origins, Rejects, records_of
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.chat.comparing import dialogues
from tokenmill.fields.composing import Composed, Composer, compose, detail_of
from tokenmill.fields.preference import PreferencePair
from tokenmill.fields.template import TemplateComposer
from tokenmill.fields.values import Names
from tokenmill.operators.columns import cells_of, joined
from tokenmill.operators.forgotten import URL, Forgotten, Records, places_of
from tokenmill.operators.hash_text import LOADED_CHARACTERS, LOADED_HASHES
from tokenmill.recipe.schema import Check, Schema
from tokenmill.shards.ledger import FORGOTTEN
from tokenmill.sources import FileNote, Note, Piece, RawPart, Reading
from tokenmill.sources.parts import Reject
from tokenmill.sources.readers.class_labels import class_names_in
from tokenmill.stages.build import Build, forgotten_for
from tokenmill.stages.cells import Clash, clashes, refuse_absent_columns, refuse_clashes
from tokenmill.stages.constants import set_columns, uses_names
from tokenmill.stages.corpus import summarize_files
from tokenmill.stages.cut import Input
from tokenmill.stages.parts import LoadedPart
from tokenmill.stages.rereading import InHand, Reread, is_cheap_to_reread

SKIP_HINT = "Or set clean.bad_records: skip."


class StoredPart(Frozen):
    """A part as it was loaded. It holds no file's name, so a renamed file is not loaded again.

    `members` and `notes` give each archive or file by the number of its piece.
    """

    records: int
    columns: tuple[TextColumn, ...]
    facts: File
    """It has each record's `hashes` and `characters`, and the hashes of a preference pair's `prompts`."""
    origins: File
    rejects: Rejects
    members: tuple[tuple[int, str], ...]
    notes: tuple[tuple[Note, int, int], ...]

    @property
    def is_kept(self) -> bool:
        """Whether the store has all of its text."""
        return all(column.files for column in self.columns)

    def read(self, store: Store) -> RawPart:
        """Its records and rejects, as `Load.checked` gave them."""
        origins, rejects = store.read_arrays(self.origins), list(starmap(Reject, self.rejects.read(store)))
        columns = tuple(column.read(store) for column in self.columns)
        return RawPart(columns, origins["piece"], origins["line"], rejects, self.members)


class Loaded(Frozen):
    """The parts that one input gave."""

    parts: tuple[StoredPart, ...]
    class_names: dict[str, tuple[tuple[str, ...], ...]] = {}


class View(Frozen):
    """Which of a part's columns the list of forgotten records looks at, by their positions."""

    texts: tuple[int, ...] = (0,)
    messages: dict[int, int] = {}
    """The details of each of the `texts` that is a conversation. Many share a system message, which is left out."""
    pieces: dict[int, int] = {}
    """The details of each that has a template. All share its words, so those are left out too."""
    url: int | None = None

    @classmethod
    def of(cls, schema: Schema) -> "View":
        position = {name: at for at, name in enumerate(schema.cells)}
        templates = (name for name, composer in schema.composers.items() if isinstance(composer, TemplateComposer))
        return cls(
            texts=tuple(position[name] for name, is_text in schema.cells.items() if is_text),
            messages={position[name]: position[detail_of(name)] for name in schema.chats},
            pieces={position[name]: position[detail_of(name)] for name in templates},
            url=position.get(cells_of(URL)),
        )

    def records(self, columns: Sequence[Texts], places: Array) -> Records:
        texts = {at: columns[at] for at in self.texts}
        texts |= {at: dialogues(columns[details]) for at, details in self.messages.items()}
        texts |= {at: _corpus_text(columns[details]) for at, details in self.pieces.items()}
        return Records(joined(list(texts.values())), places, None if self.url is None else columns[self.url])


def _corpus_text(details: Texts) -> Texts:
    """What the corpus has put in each rendered template, or else all of that."""
    rendered = (msgspec.json.decode(row, type=list[str]) for row in details.rows())
    return Texts.of("".join(pieces[::2]).strip() or "".join(pieces) for pieces in rendered)


@dataclass(frozen=True, kw_only=True)
class Ahead:
    """Work of a later stage, which is done while a part is being loaded. That stage then finds it cached.

    The parts of one input go to several threads as they come, if it has more than a worker's share of the corpus.
    """

    corpus_size: int | None = None

    def threads_for(self, input: Input, workers: int) -> int:
        size = sum(piece.file.size for piece in input.pieces if not piece.cut)
        return max(ceil(workers * size / self.corpus_size), 1) if self.corpus_size else 1

    def key(self) -> str:
        """No result depends on it."""
        return ""

    def work_on(self, run: StepRunner, part: LoadedPart, schema: Schema) -> None:
        """This one has none."""


_NOTHING_AHEAD = Ahead()


class Load(Step[Loaded]):
    """The step that reads one input into parts, and checks the cells that are not text.

    Forgotten records are left out here, so that their text never reaches the store. Unless it `keeps_text`, nor does
    any text that is just as the source has it. Each part is shown to `ahead` while its text is in memory, on one of so
    many `threads`.
    """

    stage = "load"
    version = 5
    result = Loaded
    cheap = True
    unkeyed = frozenset({"forgotten", "view", "ahead", "threads"})

    pieces: tuple[Piece, ...]
    reading: Reading
    checks: tuple[Check, ...] = ()
    composers: dict[str, SerializeAsAny[Composer]] = {}
    pair: PreferencePair | None = None
    forgotten: Forgotten = Forgotten()
    view: View = View()
    keeps_text: bool = True
    ahead: Callable[[StoredPart], object] | None = None
    threads: int = 1

    @classmethod
    def of(cls, input: Input, checks: tuple[Check, ...] = (), composers: Mapping[str, Composer] = {}) -> "Load":
        about: dict[str, Any] = {"label": input.label, "files": [piece.file.name for piece in input.pieces]}
        about |= {"composers": composers, "libraries": ("jinja2",) if composers else ()}
        return cls(**about, pieces=input.pieces, reading=input.reading, checks=checks)

    def keyed(self) -> dict[str, Any]:
        pieces = [piece.identity for piece in self.pieces]
        pieces += [piece.file.name for piece in self.pieces] if uses_names(self.reading) else []
        keyed = super().keyed() | {"pieces": pieces} | sources.library_versions(self.pieces)
        if not self.forgotten:
            return keyed
        places = [(piece.file.fingerprint, piece.first_line) for piece in self.pieces]
        listed = [place if self.forgotten.has_places_in(place[0]) else None for place in places]
        return keyed | {"forgotten": [self.forgotten.key(), self.view.model_dump(mode="json"), listed]}

    def run(self, store: Store) -> Loaded:
        if self.forgotten and (loaded := self._unaffected(store)):
            return loaded
        raws = sources.read_parts(self.pieces, self.reading)
        parts = tuple(in_threads(lambda raw: self.put(raw, store, keep=self.keeps_text), raws, self.threads))
        unnamed = (check for check in self.checks if isinstance(check.values, Names) and check.values.names is None)
        return Loaded(parts=parts, class_names={check.field: self._class_names(check) for check in unnamed})

    def _unaffected(self, store: Store) -> Loaded | None:
        """What was loaded before the last `forget`, if that has none of its records. It spares reading the input."""
        loaded = self.model_copy(update={"forgotten": self.forgotten.before()}).stored(store)
        if loaded is None or not all(part.is_kept for part in loaded.parts):
            return None
        records = (some for part in loaded.parts for some in self.as_records(part.read(store)))
        return None if any(self.forgotten.traces.matches(some).any() for some in records) else loaded

    def stored(self, store: Store) -> Loaded | None:
        return self.cached_result(store, store.get(self.key()))

    def _class_names(self, check: Check) -> tuple[tuple[str, ...], ...]:
        found = (class_names_in(piece, self.reading.columns[check.column]) for piece in self.pieces)
        return tuple(dict.fromkeys(filter(None, found)))

    def checked(self, raw: RawPart) -> tuple[RawPart, list[bool]]:
        """The part with its fields composed and its bad rows among the rejects; and whether each column is text."""
        columns, are_text, problems = self._compose(self._with_set(raw))
        problems |= chain.from_iterable(check.problems(columns) for check in reversed(self.checks))
        rejects = [Reject(int(raw.piece[row]), int(raw.line[row]), problems[row]) for row in sorted(problems)]
        return _without(replace(raw, columns=columns, rejects=[*raw.rejects, *rejects]), list(problems)), are_text

    def as_records(self, part: RawPart) -> tuple[Records, Records]:
        """The records and the rejects of a part that has been `checked`, as the list of forgotten ones sees them."""
        origins = sources.origins_of(self.pieces, part.members)
        files = [(file.fingerprint, member) for file, member in _files_of(self.pieces, part.members)]
        first_lines = np.array([line for _, line in origins], np.int64)
        pieces, lines = np.array([reject[:2] for reject in part.rejects], np.int64).reshape(-1, 2).T
        messages = Texts.from_bytes([reject.message.encode(errors="replace") for reject in part.rejects])
        return (
            self.view.records(part.columns, places_of(files, part.piece, first_lines[part.piece] + part.line)),
            Records(
                messages,
                places_of(files, pieces, first_lines[pieces] + lines),
                has_near_copies=False,
                are_messages=True,
            ),
        )

    def _forget(self, part: RawPart) -> tuple[RawPart, list[tuple[int, int, str, str]]]:
        """The part without its forgotten records, and those as discards."""
        if not self.forgotten:
            return part, []
        is_listed, is_listed_reject = map(self.forgotten.traces.matches, self.as_records(part))
        places = [*zip(part.piece[is_listed].tolist(), part.line[is_listed].tolist(), strict=True)]
        places += [reject[:2] for reject in compress(part.rejects, is_listed_reject)]
        part = replace(part, rejects=list(compress(part.rejects, ~is_listed_reject)))
        return _without(part, np.flatnonzero(is_listed).tolist()), [(*place, FORGOTTEN, "") for place in places]

    def put(self, raw: RawPart, store: Store, *, keep: bool = True) -> StoredPart:
        part, are_text = self.checked(raw)
        part, forgotten = self._forget(part)
        given = set(raw.rejects)  # whoever read the part has chosen to skip those
        if self.reading.bad_records == "fail" and (
            first := next((one for one in part.rejects if one not in given), None)
        ):
            raise InputError(f"{self._origin(part, first.piece, first.line)}: {first.message}. {SKIP_HINT}")
        columns, rejects, discards = part.columns, part.rejects, [*part.discards, *forgotten]
        is_text, composed = list(zip(columns, are_text, strict=True)), len(columns) - 2 * len(self.composers)
        content = [column for column, text in is_text if text]
        facts = {"hashes": hash_records(content), "characters": count_characters(*content)}
        if self.pair:
            prompts = self.pair.prompts(columns)
            facts["prompts"] = np.where(prompts.lengths[:, None] > 0, hash_records([prompts]), facts["hashes"])
        stored = StoredPart(
            records=len(part),
            columns=tuple(
                TextColumn.describe(one, store)
                if text and not keep and any(one is given for given in raw.columns)
                else TextColumn.put(one, store, bulk=text or at >= composed)
                for at, (one, text) in enumerate(is_text)
            ),
            facts=store.put_arrays(**facts),
            origins=store.put_arrays(piece=part.piece, line=part.line),
            rejects=Rejects(
                count=len(rejects),
                file=store.put_json(sorted(rejects)) if rejects else None,
                discarded=Counter(str(reason) for _, _, reason, _ in discards),
                discards=store.put_json(discards) if discards else None,
            ),
            members=raw.members,
            notes=tuple((kind, at, count) for (kind, at), count in raw.notes.items()),
        )
        if self.ahead:
            in_hand = InHand({one.digest: texts for one, texts in zip(stored.columns, columns, strict=True)})
            at_hand = tuple(one.model_copy(update={"source": in_hand}) for one in stored.columns)
            self.ahead(stored.model_copy(update={"columns": at_hand}))
        return stored

    def _with_set(self, raw: RawPart) -> RawPart:
        if not self.reading.unread:
            return raw
        given = set_columns(self.reading, [name for name, _ in sources.origins_of(self.pieces, raw.members)], raw.piece)
        return replace(raw, columns=tuple(given.get(at, column) for at, column in enumerate(raw.columns)))

    def _compose(self, raw: RawPart) -> tuple[tuple[Texts, ...], list[bool], dict[int, str]]:
        """The part's columns, whether each is text, and its bad rows. Each composer's inputs give way to its two."""
        counts = {name: len(composer.inputs()) for name, composer in self.composers.items()}
        at, problems = len(raw.columns) - sum(counts.values()), dict[int, str]()
        wanted = (self.reading.unread.get(number, want) for number, want in enumerate(self.reading.wanted[:at]))
        columns, are_text = list(raw.columns[:at]), [want.text for want in wanted]
        for name, composer in self.composers.items():
            try:
                made = compose_part(composer, raw.columns[at : at + counts[name]], self.reading)
            except RecordError as error:
                origin = self._origin(raw, raw.piece[error.row], raw.line[error.row])
                raise InputError(f"{origin}: field {name}: {error.cause}") from None
            except InputError as error:
                raise InputError(f"fields.{name}: {error}") from None
            columns, are_text, at = [*columns, made.texts, made.details], [*are_text, True, False], at + counts[name]
            problems = {row: f"field {name}: {problem}" for row, problem in made.problems.items()} | problems
        return tuple(columns), are_text, problems

    def _origin(self, raw: RawPart, piece: int, line: int) -> str:
        name, first_line = sources.origins_of(self.pieces, raw.members)[piece]
        return f"{name}:{first_line + line}"


def _files_of(pieces: Sequence[Piece], members: Sequence[tuple[int, str]]) -> Iterator[tuple[sources.InputFile, str]]:
    """For each of a part's origins, its file, and the rest of its name if it is a member of that."""
    owners = (pieces[at].file for at in sorted([*range(len(pieces)), *(at for at, _ in members)]))
    for file, (name, _) in zip(owners, sources.origins_of(pieces, members), strict=True):
        yield file, name.removeprefix(file.name)


def _contents_of(schema: Schema, input: Input, stored: StoredPart) -> Iterator[int]:
    source = schema.recipe.sources[input.source]
    for file, member in _files_of(input.pieces, stored.members):
        format = source.format if file.is_archive else file.format
        yield int(digest_of_json([file.fingerprint, member, format, source.records])[:16], 16)


def _without(part: RawPart, rows: list[int]) -> RawPart:
    if not rows:
        return part
    left = np.delete(np.arange(len(part)), rows)
    return replace(
        part, columns=tuple(one.take(left) for one in part.columns), piece=part.piece[left], line=part.line[left]
    )


def load(run: Runner, build: Build, inputs: Collection[Input], ahead: Ahead = _NOTHING_AHEAD) -> Collection[LoadedPart]:
    """The parts of a corpus. When the last is loaded, a corpus that is of no use is refused.

    None is handed on before each column that the recipe needs has been seen, so a wrong name costs no other work.
    """
    _refuse_outdated(build)
    ahead = replace(ahead, corpus_size=sum(file.size for files in build.corpus.files for file in files))
    parts = run.flat_map("load", load_input, inputs, build.schema, clashes(build), ahead)
    parts = parts.validated(lambda loaded: refuse_useless(build, loaded))
    try:
        refuse_absent_columns(build, parts)
    except InputError:
        # The column was there for the last release, and perhaps only in records that have been forgotten since.
        if not (build.history.previous and not build.history.changed_keys and _count_forgotten(parts)):
            raise
    return parts


def _count_forgotten(parts: Collection[Any]) -> int:
    return sum(part.rejects.discarded.get(FORGOTTEN, 0) for part in parts)


def load_step(schema: Schema, input: Input) -> Load:
    """Text is kept if it was costly to compose, or if several tasks go over it: for operators, and for tagged words."""
    schema = schema.of_source(input.source)
    is_plain = not (schema.composers or schema.recipe.tagged_fields or schema.has_operators_for(input.source))
    keeps_text = not (is_plain and is_cheap_to_reread(input.pieces, input.reading))
    settings = {"pair": schema.pair, "forgotten": schema.forgotten, "view": View.of(schema), "keeps_text": keeps_text}
    return Load.of(input, schema.checks, schema.composers).model_copy(update=settings)


def load_input(
    run: StepRunner, input: Input, schema: Schema, possible: Sequence[Clash] = (), ahead: Ahead = _NOTHING_AHEAD
) -> Iterator[LoadedPart]:
    def work_ahead(stored: StoredPart) -> None:
        ahead.work_on(run, next(parts_of(schema, input, Loaded(parts=(stored,)))), schema)

    threads = ahead.threads_for(input, run.processes)
    step = load_step(schema, input).model_copy(update={"ahead": work_ahead, "threads": threads})
    loaded = run.cached(step)
    for number, part in enumerate(parts_of(schema, input, loaded)):
        refuse_clashes(part, possible, run.store)
        if loaded.parts[number].is_kept:
            yield part
        else:
            yield part.read_from(Reread(input=step.key(), pieces=input.pieces, reading=input.reading, number=number))


def parts_of(schema: Schema, input: Input, loaded: Loaded) -> Iterator[LoadedPart]:
    """An input gives one part, or several if it is a large file that cannot be cut."""
    schema, count = schema.of_source(input.source), len(loaded.parts)
    for number, stored in enumerate(loaded.parts, 1):
        columns = dict(zip(schema.cells, stored.columns, strict=True))
        yield LoadedPart(
            label=input.label + (f" ({number} of {count})" if count > 1 else ""),
            source=input.source,
            records=stored.records,
            origins=Origins(pieces=sources.origins_of(input.pieces, stored.members), file=stored.origins),
            rejects=stored.rejects,
            columns={
                **columns,
                LOADED_HASHES: ArrayColumn(file=stored.facts, name="hashes"),
                LOADED_CHARACTERS: ArrayColumn(file=stored.facts, name="characters"),
            },
            loaded={name: column for name, column in columns.items() if schema.cells[name]},
            hashes=ArrayColumn(file=stored.facts, name="prompts" if schema.pair else "hashes"),
            splitting=schema.splitting(input.source),
            class_names=loaded.class_names,
            notes=tuple(FileNote(kind, input.pieces[at].file.name, amount) for kind, at, amount in stored.notes),
            contents=tuple(_contents_of(schema, input, stored)) if schema.recipe.sized_splits else (),
        )


def _refuse_outdated(build: Build) -> None:
    """`forget` waits for the builds that hold a lease. This stops one that had read the list, but held none yet."""
    if forgotten_for(build.origin).key() != build.schema.forgotten.key():
        raise TokenmillError(f"{build.store.output}: records were forgotten after this build began. Run it again.")


def refuse_useless(build: Build, parts: Collection[Any]) -> None:
    """Fails if a source has no good record, or if too many are bad. A forgotten record counts as a good one."""
    _refuse_outdated(build)
    totals = parts.totals
    good, bad = totals[RECORDS], totals[BAD_RECORDS]
    limit = build.recipe.clean.max_bad_share
    if bad > limit * (good + bad):
        good += _count_forgotten(parts)
    if bad > limit * (good + bad):
        worst: LoadedPart = max(parts, key=lambda part: part.totals[BAD_RECORDS])
        rejects = worst.bad_records(build.store)
        piece = Counter(piece for piece, _, _ in rejects).most_common(1)[0][0]
        _, line, message = next(reject for reject in rejects if reject[0] == piece)
        raise InputError(
            f"{worst.origins.at(piece, line)}: {message.rstrip('.')}. In all, {bad:,} of {good + bad:,} records "
            f"are bad, more than clean.max_bad_share ({limit:g}) allows. Fix them, or raise that share."
        )
    for source, files in enumerate(build.corpus.files):
        if not totals[records_of(source)]:
            discarded = sum((Counter(part.rejects.discarded) for part in parts if part.source == source), Counter())
            if discarded[FORGOTTEN] and totals[RECORDS]:
                continue
            why = "".join(f"; {count:,} dropped as {reason}" for reason, count in sorted(discarded.items()))
            raise InputError(
                f"{summarize_files(files)}: no usable record{why}. "
                f"Check the files and their format, or take sources.{source} out of the recipe."
            )


SLICE = 1 << 21  # bytes


def compose_part(composer: Composer, inputs: Sequence[Texts], reading: Reading) -> Composed:
    starts = np.sum([column.offsets[:-1] for column in inputs], axis=0)
    bounds = [0, *(np.flatnonzero(np.diff(starts // SLICE)) + 1).tolist(), len(starts)]
    texts, details, problems = [], [], dict[int, str]()
    for start, stop in pairwise(bounds):
        try:
            made = in_process(compose, composer, [column.slice(start, stop) for column in inputs], reading)
        except RecordError as error:
            raise RecordError(start + error.row, error.cause) from None
        texts.append(made.texts)
        details.append(made.details)
        problems |= {start + row: problem for row, problem in made.problems.items()}
    return Composed(Texts.join(texts), Texts.join(details), problems)
