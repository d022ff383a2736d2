"""Turning the regular expressions that cut text into pretokens into tables, which a kernel follows without branching.

A pattern becomes a graph of nodes. A *state* is the nodes that are still possible, in the order in which a backtracking
engine would try them. Reaching the graph's end notes a match and drops the nodes behind it. When no node is left, the
last match that was noted is the pretoken. Nearly always that is the one noted at this very character, and the move goes
straight on into the next pretoken. Otherwise the kernel must go back, as for the first of two spaces before a word.

Which characters are letters, numbers and so on comes from the `tokenizers` library's own Unicode tables, so that a
`tokenizer.json` cuts every character as we do. Only the syntax of the patterns in `bpe.splits` is understood.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tokenmill.core.ragged import Array

Automaton: TypeAlias = tuple[Array, int, Array]
"""Each code point's class, the number of classes, and the moves.

A move reads two characters, since each look-up must wait for the one before. The move for two classes starts at
`state + MOVE * (first * classes + second)`.
"""
NEXT, FIRST_SLOT, SECOND_SLOT, ENDED, MOVE = range(5)
"""A move's words: the next state, or BACK; where each character's position goes; and how many pretokens have ended.

The positions go into the list of pretokens' starts, counted from the current one's. Slot 1 is this pretoken's end, so a
position at which no match stops goes into slot 2, where it will be overwritten.
"""
START = EDGE = 0
"""The state before a text, and the class of the end of one."""
BACK = -1

_SYNTAX = re.compile(r"\(\?i?[:!]|\[(?:\\.|[^]])+]|\\p\{\w+}|\\.|\{1,\d}|.", re.DOTALL)
_CATEGORIES = "|".join([r"\s+", *(rf"\p{{{name}}}+" for name in ("Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S"))])
_ASSIGNED = (range(0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE0200))  # the rest is private or empty
_LATIN = 0x180  # patterns name these one by one, and (?i:s) matches U+017F
_BLOCK = 2048  # the library takes hundreds of bytes for each character of a text


class _Node(NamedTuple):
    """It takes a character of a set, or checks that none comes next, or with no set offers its followers in turn."""

    followers: list[int]
    takes: str | None = None
    not_before: str | None = None


_END = 0
_Piece: TypeAlias = Callable[[int], int]
"""Adds the nodes for a piece of a pattern in front of a node, and returns the first."""
_State: TypeAlias = tuple[tuple[int, ...], tuple[bool, ...] | None]
"""Nodes, and which of the zones the last character was in."""


class _Graph:
    def __init__(self, pattern: str) -> None:
        self.nodes = [_Node([])]
        self._words = _SYNTAX.findall(pattern)[::-1]
        self.first = self._choice(any_case=False)(_END)
        self.sets = {name for node in self.nodes for name in (node.takes, node.not_before) if name}

    def step(self, nodes: Sequence[int], sets: frozenset[str]) -> tuple[bool, tuple[int, ...]]:
        """Whether a match stops before a character that is in these sets, and the nodes that are possible after it."""
        waiting, seen, after = list(reversed(nodes)), set(), dict[int, None]()
        while waiting and (number := waiting.pop()) != _END:
            node = self.nodes[number]
            if node.takes in sets:
                after[node.followers[0]] = None
            elif not node.takes and node.not_before not in sets and number not in seen:
                waiting += reversed(node.followers)
            seen.add(number)
        return number == _END, tuple(after)

    def _add(self, node: _Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _choice(self, any_case: bool) -> _Piece:
        """Reads as far as the closing bracket."""
        options: list[list[_Piece]] = [[]]
        while self._words and (word := self._words.pop()) != ")":
            if word == "|":
                options.append([])
            elif word in ("?", "*", "+") or word.startswith("{1,"):
                options[-1][-1] = partial(self._repeated, options[-1][-1], word)
            elif word == "(?!":
                name, _ = self._words.pop(), self._words.pop()
                options[-1].append(partial(self._single, None, name))
            elif word.startswith("(?"):
                options[-1].append(self._choice(any_case or word == "(?i:"))
            else:
                options[-1].append(partial(self._single, f"(?i:{word})" if any_case else word, None))
        return lambda after: self._add(_Node([self._chained(pieces, after) for pieces in options]))

    def _single(self, takes: str | None, not_before: str | None, after: int) -> int:
        return self._add(_Node([after], takes, not_before))

    def _chained(self, pieces: Sequence[_Piece], after: int) -> int:
        for piece in reversed(pieces):
            after = piece(after)
        return after

    def _repeated(self, piece: _Piece, how: str, after: int) -> int:
        if how == "?":
            return self._add(_Node([piece(after), after]))
        if how in ("*", "+"):
            loop = self._add(_Node([after]))
            self.nodes[loop].followers.insert(0, body := piece(loop))
            return loop if how == "*" else body
        first = piece(after)
        for _ in range(int(how[-2]) - 1):
            first = piece(self._add(_Node([first, after])))
        return first


@cache
def compile_pattern(pattern: str, zones: tuple[str, ...] = ()) -> Automaton:
    """The pattern must match at least one character at every place.

    `zones` are sets of characters. Where a text passes into or out of one, the pattern sees the end of the text.
    """
    graph = _Graph(pattern)
    classes, members = _classes(sorted(graph.sets.union(zones)))
    states: list[_State] = [((graph.first,), None)]
    moves = []
    for nodes, last_zone in states:
        for number, sets in enumerate(members):
            zone = tuple(name in sets for name in zones)
            matched, after = graph.step(nodes, sets if last_zone in (None, zone) else members[EDGE])
            ended = not after and last_zone is not None
            state = states[START] if number == EDGE else (graph.step([graph.first], sets)[1] if ended else after, zone)
            if state not in states:
                states.append(state)
            moves.append((BACK if ended and not matched else states.index(state), 2 - matched, ended))
    return classes, len(members), _by_twos(*np.array(moves).T.reshape(-1, len(states), len(members)))


def _by_twos(states: Array, slots: Array, ended: Array) -> Array:
    """From tables by state and class. After a first character that sends the kernel back, the second does nothing."""
    width, goes_on = states.shape[1], (states != BACK)[..., None]
    moves = np.empty((*states.shape, width, MOVE), np.int32)
    moves[..., NEXT] = np.where(goes_on & (states[states] != BACK), states[states] * width**2 * MOVE, BACK)
    moves[..., FIRST_SLOT] = slots[..., None]
    moves[..., SECOND_SLOT] = ended[..., None] + np.where(goes_on, slots[states], 2)
    moves[..., ENDED] = ended[..., None] + goes_on * ended[states]
    return moves.reshape(-1)


def _classes(sets: Sequence[str]) -> tuple[Array, list[frozenset[str]]]:
    """Each code point's class, and for each class the sets that its characters are in."""
    named = {ord(character) + step for name in sets for character in name for step in (0, 1)}
    firsts = sorted(_category_starts() | named | set(range(_LATIN + 1)))
    samples = "".join(map(chr, firsts))
    inside = {name: {at for _, span in _finder(f"{name}+")(samples) for at in range(*span)} for name in sets}
    members = [frozenset(name for name in sets if at in inside[name]) for at in range(len(samples))]
    numbers = {member: number for number, member in enumerate(dict.fromkeys(members), EDGE + 1)}
    lengths = np.diff([*firsts, 1 << 21])  # all that four bytes can spell
    return np.repeat(np.array([numbers[member] for member in members], np.uint8), lengths), [frozenset(), *numbers]


@cache
def _category_starts() -> frozenset[int]:
    """The code points at which the general category changes."""
    runs, starts = _finder(_CATEGORIES), set()
    for codes in _ASSIGNED:
        for first in codes[::_BLOCK]:
            block = np.arange(first, min(first + _BLOCK, codes.stop), dtype="<u4").tobytes().decode("utf-32-le")
            starts |= {first + edge for _, span in runs(block) for edge in span}
    return frozenset(starts)


def _finder(pattern: str) -> Callable[[str], list[tuple[str, tuple[int, int]]]]:
    from tokenizers import Regex
    from tokenizers.pre_tokenizers import Split

    return Split(Regex(pattern), "removed", invert=True).pre_tokenize_str
