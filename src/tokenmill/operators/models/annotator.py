"""What every kind of model step shares: texts become rows of ids, and rows go through the model in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.devices import is_out_of_memory
from tokenmill.operators.models.loading import load
from tokenmill.operators.models.reference import ModelSpec, Precision

T = TypeVar("T")


def batch_size(lengths: Array, tokens: int, slack: int) -> int:
    """How many of these rows, the longest first, fit in `tokens` with at most `slack` of padding. At least one."""
    fitting = lengths[: max(tokens // int(lengths[0]), 1)]
    return int(np.searchsorted(np.cumsum(lengths[0] - fitting), slack, "right"))


def prepared(texts: Texts, size: int, prepare: Callable[..., T], *others: Texts) -> Iterator[tuple[Array, T]]:
    """Rows of about `size` bytes in all, the longest first, each time with what `prepare` made of their texts.

    It is also given their texts in any `others`. A thread prepares the next rows while the caller works on these.
    """
    lengths = sum((some.lengths for some in others), texts.lengths)
    order = np.argsort(-lengths, kind="stable")
    costs = lengths[order] + 1
    groups = np.split(order, np.flatnonzero(np.diff((np.cumsum(costs) - costs) // size)) + 1)

    def of_rows(rows: Array) -> T:
        return prepare(*(some.take(rows).strings() for some in (texts, *others)))

    with ThreadPoolExecutor(1, "tokenize") as pool:
        futures = (pool.submit(of_rows, rows) for rows in groups)
        ahead = next(futures)
        for rows in groups:
            this, ahead = ahead, next(futures, ahead)
            yield rows, this.result()


# On a CPU, a larger batch only falls out of the caches. A GPU needs far more to be busy.
BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}
_PADDING_SHARE = 1 / 16
_BYTES_AHEAD_PER_TOKEN = 128
_NO_LIMIT = 10**9
_BATCHES_UNTIL_GROWING = 4
"""After so many full batches' worth of tokens, a batch that has shrunk is tried at its full size again."""


def _switches(settings: object) -> set[int]:
    """The lengths past which a model such as Phi-3 encodes positions in another way, for all the rows of a batch."""
    if not isinstance(settings, dict):
        return set()
    own = settings.get("original_max_position_embeddings")
    return ({own} if isinstance(own, int) else set()).union(*map(_switches, settings.values()))


