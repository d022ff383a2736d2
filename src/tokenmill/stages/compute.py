"""The one step that every operator's `compute` runs in."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import InstanceOf

from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.core.runtime import Device
from tokenmill.core.storage.columns import ArrayColumn, RaggedColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import Edit, TextColumn
from tokenmill.engine.masks import Subset
from tokenmill.engine.part import Origins, PartColumn, Received
from tokenmill.engine.splits import TrainColumn
from tokenmill.engine.step import Step
from tokenmill.fields.chat.comparing import dialogues, identities
from tokenmill.fields.chat.rewriting import rewrite_conversations
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import Measures
from tokenmill.operators.columns import (
    CHANGED,
    DIALOGUE,
    EMPTIED,
    IDENTITY,
    LOSS_MASK,
    TEXT,
    Batch,
    Columns,
)
from tokenmill.operators.rewrites.rewrite import Rewrite

VIEWS: dict[str, Callable[[Texts], Texts]] = {DIALOGUE: dialogues, IDENTITY: identities, LOSS_MASK: lambda spans: spans}
_STARTS_OF_WIDE_SPACES = (0xC2, 0xE1, 0xE2, 0xE3)
"""The first bytes of the white space that is not in ASCII."""


class FieldView(Frozen):
    """A column that is worked out from a field's details when it is read."""

    details: TextColumn
    view: str

    def read(self, store: Store) -> Texts:
        return VIEWS[self.view](self.details.read(store))


class Computed(Frozen):
    """What an operator has written for one part. All its plain `arrays` share a file."""

    arrays: File | None = None
    others: dict[str, TextColumn | RaggedColumn] = {}
    edits: tuple[Edit | None, ...] = ()
    """If it rewrites: one for each of the step's `texts`, and then for its `messages`. None has changed nothing."""

    def column(self, name: str) -> PartColumn:
        if name in self.others:
            return self.others[name]
        assert self.arrays is not None
        return ArrayColumn(file=self.arrays, name=name)


