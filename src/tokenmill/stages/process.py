"""The stage `process`: applies a recipe's operators, which add columns and masks to parts, and rewrite their text.

An operator is applied to a part in three moves: its helpers run, it computes, and its rules become masks. Most
operators make all three at once, in `process_part`. For the others, `process_part` only runs the helpers. A comparison
then has its shuffle, and `_conclude` does the rest. A model computes in `start_scoring`, and `add_scores` follows.
A ranking computes in `process_part` too, but its masks wait for the cuts of the whole corpus.
"""

from collections.abc import Sequence
from typing import TypeVar

from tokenmill.core.errors import InputError
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.delivery import Delivery, Receive
from tokenmill.engine.group import Collection
from tokenmill.engine.masks import ALL_RECORDS, Mask, Select
from tokenmill.engine.part import Part, PartColumn, Received, Visit
from tokenmill.engine.runner import Runner
from tokenmill.engine.shuffle import Shuffle
from tokenmill.engine.splits import TrainColumn
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.composing import detail_of
from tokenmill.operators.base import Operator
from tokenmill.operators.cells import Measures, cells_in, when_of
from tokenmill.operators.columns import (
    CUT,
    EMPTIED,
    IN_TRAIN,
    MEETS,
    OUTRANKED,
    RECEIVED,
    TEXT,
    VALUE,
    Cell,
    ColumnName,
    name_in_batch,
)
from tokenmill.operators.comparison import Comparison
from tokenmill.operators.hash_text import CHARACTERS, HASHES, LOADED_CHARACTERS, LOADED_HASHES, HashText
from tokenmill.operators.operation import Operation
from tokenmill.stages.compute import VIEWS, Compute, Computed, FieldView
from tokenmill.stages.rank import ByValue, Search, find_cuts, rank

P = TypeVar("P", bound=Part)


def process(run: Runner, parts: Collection[P], operations: Sequence[Operation]) -> Collection[P]:
    """Apply some operations. Neighbours share their tasks, as far as one that spans parts or needs a GPU."""
    together: list[Operation] = []
    for operation in operations:
        operator = operation.operator
        together.append(operation)
        if _is_applied_at_once(operation):
            continue
        if len(together) > 1 or operator.helpers() or operator.ranking() or operator.when:
            about = "" if together[0] is operations[0] else f"input to {operation.name}"
            parts = run.map("process", process_part, parts, together, about=about, light=_is_light(together))
        together = []
        if isinstance(operator, Comparison):
            shuffle = Shuffle(run, parts, operation.candidates, operator.count_keys, operation.name)
            deliveries = shuffle.run(operator.rounds, operation.recipe_key)
            light = not operation.rewrites
            parts = run.map("process", _conclude, parts, deliveries, operation, about=operation.name, light=light)
        elif operator.ranking():
            cuts = find_cuts(run, parts, ByValue(operation))
            parts = run.map("process", _add_ranks, parts, cuts, operation, about=operation.name, light=True)
        else:
            parts = add_scores(run, parts, start_scoring(run, parts, operation), operation)
    if not together:
        return parts
    about = "" if together[0] is operations[0] else together[0].name
    return run.map("process", process_part, parts, together, about=about, light=_is_light(together))


def start_scoring(run: Runner, parts: Collection[P], operation: Operation) -> Collection[Computed]:
    """Start a model on all the parts. It works while the flow goes on, until `add_scores` needs its results."""
    return run.map("annotate", _compute_own, parts, operation, about=operation.name, gpu=True)


def add_scores(run: Runner, parts: Collection[P], scores: Collection[Computed], operation: Operation) -> Collection[P]:
    return run.map("process", _add_score, parts, scores, operation, about=operation.name, light=True)


def _is_applied_at_once(operation: Operation) -> bool:
    return not (operation.spans_parts or operation.operator.wants_gpu)


