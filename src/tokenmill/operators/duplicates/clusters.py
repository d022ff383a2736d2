"""Connected components: from links between numbers, to the least number of each cluster, its *root*.

A link's `key` is the greater of its two ends. Links that are too many for one task are cut into ranges of their keys,
and two sweeps go through those, one range at a time:

1. Downwards, a range joins its links. Each of its own numbers is then done with, and is noted as a *child* of the least
   number that it has met. The lower ends are linked to that number instead, and passed on.
2. Upwards, each number's root is known by the time its range comes, and is handed on to its children.

The numbers should be random, so that the ranges are of about one size.
"""

from typing import Any

import numpy as np

from tokenmill.core.kernels import inlined, kernel
from tokenmill.core.ragged import Array
from tokenmill.engine.exchange import Sent, make_rows
from tokenmill.engine.shuffle import Shuffle

LINK = np.dtype([("key", "<u8"), ("other", "<u8")])
"""If `other` is the greater, it is no link, but the note that `other` is a child of `key`."""


def links_between(ones: Array, others: Array) -> Array:
    return make_rows(LINK, len(ones), key=np.maximum(ones, others), other=np.minimum(ones, others))


def flatten(shuffle: Shuffle[Any], links: Sent) -> Sent:
    """Links for the same clusters, such that `roots_in` gives true roots for the links of each range alone."""
    if len(links) == 1:
        return links
    return shuffle.sweep(hand_on_roots, shuffle.sweep(join_links, links, downwards=True))


def join_links(rows: Array, least_key: int) -> Array:
    numbers, roots = roots_in(np.compress(rows["key"] > rows["other"], rows))
    is_own = numbers >= least_key
    return make_rows(LINK, len(numbers), key=np.where(is_own, roots, numbers), other=np.where(is_own, numbers, roots))


def hand_on_roots(rows: Array, least_key: int) -> Array:
    numbers, roots = roots_in(rows)
    children = rows["other"][rows["other"] > rows["key"]]
    return links_between(children, roots[np.searchsorted(numbers, children)])


def roots_in(links: Array) -> tuple[Array, Array]:
    """The numbers that some links connect to a lesser one, rising, and the least for each."""
    numbers, places = np.unique(np.concatenate([links["key"], links["other"]]), return_inverse=True)
    parents = np.arange(len(numbers))
    _connect(places[: len(links)], places[len(links) :], parents)
    has_root = numbers[parents] != numbers
    return numbers[has_root], numbers[parents[has_root]]


@kernel
def _connect(ones: Array, others: Array, parents: Array) -> None:
    """Union-find. It leaves each number's parent as the least of those that the pairs connect it with."""
    for link in range(len(ones)):
        one, other = _root(ones[link], parents), _root(others[link], parents)
        parents[max(one, other)] = min(one, other)
    for number in range(len(parents)):
        parents[number] = parents[parents[number]]


@inlined
def _root(number: int, parents: Array) -> int:
    while parents[number] != number:
        parents[number] = parents[parents[number]]
        number = parents[number]
    return number
