"""A sequence classifier's probability for one label, given a text or a pair of texts."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.operators.models.annotator import Annotator
from tokenmill.operators.models.copies import Copy
from tokenmill.operators.models.reference import ModelSpec, Precision
from tokenmill.operators.models.resolving import label_index


class Probabilities(Annotator):
    auto = AutoModelForSequenceClassification

    def __init__(self, copy: Copy, device: str, precision: Precision = "float32") -> None:
        super().__init__(copy, device, precision)
        self.settings = copy.json("config.json")
        self.lacks_pad = getattr(self.config, "pad_token_id", None) is None
        self.probe_padding()

    def annotate(self, spec: ModelSpec, sides: Sequence[Texts]) -> Array:
        assert spec.label is not None
        values = self.each(sides, self.model.config.num_labels, spec.max_tokens, self.tokenizer.model_max_length)
        return np.ascontiguousarray(values[:, label_index(spec.label, self.settings)])

    def forward(self, ids: Tensor, mask: Tensor, **others: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=ids, attention_mask=mask.long(), **others).logits.float()
        problem = self.model.config.problem_type
        if problem == "regression":
            return logits
        return (
            logits.sigmoid() if problem == "multi_label_classification" or logits.shape[1] == 1 else logits.softmax(1)
        )

    def pad_id(self, rows: Ragged) -> int:
        if self.lacks_pad:
            # A decoder judges by its last token that is not padding, so any id that ends no row will do.
            ends = rows.values[rows.offsets[1:] - 1]
            self.config.pad_token_id = int(np.setdiff1d(np.arange(len(ends) + 1), ends)[0])
        return super().pad_id(rows)
