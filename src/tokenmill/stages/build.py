"""Everything that a build knows before its first step. Finding it out refuses all that can be refused that early."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import DEFAULT_STORE, Store
from tokenmill.engine.performer import Performer
from tokenmill.engine.results import Vocabulary
from tokenmill.engine.selection import SplitRange, Splitting
from tokenmill.operators.base import Operation
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.reading import RecipeFile
from tokenmill.recipe.schema import Schema
from tokenmill.releases.history import History
from tokenmill.releases.listing import previous_release
from tokenmill.releases.output import claim, read_marks
from tokenmill.shards import formats
from tokenmill.shards.columns import Column
from tokenmill.shards.formats import documents
from tokenmill.stages.corpus import Corpus
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.settings import FileSpec


@dataclass(frozen=True, eq=False)
class Setup:
    """What work on a part needs. It does not grow with the corpus, so every task can be sent it."""

    recipe: Recipe
    schema: Schema
    operations: tuple[Operation, ...]
    split_ranges: tuple[SplitRange, ...]
    performer: Performer

    @property
    def store(self) -> Store:
        return self.performer.store

    @property
    def processing(self) -> list[Operation]:
        """The operations of `clean` and `process`, which come before the tokenizer."""
        return [operation for operation in self.operations if operation.phase != "annotate"]

    @property
    def annotating(self) -> list[Operation]:
        return [operation for operation in self.operations if operation.phase == "annotate"]

    def using(self, performer: Performer) -> Self:
        return replace(self, performer=performer)

    def portable(self) -> "Setup":
        setup = Setup(*(getattr(self, field.name) for field in fields(Setup)))
        return setup.using(self.performer.in_place().with_new_journal())

    def splitting(self, source: int) -> Splitting:
        if (named := self.recipe.sources[source].split) or not self.split_ranges:
            return Splitting(rest=named or TRAIN)
        return Splitting(rest=TRAIN, ranges=self.split_ranges, seed=self.recipe.seed)

    def row_columns(self, vocabulary: Vocabulary) -> tuple[Column, ...]:
        scores = [column for use in self.operations if (column := use.operator.row_column(use.name))]
        return self.schema.row_columns(vocabulary.tokenizers, scores)


@dataclass(frozen=True, eq=False)
class Build(Setup):
    """One run of a recipe: its setup, and what only the stages that see the whole corpus need.

    `given` has the tokenizers that the recipe names by path. With `force`, it is published whatever `checks` say.
    """

    origin: RecipeFile
    runtime: Runtime
    corpus: Corpus
    history: History
    given: dict[str, Files]
    force: bool = False

    @classmethod
    def of(cls, origin: RecipeFile, runtime: Runtime, refit: bool = False, *, force: bool = False) -> "Build":
        recipe, output = origin.recipe, Folder.at(origin.output)
        store = Store(Folder.at(runtime.store or output.locate(DEFAULT_STORE)), output, read_marks(output))
        store.folder.check()
        claim(output)
        previous, was_recovered = previous_release(output, refit=refit)
        schema = Schema.of(origin)
        for format in recipe.formats:
            if refusal := formats.refusal(format, recipe.layout, schema.row_columns()):
                raise origin.error("formats", refusal)
        if recipe.documents:
            documents.libraries(recipe.documents)
        given = dict(_given_tokenizers(origin))
        operations = tuple(_operations(origin, schema))
        corpus = Corpus.find(origin, store, runtime)
        history = History(output, previous, was_recovered, corpus.listing, recipe.stored(), refit)
        performer = Performer(store)
        performer.processes = 1 if runtime.cluster else runtime.workers  # a cluster has a worker for each core already
        return cls(
            recipe, schema, operations, history.split_ranges, performer, origin, runtime, corpus, history, given, force
        )


def _given_tokenizers(origin: RecipeFile) -> Iterator[tuple[str, Files]]:
    for name, spec in origin.recipe.tokenizers.items():
        kinds.libraries(spec)
        if isinstance(spec, FileSpec):
            yield name, kinds.obtain(spec, origin.base)


def _operations(origin: RecipeFile, schema: Schema) -> Iterator[Operation]:
    recipe, entries = origin.recipe, origin.recipe.operators
    for number, (phase, key, name, operator) in enumerate(entries):
        try:
            resolved = operator.resolve(origin.base, recipe.seed)
        except InputError as error:
            raise origin.error(key, str(error)) from None
        within_phase = sum(entry.phase == phase for entry in entries[: number + 1])
        yield Operation(
            operator=resolved,
            phase=phase,
            key=key,
            name=name,
            section_key=f"{'score' if phase == 'annotate' else phase}-{within_phase}",
            columns=schema.columns_of(*(operator.text_fields or recipe.token_fields)),
            sources=recipe.source_numbers(operator.sources),
            follows_comparison=any(entry.operator.compares for entry in entries[:number]),
            conversations=frozenset(schema.chats),
        )
