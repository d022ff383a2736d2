"""What accelerate expects of a loader that it has prepared. This is imported only once accelerate has done so."""

import sys
from collections.abc import Iterator
from traceback import walk_stack
from typing import Any

from accelerate import Accelerator
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState, PartialState
from accelerate.utils import send_to_device

from tokenmill.loaders.collate import Batch


class _Loop(DataLoaderStateMixin):  # type: ignore[misc]
    """A loop under way. Gradient accumulation asks it whether this is its last batch.

    `gather_for_metrics` keeps only `remainder` rows of a step, if that is not 0, but only at the loop's end. With
    buckets, a short step can come at any time. So that one caller is told of an end then, and accumulation is not.
    """

    def __init__(self) -> None:
        self.gradient_state, self.is_last, self.remainder = GradientState(), False, 0

    def __getattribute__(self, name: str) -> Any:
        if name == "end_of_dataloader":  # the base class would overwrite a property
            return self.is_last or (self.remainder > 0 and _is_gathering())
        return super().__getattribute__(name)


def _is_gathering() -> bool:
    return any(frame.f_code is Accelerator.gather_for_metrics.__code__ for frame, _ in walk_stack(sys._getframe()))


def process_count() -> int:
    return int(PartialState().num_processes)


def as_prepared(batches: Iterator[tuple[Batch, bool, int]]) -> Iterator[Batch]:
    """Takes each batch with whether it is the last and its `remainder`, and gives it on this process's device."""
    loop, device = _Loop(), PartialState().device
    loop.begin()
    try:
        for batch, is_last, remainder in batches:
            loop.is_last, loop.remainder = is_last, remainder
            yield send_to_device(batch, device)
    finally:
        loop.end()
