"""A group: consecutive parts that one task works on. A flow holds groups, and never all of a large build's parts.

In a small build a group holds its part, and there is one for each. In a large one it refers to a file with a line of
JSON for each part, which tasks go through a few at a time. No result depends on how the parts are grouped.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import chain, islice, pairwise, starmap
from typing import Annotated, Any, Self, get_type_hints

from blake3 import blake3
from pydantic import Field, create_model

from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Array
from tokenmill.core.storage import arrays
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.bundles import on_bundle
from tokenmill.engine.part import Part, whole_corpus
from tokenmill.engine.performer import Performer, made_by
from tokenmill.engine.results import Copies, Vocabulary
from tokenmill.engine.stage import Bundle, Context, Product

_PARTS_AT_ONCE = 32
# All the parts of a group have these alike, so its file leaves them out.
_SHARED = {"store", "vocabulary", "copies", *(field.name for field in fields(Product))}


class Contents(Frozen):
    """A group's parts, which are `held` or in a `file`. How many each source has.

    Then their records, good and bad, and the bytes of their text.
    """

    label: str
    sources: dict[int, int]
    records: int
    rejects: int
    size: int
    file: File | None = None
    held: Annotated[tuple[Any, ...], Field(exclude=True)] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Group(Bundle):
    """Some parts, and what they all have alike."""

    contents: Contents
    vocabulary: Vocabulary | None = None
    copies: tuple[Copies, ...] = ()
    """Kept apart from the parts: they name lines in other groups' files, which move whenever those are edited."""

    @classmethod
    def of(cls, parts: Sequence[Part]) -> Self:
        contents = _contents(list(map(_summary, parts)), held=parts)
        return cls(label=contents.label, contents=contents, vocabulary=parts[0].vocabulary, made_by=made_by(parts))

    def __len__(self) -> int:
        return sum(self.contents.sources.values())

    def items(self, store: Store) -> Iterator[Part]:
        return self.parts(store)

    def parts(self, store: Store, numbers: Iterable[int] | None = None) -> Iterator[Part]:
        """All of them, or those with these numbers."""
        lines = bytes(store.read(self.contents.file)).splitlines() if self.contents.file else None
        for number in range(len(self)) if numbers is None else numbers:
            copies = tuple(some.model_copy(update={"part": some.part + number}) for some in self.copies)
            if lines is None:
                part: Part = self.contents.held[number]
                yield replace(part, copies=part.copies + copies, made_by=self.made_by)
            else:
                keys = vars(_stored_part().model_validate_json(lines[number]))
                yield Part(**keys, store=store, vocabulary=self.vocabulary, copies=copies, made_by=self.made_by)

    def without_copies(self) -> Self:
        return replace(self, copies=()) if self.copies else self

    def through(self, work: Callable[..., Any], build: Context, shared: Sequence[Any]) -> list["Group"]:
        groups = groups_from(self.without_copies(), 1, work, build, shared)
        given = (replace(one, outcomes=frozenset()) for one in shared if isinstance(one, Vocabulary))
        return [replace(group, vocabulary=next(given, self.vocabulary), copies=self.copies) for group in groups]


class Arrays(Frozen):
    """Named arrays that work on a group gives the flow. Like the group's parts, they are `held` or in a `file`."""

    file: File | None = None
    held: Annotated[Any, Field(exclude=True)] = None

    @classmethod
    def of(cls, named: Mapping[str, Array], group: Group, store: Store) -> Self:
        return cls(file=store.keep_arrays(**named)) if group.is_large else cls(held=dict(named))

    def read(self, store: Store, prefix: str = "") -> dict[str, Array]:
        """Those whose names start with the prefix, without it."""
        named = arrays.unpack(bytes(store.read(self.file))) if self.file else self.held
        return {name.removeprefix(prefix): array for name, array in named.items() if name.startswith(prefix)}


