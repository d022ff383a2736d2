"""A list of BPE merges, and all that follows from it: the vocabulary, encoding and decoding."""

import heapq
import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Texts, id_dtype
from tokenmill.tokenizers.bpe.model import MOST_IDS, BpeModel
from tokenmill.tokenizers.bpe.splits import pretokens, stages_of
from tokenmill.tokenizers.settings import SplitName

if TYPE_CHECKING:
    from tokenmill.tokenizers.kernels.encoder import Encoder

_MOST_BYTES = 1 << 30  # forty merges that each double a token would fill any memory


class Merges:
    """The merges of a byte BPE. Ids 0 to 255 are the bytes, and merge k makes id 256 + k.

    The encoder's ids have a type that holds `more_ids` after those.
    """

    def __init__(
        self, pairs: Iterable[Sequence[int]], split: SplitName, *, split_digits: bool = False, more_ids: int = 0
    ) -> None:
        self.split, self.split_digits, self._more_ids = split, split_digits, more_ids
        self.stages = stages_of(split, split_digits)
        self.pairs: list[tuple[int, int]] = []
        lengths = [1] * 256
        for number, pair in enumerate(pairs):
            try:
                left, right = map(operator.index, pair)
            except (TypeError, ValueError):
                raise InputError(f"Merge {number} is {pair!r}. It must be two integer ids.") from None
            if not (0 <= left < len(lengths) and 0 <= right < len(lengths)):
                raise InputError(f"Merge {number} is {pair!r}, but only ids 0 to {len(lengths) - 1} exist by then.")
            self.pairs.append((left, right))
            lengths.append(min(lengths[left] + lengths[right], _MOST_BYTES))
        if len(lengths) > MOST_IDS or sum(lengths) > _MOST_BYTES:
            raise InputError(f"These merges make more than {MOST_IDS:,} ids or 1 GiB of tokens. Use fewer.")

    @cached_property
    def spellings(self) -> list[bytes]:
        spellings = [bytes([byte]) for byte in range(256)]
        for left, right in self.pairs:
            spellings.append(spellings[left] + spellings[right])
        return spellings

    @cached_property
    def encoder(self) -> "Encoder":
        from tokenmill.tokenizers.bpe.kernels.encode import BpeEncoder

        merges = np.array([(*pair, token, token) for pair, token in self._made.items()], np.int64).reshape(-1, 4)
        model = BpeModel(self.stages, Texts.from_bytes(self.spellings), merges, np.arange(256))
        return BpeEncoder(model, id_dtype(len(self.spellings) + self._more_ids))

    @cached_property
    def _made(self) -> dict[tuple[int, int], int]:
        """If a pair is listed twice, the first entry wins."""
        return {pair: token for token, pair in reversed(list(enumerate(self.pairs, 256)))}

    def encode_plainly(self, text: str) -> list[int]:
        """The ids that the encoder gives, without numba."""
        cut = pretokens(text, self.stages)
        ids = {pretoken: self._merge(pretoken.encode()) for pretoken in set(cut)}
        return list(chain.from_iterable(map(ids.__getitem__, cut)))

    def _merge(self, pretoken: bytes) -> list[int]:
        """Tokens are a linked list over the pretoken's bytes; -1 stands at both ends and where a token is gone."""
        made, tokens = self._made, [-1, *pretoken, -1]
        before, after = list(range(-1, len(tokens))), list(range(1, len(tokens) + 1))
        heap = sorted((made[pair], position) for position, pair in enumerate(pairwise(tokens)) if pair in made)
        while heap:
            token, position = heapq.heappop(heap)
            gone = after[position]
            if made.get((tokens[position], tokens[gone])) != token:
                continue
            tokens[position], tokens[gone] = token, -1
            after[position], before[after[gone]] = after[gone], position
            for left in (before[position], position):
                if new := made.get((tokens[left], tokens[after[left]])):
                    heapq.heappush(heap, (new, left))
        return [token for token in tokens if token >= 0]
