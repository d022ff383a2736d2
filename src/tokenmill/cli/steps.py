"""Steps of training, for `trace --step` and `find`: the loader that some options or a saved state stand for."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.core.settings import TRAIN
from tokenmill.loaders.batches import Batches
from tokenmill.loaders.dataset import Dataset
from tokenmill.loaders.state import DAMAGED, State, parse_state
from tokenmill.shards.manifest import stored_releases
from tokenmill.shards.release_folders import Located, locate

_IN_STATE = ("batch_size", "seed", "shuffle")
_SHUFFLES: dict[str | None, bool | Literal["blocks"]] = {None: True, "rows": True, "blocks": "blocks", "none": False}


def names_a_loader(arguments: Namespace) -> bool:
    return any(
        getattr(arguments, name, None) is not None for name in (*_IN_STATE, "state", "world_size", "rank", "epochs")
    )


class Steps:
    """The order in which one training run reads the rows of a `dataset`, which is a whole split.

    With `endless`, any step has rows. Otherwise it ends after the epochs that were given, or with the state's own.
    """

    def __init__(self, arguments: Namespace, *, endless: bool) -> None:
        self.world_size, self.rank = 1 if arguments.world_size is None else arguments.world_size, arguments.rank
        if self.world_size < 1 or not 0 <= (self.rank or 0) < self.world_size:
            raise InputError(f"--rank {self.rank or 0} is outside --world-size {self.world_size}. Ranks count from 0.")
        state = None if arguments.state is None else _read_state(arguments)
        self.release = locate(arguments.folder, arguments.release)
        if state and not arguments.release and state.release in stored_releases(self.release.folder):
            self.release = locate(arguments.folder, state.release)
        split = getattr(arguments, "split", None) or (state.split if state else TRAIN)
        self.dataset, self._first_row = Dataset(self.release, split), 0
        epochs = None if endless else arguments.epochs
        if epochs is None and not endless:
            epochs = state.epoch + bool(state.step or not state.epoch) if state else 1
        if state:
            self._batches = self._resumed(self.release, state, epochs)
        elif arguments.batch_size is None:
            raise InputError("A step depends on the loader. Give its --batch-size, or a saved --state.")
        else:
            order: Any = {"seed": arguments.seed or 0, "shuffle": _SHUFFLES[arguments.shuffle], "epochs": epochs}
            self._batches = self.dataset.batches(arguments.batch_size, world_size=self.world_size, **order)

    def _resumed(self, release: Located, state: State, epochs: int | None) -> Batches:
        """A state has the sizes of all ranks together, so this is the loader of a world of one."""
        settings, manifest = state.settings, release.manifest
        try:
            source, number = settings.get("source"), settings.get("phase")
            phase = manifest.mix[number].name if number is not None and number < len(manifest.mix) else None
            batches = Dataset(release, self.dataset.split, source=source, phase=phase).batches(
                settings["batch_size * world_size"],
                max_tokens=settings["max_tokens * world_size"],
                shuffle=settings["shuffle"],
                seed=settings["seed"] or 0,
                epochs=epochs,
                drop_last=settings["drop_last"],
                weights=None if settings.get("mix") or phase or source else settings["weights"],
                pad_to_multiple_of=settings.get("pad_to_multiple_of") or 1,
            )
        except (KeyError, TypeError):
            raise InputError(DAMAGED) from None
        batches.load_state_dict(state.model_dump())
        if source is not None:
            earlier = range(self.dataset.sources.index(source))
            self._first_row = sum(page.rows for page in self.dataset.shards.pages if page.source in earlier)
        return batches

    def rows_at(self, step: int) -> dict[int, Array]:
        """The rows of each rank, or of the one that was asked for."""
        by_rank = np.array_split(self._first_row + np.concatenate(self._batches.rows_at(step)), self.world_size)
        return {rank: rows for rank, rows in enumerate(by_rank) if self.rank in (None, rank)}

    def trace(self, step: int) -> list[dict[str, Any]]:
        rows = ((rank, row) for rank, rows in self.rows_at(step).items() for row in rows.tolist())
        return [span | {"row": row, "rank": rank} for rank, row in rows for span in self.dataset.trace(row)]

    def added_to(self, records: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """What `find` gives, with the `steps` at which any row of each record is read. Another split has none."""
        first, stop = self._first_row, self._first_row + self._batches.shards.split.rows
        own = [
            [row for row in one["rows"] if first <= row < stop and one["split"] == self.dataset.split]
            for one in records
        ]
        rows = sorted({row for some in own for row in some})
        steps = dict(zip(rows, self._batches.steps_of([row - first for row in rows]) if rows else (), strict=True))
        if self.rank is not None:
            steps = {row: [one for one in some if row in self.rows_at(one)[self.rank]] for row, some in steps.items()}
        return [
            record | {"steps": sorted({step for row in some for step in steps[row]})}
            for record, some in zip(records, own, strict=True)
        ]


def _read_state(arguments: Namespace) -> State:
    if given := [name for name in _IN_STATE if getattr(arguments, name) is not None]:
        raise InputError(f"--state has the loader's settings. Leave out --{given[0].replace('_', '-')}.")
    remedy = "Give a file with the JSON of a loader's state_dict()."
    try:
        return parse_state(json.loads(Path(arguments.state).read_bytes()))
    except OSError as error:
        raise InputError(f"{arguments.state}: {error.strerror}. {remedy}") from None
    except InputError as error:
        raise InputError(f"{arguments.state}: {error}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{arguments.state}: not JSON. {remedy}") from None