class Compute(Step[Computed]):
    """Gives an operator a batch of one part's records, and stores its columns with an entry for every record."""

    version = 3
    result = Computed
    unkeyed = frozenset({"operator", "records", "origins", "recipe_key", "device", "processes"})

    operator: InstanceOf[Operator]
    texts: tuple[TextColumn, ...]
    messages: dict[int, TextColumn] = {}
    """If it rewrites: the messages of each chat field, by the field's position in `texts`."""
    columns: dict[str, PartColumn | TrainColumn | Received | FieldView | Measures]
    subset: Subset
    records: int
    origins: Origins
    recipe_key: str
    device: Device
    processes: int

    @property
    def stage(self) -> str:  # type: ignore[override]
        return self.operator.stage or "process"

    @property
    def counted(self) -> bool:  # type: ignore[override]
        return self.operator.stage is not None

    @property
    def cheap(self) -> bool:  # type: ignore[override]
        return self.operator.cheap

    def keyed(self) -> dict[str, Any]:
        # An operator that reads nothing gives the same for every part.
        records = self.records if self.texts or self.columns else None
        return super().keyed() | {"operator": [type(self.operator).__name__, self.operator.keyed()], "records": records}

    def run(self, store: Store) -> Computed:
        batch = Batch(
            store=store,
            texts=self.texts,
            columns=self.columns,
            rows=self.subset.rows(self.records, store),
            records_in_part=self.records,
            origins=self.origins,
            recipe_key=self.recipe_key,
            device=self.device,
            processes=self.processes,
        )
        try:
            columns = self._rewrite_messages(batch) if self.messages else self.operator.compute(batch)
        except RecordError as error:
            raise InputError(f"{batch.origin(error.row)}: {self.recipe_key}: {error.cause}") from None
        if missing := set(self.operator.writes()) - set(columns):
            raise TypeError(f"{type(self.operator).__name__}.compute did not return {sorted(missing)}.")
        if isinstance(texts := columns.get(TEXT), Sequence):
            rewritten = zip(batch.fields, texts, strict=False)  # the messages come after the fields
            columns = {**columns, EMPTIED: np.any([_emptied(old, new) for old, new in rewritten], axis=0)}
        return self._put(columns, batch, store)

    def _rewrite_messages(self, batch: Batch) -> Columns:
        assert isinstance(self.operator, Rewrite), "a recipe lets no other operator rewrite a conversation"
        fields, messages, changes = [], [], []
        for position, given in enumerate(batch.fields):
            if position in self.messages:
                old_messages = batch.narrowed(self.messages[position].read(batch.store))
                texts, new_messages, changed = rewrite_conversations(given, old_messages, self.operator.rewrite_all)
                messages.append(new_messages)
            else:
                texts, changed = self.operator.rewrite_all(given)
            fields.append(texts)
            changes.append(changed)
        return {TEXT: [*fields, *messages], CHANGED: np.any(changes, axis=0).astype(np.uint8)}

    def _put(self, columns: Columns, batch: Batch, store: Store) -> Computed:
        arrays: dict[str, Array] = {}
        others: dict[str, TextColumn | RaggedColumn] = {}
        edits: list[Edit | None] = []
        for name, values in columns.items():
            if isinstance(values, Texts):
                others[name] = TextColumn.put(self._spread_ragged(values, batch), store, bulk=False)
            elif isinstance(values, Ragged):
                others[name] = RaggedColumn.put(self._spread_ragged(values, batch), store)
            elif isinstance(values, np.ndarray):
                arrays[name] = self._spread(values.astype(np.uint8) if values.dtype == bool else values, batch)
            else:
                edits = [_edit(old, new, batch, store) for old, new in zip(self._old_texts, values, strict=True)]
        return Computed(arrays=store.put_arrays(**arrays) if arrays else None, others=others, edits=tuple(edits))

    @property
    def _old_texts(self) -> Sequence[TextColumn]:
        return [*self.texts, *self.messages.values()]

    def _spread(self, values: Array, batch: Batch) -> Array:
        """A column for the whole part. The records that were not in the batch get NaN, or 0."""
        if len(batch) == self.records:
            return values
        whole = np.full((self.records, *values.shape[1:]), np.nan if values.dtype.kind == "f" else 0, values.dtype)
        whole[batch.rows] = values
        return whole

    def _spread_ragged(self, values: Any, batch: Batch) -> Any:
        return values if len(batch) == self.records else values.spread(batch.rows, self.records)

    def estimate(self, store: Store) -> Computed:
        """Rewriting is taken to leave the size of a text as it is."""
        before = self._old_texts if TEXT in self.operator.writes() else []
        files = [self.unknown_file(str(number)) for number in range(len(before))]
        edits = (
            Edit(digest=file.digest, size=old.size, lengths=file, file=file, is_whole=True)
            for file, old in zip(files, before, strict=True)
        )
        return Computed(arrays=self.unknown_file(), edits=tuple(edits))


def _emptied(old: Texts, new: Texts) -> Array:
    """True for each text that has only white space now, and had more."""
    first_bytes = np.zeros(len(new), np.uint8)
    first_bytes[new.lengths > 0] = new.values[new.offsets[:-1][new.lengths > 0]]
    emptied = np.zeros(len(new), bool)
    for row in np.flatnonzero((first_bytes <= ord(" ")) | np.isin(first_bytes, _STARTS_OF_WIDE_SPACES)).tolist():
        emptied[row] = not new.string(row).strip() and bool(old.string(row).strip())
    return emptied


def _edit(old: TextColumn, new: Texts, batch: Batch, store: Store) -> Edit | None:
    """What gives the batch's records their new texts, if any differs."""
    whole = old.read(store)
    given = batch.narrowed(whole)
    if np.array_equal(given.offsets, new.offsets) and np.array_equal(given.values, new.values):
        return None
    if len(batch) < len(whole):
        places = np.arange(len(whole))
        places[batch.rows] = len(whole) + np.arange(len(batch))
        new = Texts.join([whole, new]).take(places)
    return old.put_edit(new, store)
