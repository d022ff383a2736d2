"""Load: from files to parts. A part's cells, places and hashes are row-aligned columns, each in its own file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from tokenmill import sources as corpus
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.errors import InputError
from tokenmill.fields.schema import Check
from tokenmill.fields.values import Names
from tokenmill.frozen import Frozen
from tokenmill.ragged import Texts
from tokenmill.sources import Cut, InputFile, Piece, Reading, Records
from tokenmill.steps.facts import facts_of
from tokenmill.steps.job import Job, summarize_files
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store

SKIP_HINT = "Or set clean.bad_records: skip."


class Cuts(Frozen):
    cuts: tuple[Cut, ...]


class CutFile(Step[Cuts]):
    stage = "cut"
    version = 1
    result = Cuts
    cheap = True

    file: InputFile
    reading: Reading

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"file": Piece(file=self.file, cut=None).identity}

    def run(self, store: Store) -> Cuts:
        return Cuts(cuts=corpus.cut_file(self.file, self.reading))


class Stored(Frozen):
    """A part in the store. `rejects` lists [piece, line, message] for the `rejected` records, which have no row.

    `labels` has the distinct names in each label or tags field that is given none.
    """

    records: int
    cells: tuple[File, ...]
    sizes: tuple[int, ...]
    facts: File
    origins: File
    labels: dict[str, File]
    rejected: int
    rejects: File | None


class Loaded(Frozen):
    parts: tuple[Stored, ...]


class Load(Step[Loaded]):
    stage = "load"
    version = 1
    result = Loaded
    cheap = True

    pieces: tuple[Piece, ...]
    reading: Reading
    checks: tuple[Check, ...]
    skip_bad: bool

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"pieces": [piece.identity for piece in self.pieces]}

    def run(self, store: Store) -> Loaded:
        return Loaded(parts=tuple(self._keep(part, store) for part in corpus.read_parts(self.pieces, self.reading)))

    def _keep(self, records: Records, store: Store) -> Stored:
        cells, piece, line = records.columns, records.piece, records.line
        rejects = [(reject.piece, reject.line, reject.message) for reject in records.rejects]
        if problems := dict(chain.from_iterable(check.problems(cells) for check in reversed(self.checks))):
            if not self.skip_bad:
                row = min(problems)
                at = self.pieces[piece[row]]
                raise InputError(f"{at.file.name}:{at.first_line + line[row]}: {problems[row]}. {SKIP_HINT}")
            rejects += [(piece[row], line[row], problem) for row, problem in problems.items()]
            good = np.delete(np.arange(len(line)), list(problems))
            cells, piece, line = tuple(cell.take(good) for cell in cells), piece[good], line[good]
        is_text = [(cell, wanted.text) for cell, wanted in zip(cells, self.reading.wanted, strict=True)]
        return Stored(
            records=len(line),
            cells=tuple(store.keep_texts(cell, bulk=text) for cell, text in is_text),
            sizes=tuple(len(cell.values) for cell in cells),
            facts=store.keep_arrays(**facts_of([cell for cell, text in is_text if text])),
            origins=store.keep_arrays(piece=piece, line=line),
            labels={
                check.field: store.keep_json(_distinct(cells[check.cell], check.values))
                for check in self.checks
                if isinstance(check.values, Names) and check.values.names is None
            },
            rejected=len(rejects),
            rejects=store.keep_json(sorted((int(p), int(n), why) for p, n, why in rejects)) if rejects else None,
        )


def _distinct(cells: Texts, names: Names) -> list[str]:
    return sorted({item for cell in set(cells.strings()) for item in names.items(cell)})


class Places(Frozen):
    """What a step needs to name a record in an error: each piece's file and first line, and the part's origins."""

    pieces: tuple[tuple[str, int], ...]
    origins: File

    def of(self, row: int, store: Store) -> str:
        origins = store.read_arrays(self.origins)
        name, first_line = self.pieces[origins["piece"][row]]
        return f"{name}:{first_line + origins['line'][row]}"


@dataclass(frozen=True, eq=False)
class Part:
    """A stored part, as this build sees it."""

    index: int
    source: int
    pieces: tuple[Piece, ...]
    stored: Stored
    label: str

    @property
    def about(self) -> dict[str, Any]:
        """The fields that say which part a step works on."""
        return {"label": self.label, "files": _names(self.pieces)}

    @property
    def places(self) -> Places:
        pieces = tuple((piece.file.name, piece.first_line) for piece in self.pieces)
        return Places(pieces=pieces, origins=self.stored.origins)


def load_parts(job: Job, run: Runner) -> Iterator[Part]:
    """The parts, in the order of sources, paths and lines. At their end, a corpus that is no use is refused."""
    loads = _loads(job, run)
    run.parts = len(loads)
    parts: list[Part] = []
    for (source, step), (loaded,) in run.each(loads, lambda load: [load[1]]):
        run.parts += len(loaded.parts) - 1
        for number, stored in enumerate(loaded.parts, 1):
            label = step.label + (f" ({number} of {len(loaded.parts)})" if len(loaded.parts) > 1 else "")
            parts.append(Part(len(parts), source, step.pieces, stored, label))
            yield parts[-1]
    _refuse_useless(job, parts)


def _loads(job: Job, run: Runner) -> list[tuple[int, Load]]:
    recipe, loads = job.recipe, []
    readings = [Reading.of(source, recipe.clean, job.schema.wanted, recipe.part_size) for source in recipe.sources]
    large = [
        (source, CutFile(label=file.name, files=(file.name,), file=file, reading=readings[source]))
        for source, files in enumerate(job.files)
        for file in files
        if corpus.needs_cutting(file, readings[source])
    ]
    cuts: list[dict[str, tuple[Cut, ...]]] = [{} for _ in readings]
    for (source, step), found in zip(large, run.all(step for _, step in large), strict=True):
        cuts[source][step.file.path] = found.cuts
    for source, reading in enumerate(readings):
        for pieces in corpus.group_pieces(job.files[source], cuts[source], recipe.part_size):
            line = f":{pieces[0].first_line}" if pieces[0].cut else ""
            load = Load(
                label=summarize_files([piece.file for piece in pieces]) + line,
                files=_names(pieces),
                pieces=pieces,
                reading=reading,
                checks=job.schema.checks,
                skip_bad=recipe.clean.bad_records == "skip",
            )
            loads.append((source, load))
    return loads


def _names(pieces: Sequence[Piece]) -> tuple[str, ...]:
    return tuple(piece.file.name for piece in pieces)


def read_rejects(stored: Stored, store: Store) -> list[tuple[int, int, str]]:
    rejects: Any = store.read_json(stored.rejects) if stored.rejects else []
    return [(piece, line, message) for piece, line, message in rejects]


def _refuse_useless(job: Job, parts: Sequence[Part]) -> None:
    good, bad = (sum(getattr(part.stored, count) for part in parts) for count in ("records", "rejected"))
    limit = job.recipe.clean.max_bad_share
    if bad > limit * (good + bad):
        worst = max(parts, key=lambda part: part.stored.rejected)
        rejects = read_rejects(worst.stored, job.store)
        piece = Counter(piece for piece, _, _ in rejects).most_common(1)[0][0]
        _, line, message = next(reject for reject in rejects if reject[0] == piece)
        at = worst.pieces[piece]
        raise InputError(
            f"{at.file.name}:{at.first_line + line}: {message.rstrip('.')}. In all, {bad:,} of {good + bad:,} records "
            f"are bad, more than clean.max_bad_share ({limit:g}) allows. Fix them, or raise that share."
        )
    if not good:
        files = summarize_files([file for files in job.files for file in files])
        raise InputError(f"{files}: no usable record. Check the files, and their format.")
