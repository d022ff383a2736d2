"""Perplexity: exp of the mean loss over a text's tokens.

A text is cut into windows that do not overlap, each after the start token, and no longer than the model allows. The
logits are many times larger than all else, so they exist only a block at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, Texts, offsets_of, positions_in
from tokenmill.operators.models.annotator import Annotator
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.reference import ModelSpec, Precision

_LOGITS_PER_TOKEN = 2048
"""A block has this many logits for each token of the annotator's `block`."""


def windows(ids: Ragged, length: int, most: int | None, start: int) -> tuple[Ragged, Array]:
    """Rows of the start token and up to `length` ids, from each text's first `most`, and the text of each row.

    [[1, 2, 3], [], [4]] with length 2 and start 0 gives [[0, 1, 2], [0, 3], [0, 4]] and [0, 0, 2].
    """
    lengths = np.minimum(ids.lengths, most) if most else ids.lengths
    counts = -(-lengths // length)
    owners, skipped = np.repeat(np.arange(len(ids)), counts), positions_in(counts) * length
    cut = Ragged.from_spans(ids.values, ids.offsets[owners] + skipped, np.minimum(lengths[owners] - skipped, length))
    return Ragged(np.insert(cut.values, cut.offsets[:-1], start), offsets_of(cut.lengths + 1)), owners


class Perplexities(Annotator):
    auto = AutoModelForCausalLM

    def __init__(self, copy: Copy, device: str, precision: Precision = "float32") -> None:
        super().__init__(copy, device, precision)
        starts = (self.tokenizer.bos_token_id, getattr(self.config, "bos_token_id", None), self.tokenizer.eos_token_id)
        start = next((one for one in starts if isinstance(one, int) and 0 <= one < self.vocabulary), None)
        if start is None:
            raise InputError(f"{self.name} has no start token. Set bos_token_id in its config.json.")
        self.start, self.head = start, self.model.get_output_embeddings()
        self.plain_head = self._probe()

    def auto_class(self, copy: Copy) -> Any:
        """A model that also reads images may have no class for text alone. It is then simply given no image."""
        is_causal = copy.json("config.json")["model_type"] in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        return self.auto if is_causal else AutoModelForImageTextToText

    def annotate(self, spec: ModelSpec, sides: Sequence[Texts]) -> Array:
        length = min(self.positions or spec.window, spec.window) - 1

        def encode(strings: list[str]) -> tuple[Ragged, Array]:
            return windows(self.encode(strings, add_special_tokens=False), length, spec.max_tokens, self.start)

        values = np.empty(len(sides[0]), np.float32)
        for rows, (cut, owners) in self.ahead(sides, encode):
            loss = np.bincount(owners, self.run(cut, 1)[:, 0], len(rows))
            with np.errstate(invalid="ignore", over="ignore"):  # a text without tokens has no perplexity
                values[rows] = np.exp(loss / np.bincount(owners, cut.lengths - 1, len(rows)))
        return values

    def forward(self, ids: Tensor, mask: Tensor, **others: Tensor) -> Tensor:
        # No token sees what follows it, so padding needs no mask, and attention keeps its fastest kernel.
        states = self._states(ids)[:, :-1].flatten(0, 1)
        losses = (self._by_words if self.plain_head else self._by_tokens)(states, ids[:, 1:].flatten())
        return losses.view(len(ids), -1).where(mask[:, 1:], 0).sum(1, keepdim=True)

    def _by_words(self, states: Tensor, targets: Tensor) -> Tensor:
        """Every token against a stretch of the vocabulary at a time, which reads the head's weights only once."""
        weight, bias = self.head.weight, self.head.bias
        step = max(self.block * _LOGITS_PER_TOKEN // len(states), 1)
        totals, chosen = [], states.new_zeros(len(states), dtype=torch.float32)
        for at in range(0, len(weight), step):
            block = slice(at, at + step)
            logits = torch.nn.functional.linear(states, weight[block], None if bias is None else bias[block]).float()
            within = (targets - at).clamp(0, logits.shape[1] - 1)
            chosen = logits.gather(1, within[:, None])[:, 0].where(targets >= at, chosen)
            highest = logits.amax(1, keepdim=True)
            totals.append(logits.sub_(highest).exp_().sum(1).log_() + highest[:, 0])
        return torch.stack(totals).logsumexp(0) - chosen

    def _by_tokens(self, states: Tensor, targets: Tensor) -> Tensor:
        """A few tokens at a time through the model's own ending, for models that scale or cap their logits."""
        step = max(self.block * _LOGITS_PER_TOKEN * 8 // self.vocabulary, 1)
        return torch.cat(
            [
                torch.nn.functional.cross_entropy(self._logits(some).float(), wanted, reduction="none")
                for some, wanted in zip(states.split(step), targets.split(step), strict=True)
            ]
        )

    def _states(self, ids: Tensor) -> Tensor:
        """What the head would be given. Architectures differ in all that comes before, so it is caught on its way."""
        caught = []

        def catch(states: Tensor) -> Tensor:
            caught.append(states)
            return states[:1, :1]

        with self._feeding(catch):
            self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        return caught[0]

    def _logits(self, states: Tensor) -> Tensor:
        ids = torch.full((1, 1), self.start, device=self.device)
        with self._feeding(lambda _: states[None]):
            logits: Tensor = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits[0]
        return logits

    @contextmanager
    def _feeding(self, swap: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self.head.register_forward_pre_hook(lambda _, given: (swap(given[0]),)):
            yield

    @torch.inference_mode()
    def _probe(self) -> bool:
        """Whether the logits are just the head's. Fails for a model that looks ahead, whose loss means nothing."""
        ids = torch.tensor([[self.start, 1, 2, 3], [self.start, 1, 3, 2]], device=self.device)
        states = self._states(ids).float()
        if (states[0, :2] - states[1, :2]).norm() > 1e-2 * (states[0, 2:] - states[1, 2:]).norm():
            raise InputError(f"{self.name} lets a token see the ones after it, so it is not a causal language model.")
        large = states[0] * 64
        return type(self.head) is torch.nn.Linear and torch.equal(self._logits(large), self.head(large[None])[0])
