"""What accelerate expects of a loader that it has prepared. This is imported only once accelerate has done so."""

from collections.abc import Iterator

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState, PartialState
from accelerate.utils import send_to_device

from tokenmill.loaders.collate import Batch


class _Loop(DataLoaderStateMixin):  # type: ignore[misc]
    """A loop under way. Gradient accumulation asks it whether this is its last batch."""

    def __init__(self) -> None:
        self.gradient_state = GradientState()


def process_count() -> int:
    return int(PartialState().num_processes)


def as_prepared(batches: Iterator[tuple[Batch, bool]]) -> Iterator[Batch]:
    """Takes each batch with whether it is the last, and gives it on this process's device."""
    loop, device = _Loop(), PartialState().device
    loop.begin()
    try:
        for batch, is_last in batches:
            loop.end_of_dataloader = is_last
            yield send_to_device(batch, device)
    finally:
        loop.end()
