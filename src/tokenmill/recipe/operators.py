"""The operations that a recipe's `clean`, `process` and `annotate` stand for, as one list.

Two kinds are in it that a recipe does not name: `empty` after rewriting, and `held_out` where splits can share a text.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tokenmill.core.settings import TRAIN, Conflict, SourceColumn
from tokenmill.operators.base import Operator
from tokenmill.operators.columns import TEXT, is_of_another_operator
from tokenmill.operators.duplicates.dedup import Dedup, HeldOut
from tokenmill.operators.filters.length import Emptied, SummedLength
from tokenmill.operators.filters.sample import Sample
from tokenmill.operators.operation import Operation, writers_among
from tokenmill.shards.ledger import BAD_RECORD, EMPTY, FORGOTTEN, HELD_OUT, LONGER_THAN_ROW
from tokenmill.sources.settings import Clean


def list_operations(
    clean: Clean,
    process: Sequence[Operator],
    annotate: Mapping[str, Operator],
    source_numbers: Callable[[Sequence[str] | None], frozenset[int]],
    splits: Sequence[frozenset[str]] = (),
    carry: Sequence[SourceColumn] = (),
) -> list[Operation]:
    """In the order that they apply. They have not been resolved yet, and have no text columns.

    `splits` has, for each source, the splits that its records can go to.
    """
    operations: list[Operation] = []
    for listed in [*_cleaning(clean), *_processing(process, clean, splits), *_annotating(annotate)]:
        operation = replace(listed, sources=source_numbers(listed.operator.sources))
        if isinstance(operation.operator, Sample):
            met = (one.operator for one in operations if one.sources & operation.sources)
            operation = replace(operation, operator=operation.operator.after(o for o in met if isinstance(o, Sample)))
        finished = [one for one in operations if not one.deferred]
        writers = {cell.column: found for cell in operation.cells if (found := writers_among(finished, cell.column))}
        operation = replace(operation, links=dict(_links(operation, operations)), writers=writers)
        operations.append(replace(operation, skips_work=_skips_work(operation, operations)))
    named = {writer for operation in operations for writers in operation.writers.values() for writer in writers}
    named.update(writer for column in carry for writer in writers_among(operations, column))
    return [
        replace(one, operator=one.operator.requested()) if named.intersection(one.measures.values()) else one
        for one in operations
    ]


def _cleaning(clean: Clean) -> Iterator[Operation]:
    rules = [
        (clean.min_chars > 0, EMPTY, SummedLength(min=1)),
        (clean.min_chars > 1, "too_short", SummedLength(min=clean.min_chars)),
        (clean.max_chars is not None, "too_long", SummedLength(max=clean.max_chars)),
        (clean.dedup, "duplicate", Dedup()),
    ]
    wanted = ((name, operator) for is_wanted, name, operator in rules if is_wanted)
    for name, operator in wanted:
        yield Operation(operator, f"clean.{name}", name, builtin=True)


def _processing(process: Sequence[Operator], clean: Clean, splits: Sequence[frozenset[str]]) -> Iterator[Operation]:
    """Rewriting can make copies differ, and other texts equal. So splits are compared both before and after it."""
    first_rewrite = next((at for at, operator in enumerate(process) if TEXT in operator.writes()), len(process))
    yield from _named(process, range(first_rewrite), clean)
    if _can_leak(splits, was_rewritten=False):
        yield Operation(HeldOut(), "splits.loaded", HELD_OUT, builtin=True)
    if first_rewrite == len(process):
        return
    yield from _named(process, range(first_rewrite, len(process)), clean)
    if clean.min_chars:  # for the records that had nothing but white space to lose
        yield Operation(SummedLength(min=1), "process.empty", EMPTY)
    if _can_leak(splits, was_rewritten=True):
        yield Operation(HeldOut(), "splits.rewritten", HELD_OUT)


def _named(process: Sequence[Operator], numbers: range, clean: Clean) -> Iterator[Operation]:
    for number in numbers:
        operator, key = process[number], f"process.{number}"
        name = operator.name or operator.kind_name
        yield Operation(operator, key, name)
        if clean.min_chars and TEXT in operator.writes():
            yield Operation(Emptied(by=name, sources=operator.sources), f"{key}.{EMPTY}", EMPTY)


def _can_leak(splits: Sequence[frozenset[str]], *, was_rewritten: bool) -> bool:
    """Whether train and another split can have equal texts. A share draws equal texts alike, as they were loaded."""
    every = frozenset[str]().union(*splits)
    return TRAIN in every and len(every) > 1 and (was_rewritten or len(set(splits)) > 1)


def _annotating(annotate: Mapping[str, Operator]) -> Iterator[Operation]:
    for name, operator in annotate.items():
        yield Operation(operator, f"annotate.{name}", name, deferred=True)


def _links(reader: Operation, earlier: Sequence[Operation]) -> Iterator[tuple[str, str]]:
    """Each column of another operator that one names, and what parts call it. The nearest writer counts."""
    operators = [*reader.operator.helpers(), reader.operator]
    named = [name for operator in operators for name in operator.reads()]
    for name in [*named, *(rule.column for rule in reader.rules.values())]:
        if not (isinstance(name, str) and is_of_another_operator(name)):
            continue
        owner, _, column = name.partition(".")
        writers = [one for one in earlier if one.name == owner and not one.deferred and f".{column}" in one.writes]
        if not writers:
            raise Conflict(reader.recipe_key, f"it reads the column {name!r}, which no operator before it writes")
        if not reader.sources <= writers[-1].sources:
            problem = f"it reads {name!r}, which {writers[-1].recipe_key} writes only for some of its sources"
            raise Conflict(reader.recipe_key, f"{problem}. Give both the same `sources`")
        yield name, writers[-1].name_in_part(f".{column}")


def _skips_work(operation: Operation, earlier: Sequence[Operation]) -> bool:
    """Whether later stages may leave out the records that it drops.

    They may not if other parts have a say in which those are. That is so for a comparison or a ranking, and after one
    for whatever was given only the records that were left. Nor is it worth it for `clean`, which drops few.
    """
    if operation.builtin or operation.deferred or operation.spans_parts:
        return False
    follows_such = any(one.spans_parts for one in earlier)
    reads_others = bool(operation.links or operation.writers)
    skips_dropped = any(one.skips_dropped() for one in (operation.operator, operation.meets) if one)
    return not (follows_such and (skips_dropped or reads_others))


OWN_REASONS = (
    BAD_RECORD,
    FORGOTTEN,
    *(rule.name for rule in _cleaning(Clean(min_chars=2, max_chars=2, dedup=True))),
    HELD_OUT,
    LONGER_THAN_ROW,
)
"""The reasons that the ledger has without any operator that a recipe names."""
