"""Which fields are a model's input and labels, and a record's columns under the names that transformers gives them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged
from tokenmill.shards.columns import IGNORED, LOSS_MASK, Column, Rows
from tokenmill.shards.formats.base import as_ragged, values_of
from tokenmill.shards.manifest import Manifest


@dataclass(frozen=True)
class Roles:
    """The two fields that a model is trained on, in a layout whose rows are records. They may be one."""

    inputs: Column
    labels: Column

    @classmethod
    def of(cls, manifest: Manifest, inputs: str | None = None, labels: str | None = None) -> Self:
        columns, texts = {column.name: column for column in manifest.columns}, list(manifest.field_tokenizers)
        inputs = texts[0] if inputs is None else inputs
        if inputs not in texts:
            raise InputError(f"inputs={inputs!r} names no text field. Choose from {', '.join(texts)}.")
        labels = _default_labels(manifest, inputs) if labels is None else labels
        if labels not in columns:
            raise InputError(f"labels={labels!r} names no field. Choose from {', '.join(columns)}.")
        if (follows := columns[labels].follows) not in (None, inputs):
            raise InputError(
                f"{labels} has a value for each token of {follows}, not of {inputs}. Set inputs={follows!r}."
            )
        return cls(columns[inputs], columns[labels])

    def named(self, rows: Rows) -> Rows:
        """`input_ids`, `token_type_ids` for a pair, and `labels`, in int64 or float32 and with no padding."""
        named = {"input_ids": _widened(rows[self.inputs.name])}
        if (segments := rows.get(f"{self.inputs.name}_segment_ids")) is not None:
            named["token_type_ids"] = _widened(segments)
        return named | {"labels": labels_of(rows, self.labels.name)}


def labels_of(rows: Rows, field: str) -> Array | Ragged:
    """A copy of a field, with IGNORED wherever its own mask leaves a token out of the loss."""
    labels = _widened(rows[field])
    if (mask := rows.get(field + LOSS_MASK)) is not None:
        values_of(labels)[as_ragged(mask).values == 0] = IGNORED
    return labels


def _widened(data: Array | Ragged) -> Array | Ragged:
    values = values_of(data)
    values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
    return Ragged(values, data.offsets) if isinstance(data, Ragged) else values


def _default_labels(manifest: Manifest, inputs: str) -> str:
    named = list(manifest.labels)
    others = [field for field in manifest.field_tokenizers if field != inputs]
    if len(named) > 1:
        raise InputError(f"The labels could be any of {', '.join(named)}. Choose one with labels=.")
    if others and not named and any(column.is_loss_mask and column.follows == inputs for column in manifest.columns):
        raise InputError(
            f"{inputs} marks its own labels, so {others[0]} is hardly meant to be them. Choose one with labels=."
        )
    return [*named, *others, inputs][0]