def _is_light(operations: Sequence[Operation]) -> bool:
    """The rules of `clean` only point at what loading has found."""
    return all(operation.builtin or operation.operator.wants_gpu for operation in operations)


def process_part(run: StepRunner, part: P, operations: Sequence[Operation]) -> P:
    """Apply some operations to one part. Of a comparison or a model, which comes last, only the helpers run."""
    for operation in operations:
        part = _with_when(run, part, operation)
        if operation.covers(part):
            for helper in operation.operator.helpers():
                part = _run_helper(run, part, operation, helper)
        if _is_applied_at_once(operation):
            part = _apply(part, operation, _compute_own(run, part, operation))
        elif operation.operator.ranking() and operation.covers(part):
            part = _with_columns(part, operation, operation.operator, _compute_own(run, part, operation))
    return part


def _with_when(run: StepRunner, part: P, operation: Operation) -> P:
    """The part with the column that says which records meet an operation's `when`."""
    if not (operation.meets and operation.covers(part)) or when_of(part, operation.recipe_key):
        return part
    return _run_helper(run, part, operation, operation.meets)


def _compute_own(run: StepRunner, part: Part, operation: Operation) -> Computed:
    if not (operation.covers(part) and operation.operator.writes()):
        return Computed()
    return _compute(run, _with_when(run, part, operation), operation, operation.operator)


def _add_score(run: StepRunner, part: P, computed: Computed, operation: Operation) -> P:
    return _apply(_with_when(run, part, operation), operation, computed)


def _add_ranks(run: StepRunner, part: P, cuts: Search, operation: Operation) -> P:
    if not (ranked := rank(run, part, ByValue(operation), cuts)):
        return _visited(part, part, operation)
    files = {OUTRANKED: ranked.outranked, CUT: ranked.cut}
    columns = {operation.name_in_part(name): ArrayColumn(file=file) for name, file in files.items()}
    return _visited(part, _with_masks(part.with_columns(columns), operation), operation)


def _conclude(run: StepRunner, part: P, delivery: Delivery, operation: Operation) -> P:
    """Apply a comparison to a part, given what the shuffle has sent back to it."""
    if not operation.covers(part):
        return _visited(part, part, operation)
    received = run.cached(Receive(label=part.label, delivery=delivery))
    if not (received.count or operation.rewrites or set(operation.operator.on_request) & set(operation.writes)):
        # Without a mask, the later steps have the keys that they would have without this operator.
        return _visited(part, part, operation)
    return _apply(part, operation, _compute(run, part, operation, operation.operator, received), received)


def _run_helper(run: StepRunner, part: P, operation: Operation, helper: Operator) -> P:
    # Loading hashes the fields that it composes last, and a hash depends on the order.
    if isinstance(helper, HashText) and list(_texts(part, operation.columns).items()) == list(part.loaded.items()):
        found = {HASHES: part.columns[LOADED_HASHES], CHARACTERS: part.columns[LOADED_CHARACTERS]}
        return part.with_columns({operation.name_in_part(name): column for name, column in found.items()})
    return _with_columns(part, operation, helper, _compute(run, part, operation, helper))


