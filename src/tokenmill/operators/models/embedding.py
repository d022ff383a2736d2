"""One vector for each text, as sentence-transformers makes it."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from safetensors.torch import load_file
from tokenizers import normalizers
from torch import Tensor
from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoConfig, AutoModel, AutoModelForTextEncoding

from tokenmill.core.ragged import Array, Texts
from tokenmill.operators.models.annotator import Annotator
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.modules import Dense, Modules, Pooling
from tokenmill.operators.models.reference import ModelSpec, Precision


class _AutoEncoder:
    """AutoModel, except that T5 and its kin are loaded without their decoder."""

    @staticmethod
    def from_pretrained(folder: str, **options: object) -> object:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        halved = config.model_type.endswith("t5") and type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
        return (AutoModelForTextEncoding if halved else AutoModel).from_pretrained(folder, **options)


def pool(mode: Pooling, states: Tensor, mask: Tensor) -> Tensor:
    """[rows, width] from [rows, tokens, width], over the tokens where `mask` is True."""
    positions = torch.arange(1, mask.shape[1] + 1, device=mask.device) * mask
    if mode in ("cls", "lasttoken"):
        return states[torch.arange(len(mask)), (mask.int() if mode == "cls" else positions).argmax(1)]
    if mode == "max":
        return states.where(mask[..., None], -torch.inf).amax(1)
    weights = (positions if mode == "weightedmean" else mask).float()
    total = weights.sum(1, keepdim=True).clamp(min=1e-9)
    return (weights[:, None] @ states)[:, 0] / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class Embeddings(Annotator):
    auto = _AutoEncoder

    def __init__(self, copy: Copy, device: str, precision: Precision = "float32") -> None:
        super().__init__(copy, device, precision)
        self.modules = modules = Modules.of(copy)
        self.layers = [self._dense(copy, one) if one else torch.nn.functional.normalize for one in modules.layers]
        if modules.lower_case:
            backend = self.tokenizer.backend_tokenizer
            given = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *given])
        self.unpooled = 0
        if modules.prompt and not modules.pool_prompt:
            prompt = self.encode([modules.prompt]).values
            self.unpooled = len(prompt) - int(prompt[-1] in self.tokenizer.all_special_ids)
        self.probe_padding()

    def annotate(self, spec: ModelSpec, sides: Sequence[Texts]) -> Array:
        limit = self.modules.max_tokens or self.tokenizer.model_max_length
        return self.each(sides, self.modules.width, spec.max_tokens, limit, prefix=self.modules.prompt)

    def forward(self, ids: Tensor, mask: Tensor, **others: Tensor) -> Tensor:
        states = self.model(input_ids=ids, attention_mask=mask.long(), **others)[0].float()
        mask[:, : self.unpooled] = False
        vectors = torch.cat([pool(mode, states, mask) for mode in self.modules.pooling], 1)
        for layer in self.layers:
            vectors = layer(vectors)
        return vectors[:, : self.modules.width]

    def _dense(self, copy: Copy, dense: Dense) -> Callable[[Tensor], Tensor]:
        saved = {name: tensor.float() for name, tensor in load_file(copy.path(dense.weights), self.device).items()}
        linear = partial(torch.nn.functional.linear, weight=saved["linear.weight"], bias=saved.get("linear.bias"))
        activation = getattr(torch.nn, dense.activation)()
        return lambda vectors: activation(linear(vectors))
