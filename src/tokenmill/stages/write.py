"""Write: gather the tokens that a plan names, and put one shard of one format in the output.

The format `documents` has the records' text as the tokenizer was given it, and where each is from. A chat
field is there as its messages.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from tokenmill.core.ragged import Ragged
from tokenmill.core.storage.columns import ArrayColumn
from tokenmill.core.storage.folder import File
from tokenmill.core.storage.store import Store
from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.group import Collection
from tokenmill.engine.part import Origins
from tokenmill.engine.runner import Runner
from tokenmill.engine.step import Step
from tokenmill.engine.step_runner import StepRunner
from tokenmill.fields.chat.keeping import columns_beside, kept_conversation
from tokenmill.fields.composing import detail_of
from tokenmill.fields.content import Content, KeptDocuments
from tokenmill.operators.columns import VALUE
from tokenmill.operators.models.operators import ModelOperator
from tokenmill.recipe.schema import Schema
from tokenmill.shards import formats
from tokenmill.shards.columns import Column
from tokenmill.shards.formats import MESSAGES, FormatName, StoredAs, documents
from tokenmill.shards.formats.documents import DOCUMENTS, Document, DocumentFormat
from tokenmill.shards.layouts import AnyLayout
from tokenmill.shards.layouts.plan import Plan
from tokenmill.sources import SPACE_IN_WORD
from tokenmill.stages.conversations import messages_step
from tokenmill.stages.parts import Carried, DraftShard, WindowedPart, Written
from tokenmill.stages.window import content_of

_PLACE_KEYS = ("file", "line")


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
            files=store.publish(formats.write_shard(self.format, self.columns, rows)),
            tokens=tokens,
            padding=padding,
            untrained=self.layout.count_untrained(rows, plan),
            longest={name: values.lengths.max() for name, values in rows.items() if isinstance(values, Ragged)},
        )


def write(run: Runner, schema: Schema, parts: Collection[WindowedPart]) -> Collection[WindowedPart]:
    return run.map("write", write_part, parts, schema)


def write_part(run: StepRunner, part: WindowedPart, schema: Schema) -> WindowedPart:
    """The part, with each of its shards written in every format. A split whose records gave no row has no files."""
    recipe, content = schema.recipe, content_of(schema, part)
    scores = {
        operation.name: part.column(operation.name_in_part(VALUE), ArrayColumn)
        for operation in schema.operations
        if isinstance(operation.operator, ModelOperator)
        and operation.covers(part)
        and operation.operator.row_column(operation.name) in part.row_columns
    }

    def write_shard(split: str, shard: DraftShard, format: FormatName) -> Written:
        step = Write(
            **part.about(f"{split} {format}"),
            libraries=formats.libraries(format),
            format=format,
            layout=recipe.layout.for_planning(),
            columns=part.row_columns,
            content=content,
            scores=scores,
            kept=shard.kept,
            plan=shard.plan,
        )
        return run.cached(step)

    shards = {}
    for split, shard in part.shards.items():
        written: dict[StoredAs, Written] = {}
        if shard.rows:
            written = {format: write_shard(split, shard, format) for format in recipe.formats}
            if schema.chats:
                written[MESSAGES] = run.cached(messages_step(schema, part, split, content))
            if recipe.documents:
                written[DOCUMENTS] = run.cached(documents_step(schema, part, split, recipe.documents))
        shards[split] = shard.model_copy(update={"written": written})
    return part.model_copy(update={"shards": shards})


class WriteDocuments(Step[Written]):
    """Unlike a shard, they hold the names of files, so a renamed file's are written again.

    `chats` has each chat field's details, and what starts the names of the columns beside its messages.
    """

    stage = "write"
    version = 1
    result = Written

    format: DocumentFormat
    texts: dict[str, TextColumn]
    chats: dict[str, tuple[TextColumn, str]]
    tagged: tuple[str, ...]
    carried: Carried | None
    origins: Origins
    kept: File

    def run(self, store: Store) -> Written:
        return Written(files=store.publish(documents.write(self.format, self._documents(store))))

    def _documents(self, store: Store) -> Iterator[Document]:
        kept, origins = store.read_arrays(self.kept)["records"], store.read_arrays(self.origins.file)
        texts = {name: column.read(store) for name, column in self.texts.items()}
        chats = {name: (details.read(store), start) for name, (details, start) in self.chats.items()}
        carried = self.carried.objects(kept, store) if self.carried else [b"{}"] * len(kept)
        places = zip(kept.tolist(), origins["piece"][kept].tolist(), origins["line"][kept].tolist(), strict=True)
        for (record, piece, line), others in zip(places, carried, strict=True):
            own: Document = {name: column.string(record) for name, column in texts.items()}
            own |= {name: own[name].replace(SPACE_IN_WORD, " ") for name in self.tagged}
            beside: Document = {}
            for name, (details, start) in chats.items():
                conversation = kept_conversation(details[record].data)
                own[name] = conversation.messages
                beside = {start + key: value for key, value in columns_beside(conversation).items()} | beside
            document = own | beside | own | msgspec.json.decode(others)
            document |= {key: value for key, value in beside.items() if value and key not in own}
            file, first_line = self.origins.pieces[piece]
            yield document | {"file": file, "line": first_line + line}


def documents_step(schema: Schema, part: WindowedPart, split: str, format: DocumentFormat) -> WriteDocuments:
    """Beside conversations, documents have the other fields' cells too: without its label, a bad answer looks good."""
    values = [name for name in schema.recipe.value_fields if schema.chats and name not in _PLACE_KEYS]
    return WriteDocuments(
        **part.about(f"{split} documents"),
        libraries=documents.libraries(format),
        format=format,
        texts={name: part.column(name, TextColumn) for name in (*part.loaded, *values)},
        chats={name: (part.column(detail_of(name), TextColumn), start) for name, start in _prefixes(schema).items()},
        tagged=tuple(sorted(schema.recipe.tagged_fields)),
        carried=Carried.of(part, schema),
        origins=part.origins,
        kept=part.shards[split].kept,
    )


def _prefixes(schema: Schema) -> dict[str, str]:
    """Chat fields share the columns `tools` and `documents`, but for one that reads those elsewhere than the first."""

    def places(name: str) -> list[object]:
        fields = (one.recipe.fields[name] for one in (schema, *schema.own.values()))
        return [field.model_dump(include={"tools", "functions", "documents"}) for field in fields]

    first = next(iter(schema.chats), "")
    return {name: "" if places(name) == places(first) else f"{name}_" for name in schema.chats}