class Annotator(ABC):
    """A loaded model, for one thread at a time.

    `tokens` is a batch's size, and `block` that of the pieces in which a kind does its largest work. Both shrink while
    memory is short.
    """

    auto: ClassVar[Any]
    """The Auto class of transformers that loads the model."""

    def __init__(self, copy: Copy, device: str, precision: Precision = "float32") -> None:
        self.name, self.device = copy.location, device
        self.tokens = self.block = BATCH_TOKENS[device]
        self.model, self.tokenizer = load(copy, self.auto_class(copy), device, precision)
        self.config = self.model.config.get_text_config()
        self.vocabulary = self.model.get_input_embeddings().weight.shape[0]
        self.may_pad, self.precision = True, precision
        self.switches = _switches(self.config.to_dict())

    def auto_class(self, copy: Copy) -> Any:
        return self.auto

    @abstractmethod
    def annotate(self, spec: ModelSpec, sides: Sequence[Texts]) -> Array:
        """One float32 value for each text, or for each pair if there are two `sides`."""

    @abstractmethod
    def forward(self, ids: Tensor, mask: Tensor, **others: Tensor) -> Tensor:
        """Float32 [rows, width] for rows that are padded at their ends. `mask` is False on padding.

        The `others` are what else the tokenizer has for each token, by the names under which the model takes them.
        """

    @property
    def positions(self) -> int | None:
        """The longest row that the model takes, if it has a limit."""
        if (most := getattr(self.config, "max_position_embeddings", None) or -1) < 1:
            return None
        table = getattr(getattr(self.model.base_model, "embeddings", None), "position_embeddings", None)
        unused = getattr(table, "padding_idx", None)  # RoBERTa counts positions from after its padding id
        return int(most if unused is None else most - unused - 1)

    def encode(self, *sides: list[str], **options: Any) -> Ragged:
        return self._inputs(*sides, return_token_type_ids=False, **options)["input_ids"]

    def _inputs(self, *sides: list[str], **options: Any) -> dict[str, Ragged]:
        encoded = self.tokenizer(*sides, return_attention_mask=False, verbose=False, **options)
        inputs = {name: Ragged.from_rows(rows) for name, rows in encoded.items()}
        if (highest := inputs["input_ids"].values.max(initial=0)) >= self.vocabulary:
            raise InputError(f"{self.name}: its tokenizer gives the id {highest}, which its weights do not have.")
        return inputs

    def each(self, sides: Sequence[Texts], width: int, *limits: int | None, prefix: str = "") -> Array:
        """[texts, width] for texts or pairs that are one row each, with special tokens, and cut to the least limit."""
        most, is_pair = min(limit or _NO_LIMIT for limit in (*limits, self.positions)), len(sides) > 1
        most = max(min(most, _NO_LIMIT), self.tokenizer.num_special_tokens_to_add(is_pair) + len(sides))
        options = {"truncation": True, "max_length": most, "return_token_type_ids": None if is_pair else False}

        def encode(firsts: list[str], *seconds: list[str]) -> dict[str, Ragged]:
            return self._inputs([prefix + first for first in firsts], *seconds, **options)

        values = np.empty((len(sides[0]), width), np.float32)
        for rows, inputs in self.ahead(sides, encode):
            values[rows] = self.run(inputs.pop("input_ids"), width, **inputs)
        return values

    def ahead(self, sides: Sequence[Texts], prepare: Callable[..., Any]) -> Any:
        size = BATCH_TOKENS[self.device] * _BYTES_AHEAD_PER_TOKEN
        return prepared(sides[0], size, prepare, *sides[1:]) if len(sides[0]) else ()

    @torch.inference_mode()
    def run(self, rows: Ragged, width: int, **others: Ragged) -> Array:
        """`forward` of every row, and NaN for an empty one. Results leave the device once, at the end."""
        order = np.argsort(-rows.lengths, kind="stable")[: np.count_nonzero(rows.lengths)]
        lengths, done = rows.lengths[order], 0
        results = torch.empty((len(order), width), device=self.device)
        self.tokens = self.block = full = BATCH_TOKENS[self.device]
        since_shrinking, patience = 0, _BATCHES_UNTIL_GROWING * full
        while done < len(order):
            count = self._batch_size(lengths[done:])
            chosen, tokens = order[done : done + count], count * int(lengths[done])
            found = self._forward_if_it_fits(
                rows.take(chosen), {name: one.take(chosen) for name, one in others.items()}
            )
            if found is None:
                self._shrink(count, tokens)
                since_shrinking = 0
                continue
            results[done : done + count] = found
            done, since_shrinking = done + count, since_shrinking + tokens
            if self.block < full and since_shrinking >= patience:
                self.tokens, self.block, patience = full, full, 2 * patience
        values = np.full((len(rows), width), np.nan, np.float32)
        values[order] = results.cpu().numpy()
        return values

    def _batch_size(self, lengths: Array) -> int:
        """A batch stays on one side of each of the `switches`, so that no value depends on the rows beside it."""
        count = batch_size(lengths, self.tokens, int(self.tokens * _PADDING_SHARE) if self.may_pad else 0)
        passed = max((switch for switch in self.switches if switch < lengths[0]), default=0)
        return int(np.count_nonzero(lengths[:count] > passed))

    def _forward_if_it_fits(self, rows: Ragged, others: dict[str, Ragged]) -> Tensor | None:
        try:
            tensors = {name: torch.from_numpy(one.padded(0)).to(self.device) for name, one in others.items()}
            return self.forward(*self.padded(rows), **tensors)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        torch.cuda.empty_cache()  # now that the traceback's tensors are free: cuBLAS cannot use what PyTorch keeps
        return None

    def _shrink(self, rows: int, tokens: int) -> None:
        """After a batch of so many rows and tokens did not fit. For a single row, a block of logits still shrinks."""
        if rows == 1 and self.block == 1:
            raise TokenmillError(
                f"{self.name} ran out of memory on a single row of {tokens:,} tokens. Set a lower max_tokens, or "
                "precision: bfloat16, or use a smaller model."
            )
        self.tokens, self.block = min(self.tokens, max(tokens // 2, 1)), max(self.block // 2, 1)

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
        tolerance = 1e-4 if self.precision == "float32" else 5e-2
        self.may_pad = bool(((alone - beside).norm(dim=1) <= tolerance * alone.norm(dim=1)).all())