def groups_from(
    bundle: Bundle, most: int, work: Callable[..., Any], build: Context, shared: Sequence[Any]
) -> list[Group]:
    """The parts that a stage's function makes of a bundle's items, in at `most` so many groups."""
    step = on_bundle(work.__name__, _work_in_turns, bundle, most, work, build, *shared)
    made: list[Contents] = build.performer.perform(step).value
    return [Group(label=contents.label, code=bundle.code, contents=contents) for contents in made]


def _work_in_turns(
    steps: Performer, bundle: Bundle, most: int, work: Callable[..., Any], build: Context, *shared: Any
) -> list[Contents]:
    items = bundle.items(steps.store)
    turns = iter(lambda: list(islice(items, _PARTS_AT_ONCE)), [])
    parts = chain.from_iterable(work(build.using(steps), some, *shared) for some in turns)
    return pack(parts, steps.store if bundle.is_large else None, most)


def pack(parts: Iterable[Part], store: Store | None, most: int = 1) -> list[Contents]:
    """Parts as the contents of at `most` so many groups: in the store, or without one in memory."""
    items, summaries = list[Any](), list[_Summary]()
    for part in parts:
        items.append(_line_of(part) if store else part)
        summaries.append(_summary(part))
    runs = min(len(items), most)
    slices = starmap(slice, pairwise(run * len(items) // runs for run in range(runs + 1)))
    if store is None:
        return [_contents(summaries[run], held=items[run]) for run in slices]
    return [_contents(summaries[run], file=store.keep(items[run])) for run in slices]


def _line_of(part: Part) -> bytes:
    stored = _stored_part()
    keys = {name: getattr(part, name) for name in stored.model_fields}
    return stored.model_construct(**keys).model_dump_json().encode() + b"\n"


@cache
def _stored_part() -> type[Frozen]:
    types = get_type_hints(Part)
    keys: dict[str, Any] = {field.name: (types[field.name], ...) for field in fields(Part) if field.name not in _SHARED}
    model: type[Frozen] = create_model("StoredPart", __base__=Frozen, **keys)
    model.model_rebuild()
    return model


_Summary = tuple[str, int, int, int, int]


def _summary(part: Part) -> _Summary:
    size = sum(column.size for column in part.loaded_texts.values())
    late = part.accounts.causes.count if part.accounts else 0
    return part.label, part.source, part.records - late, part.rejects.count + late, size


def _contents(summaries: Sequence[_Summary], **parts: Any) -> Contents:
    labels, sources, records, rejects, sizes = zip(*summaries, strict=True)
    label = labels[0] + (f" and {len(labels) - 1:,} more parts" if len(labels) > 1 else "")
    return Contents(
        label=label, sources=Counter(sources), records=sum(records), rejects=sum(rejects), size=sum(sizes), **parts
    )


def all_groups(items: Iterable[Part | Group], purpose: str) -> list[Group]:
    """The whole corpus as groups, in order. A flow of someone's own gives parts, which are checked to be all there."""
    given = list(items)
    groups = [item for item in given if isinstance(item, Group)]
    return groups or [Group.of([part]) for part in whole_corpus((p for p in given if isinstance(p, Part)), purpose)]


def sample_parts(groups: Sequence[Group], store: Store, count: int) -> list[Part]:
    """All the parts of a small build. Of a large one, about `count` from all over it, and one of every source."""
    if not groups[0].is_large:
        return [part for group in groups for part in group.parts(store)]
    step, seen, sample = -(-len(groups) * 4 // count), set[int](), list[Part]()
    for at, group in enumerate(groups):
        numbers, first = set() if at % step else {quarter * len(group) // 4 for quarter in range(4)}, 0
        for source, parts in group.contents.sources.items():
            numbers |= set() if source in seen else {first}
            seen.add(source)
            first += parts
        sample += group.parts(store, sorted(numbers)) if numbers else ()
    return sample


def digest_of_list(chunks: Iterable[Sequence[object]]) -> str:
    """`digest_of_json` of a list that comes in chunks, one from each group."""
    hasher = blake3(b"[")
    for number, chunk in enumerate(filter(None, chunks)):
        hasher.update(("," * (number > 0) + json.dumps(chunk, separators=(",", ":"))[1:-1]).encode())
    return hasher.update(b"]").hexdigest(16)
