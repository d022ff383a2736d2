"""What stands around an encoding kernel: its output, its scratch arrays, and a cache for each thread that runs it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tokenmill.core.kernels import read_only
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.kernels.cache import SLACK, Cache, empty_cache

_USUAL_TEXT = 1 << 16


class Encoder(ABC):
    """An encoder that threads may share. Each running call borrows a cache, and a new one is made if none is idle."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._idle: list[tuple[Cache, tuple[Array, ...]]] = []

    @abstractmethod
    def _scratch(self, longest: int) -> tuple[Array, ...]:
        """Working arrays for texts of up to so many bytes. Only what a text touches of them takes memory."""

    @abstractmethod
    def _encode(self, data: Array, offsets: Array, out: Array, ends: Array, cache: Cache, scratch: Any) -> int:
        """Write every text's ids to the bytes `out`, and the rows' offsets to `ends`. Returns the bytes written."""

    def encode_texts(self, texts: Texts) -> Ragged:
        given = read_only(texts.values, np.uint8), read_only(texts.offsets, np.int64)
        return Ragged(*self._run(*given, int(texts.lengths.max(initial=0))))

    def encode(self, data: bytes) -> Array:
        offsets = np.frombuffer(bytes(8) + len(data).to_bytes(8, "little"), np.int64)
        return self._run(np.frombuffer(data, np.uint8), offsets, len(data))[0]

    def _run(self, data: Array, offsets: Array, longest: int) -> tuple[Array, Array]:
        try:
            cache, scratch = self._idle.pop()
        except IndexError:
            cache, scratch = empty_cache(), self._scratch(_USUAL_TEXT)
        out = np.empty(self._dtype.itemsize * len(data) + 2 * SLACK, np.uint8)  # unused pages cost nothing
        ends = np.empty(len(offsets), np.int64)
        size = self._encode(
            data, offsets, out, ends, cache, self._scratch(longest) if longest > _USUAL_TEXT else scratch
        )
        self._idle.append((cache, scratch))
        return out[:size].view(self._dtype), ends
