"""Window: choose a part's records, and plan each split's rows from their lengths. No token is read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.frozen import Frozen
from tokenmill.layouts import plan_rows
from tokenmill.ledger import RecordCounts, TokenCounts
from tokenmill.manifest import SavedTokenizer
from tokenmill.ragged import Array
from tokenmill.recipe.layouts import FixedLayout, Layout, Pack, Records
from tokenmill.steps.content import Content, Value, content_of, frame_fields
from tokenmill.steps.dedup import Selector
from tokenmill.steps.encode import EncodedPart
from tokenmill.steps.job import Job
from tokenmill.steps.load import Part
from tokenmill.steps.selection import KEPT, Selection, Verdicts
from tokenmill.storage import arrays
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store

BINS_PER_OCTAVE = 4


class Annotated(Frozen):
    """A model step's values for a part, and the range of scores that is kept."""

    values: File
    min: float | None = None
    max: float | None = None


Annotations: TypeAlias = Callable[[Part], dict[str, Annotated]]


class Planned(Frozen):
    """One split of a part. `kept` has its records' rows, and `lengths` their length in each ragged field.

    `tokens` lacks `written`, which the writer counts for itself. Bin b of `histogram` has the documents of about
    2 ** (b / BINS_PER_OCTAVE) tokens.
    """

    rows: int
    groups: int
    plan: File
    origins: File
    kept: File
    lengths: File
    tokens: TokenCounts = TokenCounts()
    histogram: tuple[int, ...] = ()
    labels: dict[str, dict[int, int]] = {}


class Windowed(Frozen):
    """`dropped` has the piece, line and reason of each dropped record; a reason counts from 1 in `reasons`."""

    splits: dict[str, Planned]
    records: RecordCounts = RecordCounts()
    reasons: tuple[str, ...] = ()
    dropped: File | None = None


class Window(Step[Windowed]):
    stage = "window"
    version = 1
    result = Windowed
    cheap = True

    content: Content
    selection: Selection
    annotations: dict[str, Annotated]
    origins: File
    layout: Layout
    labels: tuple[str, ...]

    def run(self, store: Store) -> Windowed:
        verdicts = self.selection.verdicts(store)
        for name, annotated in self.annotations.items():
            if annotated.min is not None or annotated.max is not None:
                scores = store.read_arrays(annotated.values)["values"].astype(np.float64)
                low, high = (-np.inf if annotated.min is None else annotated.min), annotated.max
                verdicts.drop(name, ~((scores >= low) & (scores <= (np.inf if high is None else high))))
        encoded = {name: [side.lengths(store) for side in text.sides] for name, text in self.content.texts.items()}
        lengths = {
            name: np.sum(text.frame.kept(encoded[name]), axis=0) + text.frame.added
            for name, text in self.content.texts.items()
        }
        if isinstance(self.layout, Pack) and len(lengths) > 1:
            verdicts.drop("longer_than_row", np.sum(list(lengths.values()), axis=0) > self.layout.length)
        whole = np.sum([side for sides in encoded.values() for side in sides], axis=0)
        origins = store.read_arrays(self.origins)
        kept = {split: rows for split in verdicts.splits if len(rows := verdicts.rows(split))}
        return Windowed(
            splits={split: self._plan(rows, whole, lengths, origins, store) for split, rows in kept.items()},
            records=RecordCounts(read=len(whole), kept=sum(map(len, kept.values())), dropped=verdicts.dropped()),
            reasons=tuple(verdicts.reasons),
            dropped=_keep_dropped(verdicts, origins, store),
        )

    def _plan(
        self, rows: Array, whole: Array, lengths: Mapping[str, Array], origins: Mapping[str, Array], store: Store
    ) -> Planned:
        lengths = {name: length[rows] for name, length in lengths.items()}
        documents = np.sum(list(lengths.values()), axis=0)
        plan = plan_rows(self.layout, documents)
        encoded, added = int(whole[rows].sum()), len(rows) * sum(t.frame.added for t in self.content.texts.values())
        values = {name: field for name, field in self.content.fields.items() if isinstance(field, Value)}
        for name, field in values.items():
            lengths[name] = lengths[field.of] if field.of else field.items.lengths(store)[rows]
        return Planned(
            rows=len(plan.offsets) - 1,
            groups=max(len(plan.groups) - 1, 0),
            plan=store.ship_one("plan", arrays.pack(plan.arrays())),
            origins=store.ship_one("origins", arrays.pack({name: _compact(at[rows]) for name, at in origins.items()})),
            kept=store.keep_arrays(rows=_compact(rows)),
            lengths=store.keep_arrays(**{f"of {name}": _compact(length) for name, length in lengths.items()}),
            tokens=TokenCounts(
                encoded=encoded,
                added=added,
                repeated=plan.repeated.sum(dtype=np.int64),
                truncated=encoded + added - documents.sum(),
            ),
            histogram=np.bincount((np.log2(np.maximum(documents, 1)) * BINS_PER_OCTAVE).astype(np.int64)).tolist(),
            labels={name: _count(values[name].items.read(store).take(rows).values) for name in self.labels},
        )

    def guess(self, store: Store) -> Windowed:
        verdicts = self.selection.verdicts(store)
        return Windowed(
            splits={
                split: Planned(rows=1, groups=0, plan=file, origins=file, kept=file, lengths=file)
                for split in verdicts.splits
                if len(verdicts.rows(split)) and (file := self.unknown_file(split))
            }
        )


def _compact(counts: Array) -> Array:
    return counts.astype(np.uint32) if counts.max(initial=0) < 2**32 else counts


def _count(ids: Array) -> dict[int, int]:
    distinct, counts = np.unique(ids, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _keep_dropped(verdicts: Verdicts, origins: Mapping[str, Array], store: Store) -> File | None:
    rows = np.flatnonzero(verdicts.reason != KEPT)
    places = {name: at[rows] for name, at in origins.items()}
    return store.keep_arrays(**places, reason=verdicts.reason[rows]) if len(rows) else None


@dataclass(frozen=True)
class WindowedPart:
    encoded: EncodedPart
    step: Window
    windowed: Windowed


def window_parts(
    job: Job,
    parts: Iterable[EncodedPart],
    select: Selector,
    annotations: Annotations,
    tokenizers: Mapping[str, SavedTokenizer],
    run: Runner,
) -> Iterator[WindowedPart]:
    frames = frame_fields(job, tokenizers)
    # A plan has no padding, and buckets are records with an order beside them.
    layout = job.recipe.layout
    layout = layout.model_copy(update={"pad_id": None}) if isinstance(layout, FixedLayout) else Records()

    def step(encoded: EncodedPart) -> Window:
        return Window(
            **encoded.part.about,
            content=content_of(job, encoded, frames),
            selection=select(encoded.part),
            annotations=annotations(encoded.part),
            origins=encoded.part.stored.origins,
            layout=layout,
            labels=tuple(check.field for check in job.schema.checks if check.values.kind == "names"),
        )

    for (encoded, window), (windowed,) in run.each(((part, step(part)) for part in parts), lambda item: [item[1]]):
        yield WindowedPart(encoded, window, windowed)
