"""Write: gather the tokens that a plan names, and put one shard of one format in the output."""

from dataclasses import replace

import numpy as np

from tokenmill.core.ragged import Ragged
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.engine.part import Part
from tokenmill.engine.results import DraftShard, Written
from tokenmill.engine.step import Step
from tokenmill.fields.content import Content, KeptDocuments
from tokenmill.shards import formats
from tokenmill.shards.columns import Column
from tokenmill.shards.formats import FormatName, StoredAs
from tokenmill.shards.formats.documents import DOCUMENTS
from tokenmill.shards.layouts import AnyLayout
from tokenmill.shards.layouts.plan import Plan
from tokenmill.stages.build import Setup
from tokenmill.stages.documents import write_documents
from tokenmill.stages.window import content_of


class Write(Step[Written]):
    stage = "write"
    version = 2
    result = Written

    format: FormatName
    layout: AnyLayout
    columns: tuple[Column, ...]
    content: Content
    scores: dict[str, ArrayColumn]
    kept: File
    plan: File

    def run(self, store: Store) -> Written:
        kept = store.read_arrays(self.kept)["records"].astype(np.int64)
        plan = Plan.from_arrays(store.read_arrays(self.plan))
        rows = self.layout.rows(KeptDocuments(self.content, self.scores, kept, store), plan, self.columns)
        tokens, padding = self.layout.count_tokens(rows, list(self.content.texts))
        return Written(
            files=store.ship(formats.write_shard(self.format, self.columns, rows)),
            tokens=tokens,
            padding=padding,
            untrained=self.layout.count_untrained(rows, plan),
            longest={name: values.lengths.max() for name, values in rows.items() if isinstance(values, Ragged)},
        )

    def guess(self, store: Store) -> Written:
        return Written(files={})


def write_part(setup: Setup, part: Part) -> Part:
    """The part, with each of its shards written in every format. A split whose records gave no row has no files."""
    if part.vocabulary is None or part.accounts is None:
        raise part.lacks("window")
    content, columns = content_of(setup, part), setup.row_columns(part.vocabulary)
    scores = {
        use.name: part.column(use.key, ArrayColumn)
        for use in setup.operations
        if use.covers(part) and use.operator.row_column(use.name) in columns
    }

    def write(split: str, shard: DraftShard, format: FormatName) -> Written:
        step = Write(
            **part.about(f"{split} {format}"),
            libraries=formats.libraries(format),
            format=format,
            layout=setup.recipe.layout.for_planning(),
            columns=columns,
            content=content,
            scores=scores,
            kept=shard.kept,
            plan=shard.plan,
        )
        return setup.performer.perform(step)

    shards, recipe = dict(part.shards), setup.recipe
    for split, shard in part.shards.items():
        written: dict[StoredAs, Written] = {name: write(split, shard, name) for name in recipe.formats if shard.rows}
        if written and recipe.documents:
            written[DOCUMENTS] = write_documents(setup, part, split, shard, recipe.documents)
        shards[split] = shard.model_copy(update={"written": written})
    return replace(part, shards=shards)
