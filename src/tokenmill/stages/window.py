"""Window: choose a part's records, and plan each split's rows from their lengths. No token is copied.

This is the one place where records are dropped: the operators before it have only attached masks.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage import arrays
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store, files_in
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import KEPT
from tokenmill.engine.part import Origins
from tokenmill.engine.runner import Runner
from tokenmill.engine.splits import Selection, Verdicts
from tokenmill.engine.step import R, Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.base import MaskedField
from tokenmill.fields.content import Content
from tokenmill.recipe.schema import Schema
from tokenmill.shards.layouts import AnyLayout
from tokenmill.shards.ledger import BAD_RECORD, LONGER_THAN_ROW, NO_LOSS, RecordCounts, TokenCounts
from tokenmill.stages.parts import Accounts, Carried, DraftShard, EncodedPart, Lengths, WindowedPart

TOO_LONG = "too_long"
"""The reason to drop a record that `max_length` leaves nothing to learn."""


class Windowed(Frozen):
    shards: dict[str, DraftShard]
    accounts: Accounts = Accounts()


class Fitted(NamedTuple):
    """Each record's length in each text field; that of those that are too long, else 0; and the bad ones' causes."""

    lengths: dict[str, Array]
    misfits: Array
    causes: File | None


class FitStep(Step[R]):
    """A step that needs to know which records become rows. `skipped` lists those that encoding found to be bad."""

    cheap = True

    content: Content
    selection: Selection
    skipped: tuple[File, ...] = ()
    layout: AnyLayout

    def fit(self, verdicts: Verdicts, store: Store) -> Fitted:
        """Add to the verdicts what only the ids can tell."""
        causes = self._skip_faults(verdicts, store)
        lengths = {name: text.lengths(store) for name, text in self.content.texts.items()}
        return Fitted(lengths, self._drop_misfits(verdicts, lengths, store), causes)

    def _skip_faults(self, verdicts: Verdicts, store: Store) -> File | None:
        """Drop the `skipped` records as bad, and list the row and the cause of each."""
        lists: Any = map(store.read_json, self.skipped)
        causes = {row: cause for listed in lists for row, cause in listed if verdicts.reason[row] == KEPT}
        if not causes:
            return None
        verdicts.drop(BAD_RECORD, np.isin(np.arange(len(verdicts.reason)), list(causes)))
        return store.put_json(sorted(causes.items()))

    def _drop_misfits(self, verdicts: Verdicts, lengths: Mapping[str, Array], store: Store) -> Array:
        """Drop the records that fit no row, or teach nothing. Gives the length of those that are too long, else 0."""
        was_kept, total = verdicts.reason == KEPT, np.sum(list(lengths.values()), axis=0)
        misfits = np.zeros_like(total)
        if (longest := self.layout.longest_record(whole=self.content.is_whole)) is not None:
            verdicts.drop(LONGER_THAN_ROW, total > longest)
            misfits = np.where(total > longest, total, 0)
        if (untaught := self.content.teaches_nothing(store, joined=bool(self.layout.row_length))) is not None:
            for text in (text for text in self.content.texts.values() if text.mask):
                verdicts.drop(TOO_LONG, too_long := untaught & text.lost_to_cut(store))
                misfits = np.maximum(misfits, np.where(too_long, text.encoded(store), 0))
            verdicts.drop(NO_LOSS, untaught)
        return np.where(was_kept, misfits, 0)


class Window(FitStep[Windowed]):
    """`faults` list the records that could not be encoded, and fail the run if they are kept.

    `labels` are the fields whose values are counted.
    """

    stage = "window"
    version = 4
    result = Windowed

    faults: tuple[File, ...]
    origins: Origins
    labels: tuple[str, ...]
    carried: Carried | None = None
    sizes: dict[str, tuple[ArrayColumn, RaggedColumn]] = {}
    """The bytes and the ids of each column of text."""

    def keyed(self) -> dict[str, Any]:
        return super().keyed() | {"origins": self.origins.file.digest}

    def run(self, store: Store) -> Windowed:
        verdicts = self.selection.verdicts(store)
        self._refuse_faults(verdicts, store)
        origins = store.read_arrays(self.origins.file)
        lengths, misfits, causes = self.fit(verdicts, store)
        is_kept = verdicts.reason == KEPT
        kept = {split: records for split in verdicts.splits if len(records := verdicts.kept_in(split))}
        counts = RecordCounts(read=len(verdicts.reason), kept=sum(map(len, kept.values())), dropped=verdicts.dropped())
        return Windowed(
            shards={split: self._plan(records, lengths, origins, store) for split, records in kept.items()},
            accounts=Accounts(
                records=counts,
                reasons=tuple(verdicts.reasons),
                dropped=_put_dropped(verdicts, misfits, store),
                causes=causes,
                too_long=Lengths.of(misfits[misfits > 0]),
                kept_text={
                    name: (sizes.read(store)[is_kept].sum(), ids.lengths(store)[is_kept].sum())
                    for name, (sizes, ids) in self.sizes.items()
                },
            ),
        )

    def _refuse_faults(self, verdicts: Verdicts, store: Store) -> None:
        for file in self.faults:
            listed: Any = store.read_json(file)
            for record, cause in listed:
                if verdicts.reason[record] == KEPT:
                    raise InputError(f"{self.origins.of(record, store)}: {cause}")

    def _plan(
        self, records: Array, lengths: Mapping[str, Array], origins: Mapping[str, Array], store: Store
    ) -> DraftShard:
        lengths, texts = {name: length[records] for name, length in lengths.items()}, self.content.texts
        documents = np.sum(list(lengths.values()), axis=0)
        plan = whole_plan = self.layout.plan(documents)
        if self.layout.row_length and self.content.is_masked:
            plan = self.layout.without_untrained(plan, self.content.loss_marks(records, store))
        encoded = sum(int(text.encoded(store)[records].sum()) for text in texts.values())
        added = sum(int(text.added(store)[records].sum()) for text in texts.values())
        repeated = int(plan.repeated.sum(dtype=np.int64))
        placed = documents.sum() - (whole_plan.count_new_tokens() - plan.count_new_tokens())
        values = self.content.values
        for name, value in values.items():
            lengths[name] = lengths[value.of] if value.of else value.numbers.lengths(store)[records]
        places = {key: _compact(at[records]) for key, at in origins.items()}
        places |= self.carried.arrays(records, store) if self.carried else {}
        return DraftShard(
            rows=len(plan),
            groups=max(len(plan.groups) - 1, 0),
            plan=store.publish_one("plan", arrays.pack(plan.arrays())),
            origins=store.publish_one("origins", arrays.pack(places)),
            kept=store.put_arrays(records=_compact(records)),
            lengths=store.put_arrays(**{f"of {name}": _compact(length) for name, length in lengths.items()}),
            tokens=TokenCounts(encoded=encoded, added=added, repeated=repeated, truncated=encoded + added - placed),
            document_lengths=Lengths.of(documents),
            labels={name: _count(values[name].numbers.read(store).take(records).values) for name in self.labels},
            loss={name: text.loss_counts(records, store) for name, text in self.content.texts.items() if text.mask},
        )

    def estimate(self, store: Store) -> Windowed:
        """It tells which splits get a shard, going by the columns that exist."""
        splitting, unsure = self.selection.splitting, tuple[str, ...]()
        if (reserved := splitting.reserved) and not store.has(reserved.column.file):
            splitting, unsure = splitting.model_copy(update={"reserved": None}), reserved.splits
        known = tuple(mask for mask in self.selection.masks if all(map(store.has, files_in(mask))))
        verdicts = self.selection.model_copy(update={"masks": known, "splitting": splitting}).verdicts(store)
        return Windowed(
            shards={
                split: DraftShard(rows=1, groups=0, plan=file, origins=file, kept=file, lengths=file)
                for split in (*unsure, *verdicts.splits)
                if (split in unsure or len(verdicts.kept_in(split))) and (file := self.unknown_file(split))
            }
        )


def _compact(counts: Array) -> Array:
    return counts.astype(np.uint32) if counts.max(initial=0) < 2**32 else counts


def _count(ids: Array) -> dict[int, int]:
    distinct, counts = np.unique(ids, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _put_dropped(verdicts: Verdicts, misfits: Array, store: Store) -> File | None:
    if not len(rows := np.flatnonzero(verdicts.reason != KEPT)):
        return None
    return store.put_arrays(row=_compact(rows), reason=verdicts.reason[rows], length=_compact(misfits[rows]))


def content_of(schema: Schema, part: EncodedPart) -> Content:
    """What a part's rows are made of: each field's ids in their frame, or its numbers."""
    recipe, texts = schema.of_source(part.source).recipe, {}
    for name, field in recipe.token_fields.items():
        ids = [part.encoded[column].numbers for column in field.source_columns(name)]
        texts[name] = field.content(ids, part.frames[name])
        if isinstance(field, MaskedField) and (mask := part.encoded[name].mask):
            texts[name] = field.masked(texts[name], mask, recipe.layout.longest_record(whole=True))
    values = {name: field.content(part.encoded[name].numbers) for name, field in recipe.value_fields.items()}
    return Content(texts=texts, values=values)


def window(run: Runner, schema: Schema, parts: Collection[EncodedPart]) -> Collection[WindowedPart]:
    return run.map("window", window_part, parts, schema)


def _faults(schema: Schema, part: EncodedPart, *, are_skipped: bool) -> tuple[File, ...]:
    """A conversation or some ids that encoding refuses are a bad record. A text that the tokenizer refuses is not."""
    skips = schema.recipe.clean.bad_records == "skip"
    return tuple(one.faults for one in part.encoded.values() if one.faults and bool(skips and one.mask) == are_skipped)


def fit_fields(schema: Schema, part: EncodedPart) -> dict[str, Any]:
    """The fields of a `FitStep` for this part."""
    return {
        "content": content_of(schema, part),
        "selection": part.selection,
        "skipped": _faults(schema, part, are_skipped=True),
        "layout": schema.recipe.layout.for_planning(),
    }


def window_part(run: StepRunner, part: EncodedPart, schema: Schema) -> WindowedPart:
    """The part, with a planned shard for each split that it has records of."""
    step = Window(
        **part.about(),
        **fit_fields(schema, part),
        faults=_faults(schema, part, are_skipped=False),
        origins=part.origins,
        labels=part.label_fields,
        carried=Carried.of(part, schema),
        sizes={name: (one.sizes, one.numbers) for name, one in part.encoded.items() if one.sizes},
    )
    windowed = run.cached(step)
    return part.extended(WindowedPart, shards=windowed.shards, accounts=windowed.accounts)