def _compute(
    run: StepRunner, part: Part, operation: Operation, operator: Operator, received: Received | None = None
) -> Computed:
    """What an operation's operator, or one of its helpers, computes for a part."""

    def column(name: ColumnName) -> PartColumn | TrainColumn | Received | FieldView | Measures:
        if isinstance(name, Cell):
            return cells_in(part, name.column, operation.writers_of(name))
        if name == RECEIVED and received is not None:
            return received
        if name == IN_TRAIN:
            return TrainColumn(hashes=part.hashes, splitting=part.splitting)
        view, _, field = str(name).rpartition(" of ")
        if view in VIEWS:
            return FieldView(details=part.column(detail_of(field), TextColumn), view=view)
        return part.columns[operation.name_in_part(name)]

    about, reads, subset = part.about(operation.name), operator.reads(), ALL_RECORDS
    skips_dropped = operator.skips_dropped() and not operation.deferred
    # Other helpers' columns need not be row-aligned, and a comparison has chosen its records already.
    takes_subset = (operator is operation.operator or skips_dropped) and received is None
    when = when_of(part, operation.recipe_key) if takes_subset else ()
    if skips_dropped or when:
        masks = (*(part.masks if skips_dropped else ()), *when)
        subset = run.cached(Select(**about, masks=masks, records=part.records))
    chats = _chats(operation) if TEXT in operator.writes() else {}
    step = Compute(
        **about,
        libraries=operator.libraries,
        operator=operator,
        texts=tuple(_texts(part, operation.columns).values()) if TEXT in reads else (),
        messages={position: part.column(name, TextColumn) for position, name in chats.items()},
        columns={name_in_batch(name): column(name) for name in reads if name != TEXT},
        subset=subset,
        records=part.records,
        origins=part.origins,
        recipe_key=operation.recipe_key,
        device=run.device,
        processes=run.processes,
    )
    return run.cached(step)


def _apply(part: P, operation: Operation, computed: Computed, received: Received | None = None) -> P:
    """The part with an operator's columns, and a mask for each of its rules."""
    if not operation.covers(part):
        return _visited(part, part, operation)
    after = _with_columns(part, operation, operation.operator, computed)
    return _visited(part, _with_masks(after, operation), operation, received)


def _with_masks(part: P, operation: Operation) -> P:
    if any(
        isinstance(part.columns[operation.name_in_part(one.column)], TextColumn) for one in operation.rules.values()
    ):
        raise InputError(
            f"{operation.recipe_key}: {operation.name} gives strings, but min and max are for numbers. "
            f"Test it in a later `where`, with column: {operation.name}."
        )
    reserved = part.splitting.reserved
    masks = (
        Mask(
            reason=reason,
            column=part.column(operation.name_in_part(rule.column), ArrayColumn),
            min=rule.min,
            max=rule.max,
            among=part.column(operation.name_in_part(MEETS), ArrayColumn) if operation.meets else None,
            spares=reserved.column if reserved and rule.is_quota else None,
            shows_value=rule.shows_value and not operation.builtin,
            shown=part.column(operation.name_in_part(VALUE), ArrayColumn) if rule.column == OUTRANKED else None,
            skips_work=operation.skips_work,
            is_late=operation.deferred,
        )
        for reason, rule in operation.rules.items()
    )
    return part.with_masks(*masks)


def _with_columns(part: P, operation: Operation, operator: Operator, computed: Computed) -> P:
    columns = {operation.name_in_part(name): computed.column(name) for name in operator.writes() if name != TEXT}
    if computed.edits:
        columns[operation.name_in_part(EMPTIED)] = computed.column(EMPTIED)
        edits = zip([*operation.columns, *_chats(operation).values()], computed.edits, strict=True)
        columns |= {name: part.column(name, TextColumn).edited(edit) for name, edit in edits if edit}
    return part.with_columns(columns)


def _visited(before: P, after: P, operation: Operation, received: Received | None = None) -> P:
    """The part `after` an operation, with a note for the report of what that did."""
    visit = Visit(
        first_mask=len(before.masks),
        stop_mask=len(after.masks),
        before=_texts(before, operation.columns),
        after=_texts(after, list(after.loaded)),
        received=received,
    )
    return after.model_copy(update={"visits": {**after.visits, operation.recipe_key: visit}})


def _texts(part: Part, names: Sequence[str]) -> dict[str, TextColumn]:
    return {name: part.column(name, TextColumn) for name in names}


def _chats(operation: Operation) -> dict[int, str]:
    """The column that has the messages of each of its chat fields, by that field's position in its text."""
    fields = enumerate(operation.columns)
    return {position: detail_of(name) for position, name in fields if name in operation.conversations}
