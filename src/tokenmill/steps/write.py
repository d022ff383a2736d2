"""Write: gather the tokens that a plan names, and put one shard of one format in the output."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill import formats
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.fields import segments
from tokenmill.frozen import Frozen
from tokenmill.layouts import Plan, gather
from tokenmill.manifest import Column
from tokenmill.ragged import Array, Ragged
from tokenmill.recipe.layouts import FixedLayout, FormatName
from tokenmill.steps.content import Content
from tokenmill.steps.job import Job
from tokenmill.steps.window import WindowedPart
from tokenmill.storage.folder import File
from tokenmill.storage.store import Store


class Written(Frozen):
    """The counts are taken from the rows as written, so that the ledger checks the plan."""

    files: dict[str, File]
    tokens: int = 0
    padding: int = 0
    longest: dict[str, int] = {}


class Write(Step[Written]):
    """With a `plan`, the fields are joined and cut into rows of one length. Without, each record is a row."""

    stage = "write"
    version = 1
    result = Written

    format: FormatName
    columns: tuple[Column, ...]
    content: Content
    annotations: dict[str, File]
    kept: File
    plan: File | None

    def run(self, store: Store) -> Written:
        kept = store.read_arrays(self.kept)["rows"].astype(np.int64)
        padding = 0
        if self.plan:
            rows, tokens = self._fixed(kept, Plan.from_arrays(store.read_arrays(self.plan)), store)
            padding = len(rows["length"]) * (self.columns[0].width or 0) - tokens
        else:
            rows, tokens = self._records(kept, store)
        return Written(
            files=store.ship(formats.write_shard(self.format, self.columns, rows)),
            tokens=tokens,
            padding=padding,
            longest={name: values.lengths.max() for name, values in rows.items() if isinstance(values, Ragged)},
        )

    def _fixed(self, kept: Array, plan: Plan, store: Store) -> tuple[formats.Rows, int]:
        ids, names = self.columns[0], {column.name for column in self.columns}
        assert ids.width is not None
        framed = self.content.document(kept, store)
        documents = segments.join(framed, ids.dtype)
        starts = documents.offsets[:-1]
        rows: formats.Rows = {
            "input_ids": gather(plan, documents.values, starts, ids.width, ids.pad),
            "length": plan.row_lengths.astype(np.int32),
        }
        if "document_lengths" in names:
            rows["document_lengths"] = Ragged(plan.length.astype(np.int32), plan.offsets.astype(np.int64))
        if "loss_mask" in names:
            rows["loss_mask"] = gather(plan, segments.marks(framed).values, starts, ids.width, 0)
        return rows, int(plan.row_lengths.sum(dtype=np.int64))

    def _records(self, kept: Array, store: Store) -> tuple[formats.Rows, int]:
        fields = dict(self.content.columns(kept, {column.name: column.dtype for column in self.columns}, store))
        rows: formats.Rows = {name: store.read_arrays(file)["values"][kept] for name, file in self.annotations.items()}
        for column in self.columns:
            if column.name in fields:
                rows[column.name] = fields[column.name] if column.shape == "ragged" else fields[column.name].values
        return rows, sum(len(fields[name].values) for name in self.content.texts)

    def guess(self, store: Store) -> Written:
        return Written(files={})


@dataclass(frozen=True)
class WrittenPart:
    """`shards` is by split, then format. A split whose records gave no row has none."""

    laid: WindowedPart
    shards: dict[str, dict[FormatName, Written]]


def write_parts(job: Job, parts: Iterable[WindowedPart], columns: Sequence[Column], run: Runner) -> list[WrittenPart]:
    fixed, names = isinstance(job.recipe.layout, FixedLayout), job.recipe.formats

    def splits(part: WindowedPart) -> list[str]:
        return [split for split, planned in part.windowed.splits.items() if planned.rows]

    def steps(part: WindowedPart) -> Iterator[Write]:
        for split in splits(part):
            planned = part.windowed.splits[split]
            for name in names:
                yield Write(
                    label=f"{split} {name} of {part.step.label}",
                    files=part.step.files,
                    libraries=formats.libraries(name),
                    format=name,
                    columns=tuple(columns),
                    content=part.step.content,
                    annotations={} if fixed else {name: some.values for name, some in part.step.annotations.items()},
                    kept=planned.kept,
                    plan=planned.plan if fixed else None,
                )

    done = []
    for part, written in run.each(parts, steps):
        results = iter(written)
        done.append(WrittenPart(part, {split: {name: next(results) for name in names} for split in splits(part)}))
    return done
