"""What every kind of model step shares: texts become rows of ids, and rows go through the model in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.loading import load
from tokenmill.operators.models.reference import ModelSpec, Precision

T = TypeVar("T")


def batch_size(lengths: Array, tokens: int, slack: int) -> int:
    """How many of these rows, the longest first, fit in `tokens` with at most `slack` of padding. At least one."""
    fitting = lengths[: max(tokens // int(lengths[0]), 1)]
    return int(np.searchsorted(np.cumsum(lengths[0] - fitting), slack, "right"))


def prepared(texts: Texts, size: int, prepare: Callable[[list[str]], T]) -> Iterator[tuple[Array, T]]:
    """Rows of about `size` bytes in all, the longest first, each time with what `prepare` made of their texts.

    A thread prepares the next rows while the caller works on these.
    """
    order = np.argsort(-texts.lengths, kind="stable")
    costs = texts.lengths[order] + 1
    groups = np.split(order, np.flatnonzero(np.diff((np.cumsum(costs) - costs) // size)) + 1)
    with ThreadPoolExecutor(1, "tokenize") as pool:
        futures = (pool.submit(lambda rows: prepare(texts.take(rows).strings()), rows) for rows in groups)
        ahead = next(futures)
        for rows in groups:
            this, ahead = ahead, next(futures, ahead)
            yield rows, this.result()


# On a CPU, a larger batch only falls out of the caches. A GPU needs far more to be busy.
BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}
_PADDING_SHARE = 1 / 16
_BYTES_AHEAD_PER_TOKEN = 128
_NO_LIMIT = 10**9


class Annotator(ABC):
    """A loaded model, for one thread at a time. `tokens` is a batch's size, which shrinks when memory runs out."""

    auto: ClassVar[Any]
    """The Auto class of transformers that loads the model."""

    def __init__(self, copy: Copy, device: str, precision: Precision | None = None) -> None:
        self.name, self.device, self.tokens = copy.location, device, BATCH_TOKENS[device]
        self.model, self.tokenizer = load(copy, self.auto_class(copy), device, precision)
        self.config = self.model.config.get_text_config()
        self.vocabulary = self.model.get_input_embeddings().weight.shape[0]
        self.may_pad = True

    def auto_class(self, copy: Copy) -> Any:
        return self.auto

    @abstractmethod
    def annotate(self, spec: ModelSpec, texts: Texts) -> Array:
        """One float32 value for each text."""

    @abstractmethod
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Float32 [rows, width] for rows that are padded at their ends. `mask` is False on padding."""

    @property
    def positions(self) -> int | None:
        """The longest row that the model takes, if it has a limit."""
        if (most := getattr(self.config, "max_position_embeddings", None) or -1) < 1:
            return None
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        unused = getattr(table, "padding_idx", None)  # RoBERTa counts positions from after its padding id
        return int(most if unused is None else most - unused - 1)

    def encode(self, strings: list[str], **options: Any) -> Ragged:
        encoded = self.tokenizer(
            strings, return_attention_mask=False, return_token_type_ids=False, verbose=False, **options
        )
        rows = Ragged.from_rows(encoded["input_ids"])
        if (highest := rows.values.max(initial=0)) >= self.vocabulary:
            raise InputError(f"{self.name}: its tokenizer gives the id {highest}, which its weights do not have.")
        return rows

    def each(self, texts: Texts, width: int, *limits: int | None, prefix: str = "") -> Array:
        """[texts, width] for texts that are one row each, with special tokens, and cut to the least of the limits."""
        most = min(limit or _NO_LIMIT for limit in (*limits, self.positions))
        most = max(min(most, _NO_LIMIT), self.tokenizer.num_special_tokens_to_add() + 1)

        def encode(strings: list[str]) -> Ragged:
            return self.encode([prefix + string for string in strings], truncation=True, max_length=most)

        values = np.empty((len(texts), width), np.float32)
        for rows, encoded in self.ahead(texts, encode):
            values[rows] = self.run(encoded, width)
        return values

    def ahead(self, texts: Texts, prepare: Callable[[list[str]], Any]) -> Any:
        return prepared(texts, BATCH_TOKENS[self.device] * _BYTES_AHEAD_PER_TOKEN, prepare) if len(texts) else ()

    @torch.inference_mode()
    def run(self, rows: Ragged, width: int) -> Array:
        """`forward` of every row, and NaN for an empty one. Results leave the device once, at the end."""
        order = np.argsort(-rows.lengths, kind="stable")[: np.count_nonzero(rows.lengths)]
        lengths, done = rows.lengths[order], 0
        results = torch.empty((len(order), width), device=self.device)
        while done < len(order):
            count = batch_size(lengths[done:], self.tokens, int(self.tokens * _PADDING_SHARE) if self.may_pad else 0)
            try:
                results[done : done + count] = self.forward(*self.padded(rows.take(order[done : done + count])))
                done += count
            except torch.OutOfMemoryError:
                if count == 1:
                    raise TokenmillError(
                        f"{self.name} ran out of memory on a single row of {lengths[done]:,} tokens. "
                        "Set a lower max_tokens, or use a smaller model."
                    ) from None
                self.tokens = count * int(lengths[done]) // 2
        values = np.full((len(rows), width), np.nan, np.float32)
        values[order] = results.cpu().numpy()
        return values

    def padded(self, rows: Ragged) -> tuple[Tensor, Tensor]:
        ids = rows.padded(self.pad_id(rows))
        mask = np.arange(ids.shape[1]) < rows.lengths[:, None]
        return torch.from_numpy(ids).to(self.device), torch.from_numpy(mask).to(self.device)

    def pad_id(self, rows: Ragged) -> int:
        pad = getattr(self.config, "pad_token_id", None)
        return pad if isinstance(pad, int) and 0 <= pad < self.vocabulary else 0

    @torch.inference_mode()
    def probe_padding(self) -> None:
        """A few architectures mix padding into their values, mask or no mask. They get batches of one length."""
        rows = self.encode(["a", "The mill.", "The mill is old, and the wheel still turns all day long."])
        alone = torch.cat([self.forward(*self.padded(rows.slice(at, at + 1))) for at in range(2)])
        beside = self.forward(*self.padded(rows))[:2]
        tolerance = 1e-4 if self.model.dtype == torch.float32 else 5e-2
        self.may_pad = bool(((alone - beside).norm(dim=1) <= tolerance * alone.norm(dim=1)).all())
