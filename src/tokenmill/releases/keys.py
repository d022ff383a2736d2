"""The keys at which the stored recipes of two releases differ."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import Any, NamedTuple

StoredOperator = Mapping[str, Any]


class Change(NamedTuple):
    """A dotted key at which two stored recipes differ, and its values in them.

    A whole operator goes by its name, as in `process.c4`. If it has moved, its values are its two positions.
    """

    key: str
    before: Any
    after: Any

    @property
    def is_of_an_operator(self) -> bool:
        return self.key.startswith("process.") and self.key.count(".") == 1

    @property
    def how(self) -> str:
        """The words that follow its key in a sentence."""
        if not self.is_of_an_operator:
            return "changed"
        if self.before is None or self.after is None:
            return "was added" if self.before is None else "was removed"
        return f"was moved from position {self.before} to {self.after}"

    def __str__(self) -> str:
        return f"{self.key} {self.how}"


def changes(before: Any, after: Any, key: str = "") -> Iterator[Change]:
    """Each key that differs, as deep as both recipes have the same shape. A key that is absent counts as not set."""
    if key.endswith(".header") and (before, after) == (True, None):  # the default of earlier releases, and ours
        return
    if isinstance(before, list) and isinstance(after, list) and key in ("sources", "mix"):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if key == "process":
        yield from _changed_operators(before or [], after or [])
    elif not isinstance(before, dict) or not isinstance(after, dict):
        if before != after:
            yield Change(key, before, after)
    elif before.get("kind") != after.get("kind") and key not in ("fields", "annotate", "splits"):
        yield Change(f"{key}.kind", before.get("kind"), after.get("kind"))
    elif key == "fields" and list(before) != list(after) and set(before) == set(after):
        yield Change(key, list(before), list(after))
    else:
        for name in before | after:
            if key.endswith(".languages") and (name in before) != (name in after):  # an empty entry counts too
                yield Change(f"{key}.{name}", before.get(name), after.get(name))
            elif (name in before and name in after) or _is_set(before.get(name, after.get(name))):
                yield from changes(before.get(name), after.get(name), f"{key}.{name}".lstrip("."))


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value not in ([], {})


def _changed_operators(before: Sequence[StoredOperator], after: Sequence[StoredOperator]) -> Iterator[Change]:
    """The keys of an operator that both recipes have go by its new position, as `--set` takes them."""
    old_of = _pair(before, after)
    in_order = _unmoved(old_of)
    named = Counter[str]()

    def key_of(operator: StoredOperator) -> str:
        name = _name(operator)
        named[name] += 1
        return f"process.{name}" + f" ({named[name]})" * (named[name] > 1)

    for old, operator in enumerate(before):
        if old not in old_of.values():
            yield Change(key_of(operator), operator, None)
    for new, operator in enumerate(after):
        if new not in old_of:
            yield Change(key_of(operator), None, operator)
            continue
        if new not in in_order:
            yield Change(key_of(operator), old_of[new], new)
        yield from changes(before[old_of[new]], operator, f"process.{new}")


def _name(operator: StoredOperator) -> str:
    return str(operator.get("name") or operator.get("kind"))


def _pair(before: Sequence[StoredOperator], after: Sequence[StoredOperator]) -> dict[int, int]:
    """For each new position whose operator was there before, its old one.

    Equal operators are paired first, in their order if they can be; then those of one name; then the renamed ones.
    Of several that would do, it takes the one that has moved past the fewest others.
    """

    def settings(operator: StoredOperator) -> str:
        return json.dumps({key: value for key, value in operator.items() if _is_set(value)}, sort_keys=True)

    identities: list[Callable[[StoredOperator], object]] = [
        settings,
        lambda operator: (operator.get("kind"), _name(operator)),
        lambda operator: settings({**operator, "name": None}),
    ]
    runs = SequenceMatcher(None, [*map(settings, before)], [*map(settings, after)], False).get_matching_blocks()
    old_of = {new + step: old + step for old, new, length in runs for step in range(length)}
    for identity in identities:
        unpaired = {old: identity(operator) for old, operator in enumerate(before) if old not in old_of.values()}
        for new, operator in enumerate(after):
            if new not in old_of and (alike := [old for old, one in unpaired.items() if one == identity(operator)]):
                old_of[new] = min(alike, key=partial(_crossings, old_of, new))
                del unpaired[old_of[new]]
    return old_of


def _crossings(old_of: Mapping[int, int], new: int, old: int) -> int:
    return sum((other_new < new) != (other_old < old) for other_new, other_old in old_of.items())


def _unmoved(old_of: Mapping[int, int]) -> list[int]:
    """The new positions of operators that are still in their old order. Moving the others tells of the whole change.

    They are as many as can be, but first all that have kept their positions: none of those can be said to have moved.
    """

    def merit(run: list[int]) -> tuple[int, int]:
        return sum(old_of[new] == new for new in run), len(run)

    runs: list[list[int]] = []
    for new in sorted(old_of):
        runs.append([*max((run for run in runs if old_of[run[-1]] < old_of[new]), key=merit, default=[]), new])
    return max(runs, key=merit, default=[])
