"""The batches of `Dataset.batches` as a `tf.data.Dataset`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tokenmill.core.errors import InputError, require
from tokenmill.loaders.batches import Batches
from tokenmill.loaders.order.base import Step

require("tensorflow", "tensorflow", purpose="The TensorFlow loader")

import tensorflow as tf  # noqa: E402

if TYPE_CHECKING:
    from tokenmill.loaders.dataset import Dataset

__all__ = ["dataset"]


def dataset(
    ds: "Dataset", batch_size: int | None = None, *, state: Mapping[str, Any] | None = None, **options: Any
) -> "tf.data.Dataset":
    """Takes the options of `ds.batches`. Every loop over it starts at the beginning, or at `state`.

    tf.data reads ahead and does not say how far. For the state after n steps, `skip(n)` on `ds.batches` with the same
    options, and take its `state_dict()`. For other weights or sources, take it after `continue_from`.
    """
    batches = ds.batches(batch_size, **options)
    if state is not None:
        batches.load_state_dict(state)
    result = tf.data.Dataset.from_generator(
        lambda: map(batches.read, batches.rank_batches(batches.cursor)),
        output_signature=_signature(batches),
    )
    steps = tf.data.INFINITE_CARDINALITY if batches.options.epochs is None else batches.steps_from(batches.cursor)
    return result.apply(tf.data.experimental.assert_cardinality(steps))


def _signature(batches: Batches) -> dict[str, Any]:
    """Types and ranks from a batch of one row. The only known dimensions are fixed widths."""
    shards, manifest = batches.shards, batches.shards.manifest
    if not shards.split.rows:
        raise InputError(f"{shards.folder}: the split {shards.name} has no rows. Open another split.")
    one_row = batches.deal(Step(np.zeros(1, np.int64), batches.cursor, True if shards.lanes > 1 else None))
    signature = {}
    widths = {column.name: column.width for column in manifest.columns}
    for key, value in batches.read(one_row).items():
        array = np.asarray(value)
        shape: list[int | None] = [None] * array.ndim
        if array.ndim == 2 and manifest.layout.row_length:
            shape[0 if batches.options.time_major else 1] = manifest.layout.row_length
        elif array.ndim == 2:
            shape[1] = widths.get(key)
        signature[key] = tf.TensorSpec(shape, array.dtype)
    return signature
