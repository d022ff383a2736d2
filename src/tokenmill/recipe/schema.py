"""A recipe, resolved: its fields as the columns that parts and rows have, and its operators ready to run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.ragged import Texts, id_dtype
from tokenmill.core.settings import TRAIN, SourceColumn
from tokenmill.engine.keys import key_of
from tokenmill.engine.splits import SplitRange, Splitting
from tokenmill.fields.chat.field import ChatField, ChatSettings
from tokenmill.fields.composing import Composer, detail_of
from tokenmill.fields.preference import PreferencePair
from tokenmill.fields.values import Names, Numbers
from tokenmill.operators.base import Context
from tokenmill.operators.cells import Writer
from tokenmill.operators.columns import cells_of
from tokenmill.operators.forgotten import Forgotten
from tokenmill.operators.models.operators import ModelOperator
from tokenmill.operators.operation import Operation, writers_among
from tokenmill.recipe.chat_functions import FunctionComposer, function_composers
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.reading import RecipeFile
from tokenmill.shards.columns import Column
from tokenmill.shards.manifest import SavedTokenizer
from tokenmill.sources import Wanted

_INPUT = "input/"
_PATH_KEYS = ("model", "function", "against", "languages", "domains", "urls", "words")
"""Those of operators."""


class Check(Frozen):
    """What the cells of a field that is not text must pass.

    `column` is its position among the columns that are read, and `words` that of the text whose words its tags label.
    """

    field: str
    column: int
    values: Names | Numbers
    words: int | None = None

    def problems(self, columns: Sequence[Texts]) -> Iterator[tuple[int, str]]:
        cells = columns[self.column].strings()
        verdicts = {cell: self.values.problem(cell) for cell in set(cells)}
        texts = columns[self.words].strings() if self.words is not None else None
        for row, cell in enumerate(cells):
            problem = verdicts[cell]
            if not problem and texts is not None and (tags := len(cell.split())) != (words := len(texts[row].split())):
                problem = f"{tags} tags for {words} words. Give each word one tag"
            if problem:
                yield row, f"field {self.field}: {problem}"


@dataclass(frozen=True)
class Schema:
    """All that work on one part needs to know of a build. It does not grow with the corpus, so tasks are sent it."""

    recipe: Recipe
    converters: Mapping[str, Names | Numbers]
    """One for each field that is not text."""
    chats: Mapping[str, ChatSettings]
    own: Mapping[int, "Schema"]
    """For each source with `fields` of its own, the schema of those fields alone."""
    functions: Mapping[str, FunctionComposer]
    operations: tuple[Operation, ...] = ()
    split_ranges: tuple[SplitRange, ...] = ()
    forgotten: Forgotten = Forgotten()  # noqa: RUF009 - it is frozen
    variant: str = ""
    """Tells apart the outputs that share a store. A job's receipt is trusted, so it must be this output's own."""

    @classmethod
    def of(cls, origin: RecipeFile) -> "Schema":
        """The schema of the fields alone. `with_operations` adds what may take long, such as finding a model."""
        converters = {}
        for name, field in origin.recipe.value_fields.items():
            try:
                converters[name] = field.converter(origin.base_of(f"fields.{name}.names"))
            except InputError as error:
                raise origin.error(f"fields.{name}.names", str(error)) from None
        chats: dict[str, ChatSettings] = {}
        for name, chat in origin.recipe.fields.items():
            key = f"fields.{name}.chat_template"
            try:
                chats |= {name: chat.settings(origin.base_of(key))} if isinstance(chat, ChatField) else {}
            except InputError as error:
                raise origin.error(key, str(error)) from None
        sources = enumerate(origin.recipe.sources if origin.source is None else ())
        own = {number: cls.of(origin.of_source(number)) for number, source in sources if source.fields}
        return cls(origin.recipe, converters, chats, own, dict(function_composers(origin)))

    def of_source(self, number: int) -> "Schema":
        """The schema for one source's parts. Whatever looks at how a field is read or encoded must use this."""
        return self._of_sources.get(number, self)

    @cached_property
    def _of_sources(self) -> dict[int, "Schema"]:
        return {
            number: replace(self, recipe=own.recipe, chats=own.chats, functions=own.functions, own={})
            for number, own in self.own.items()
        }

    def with_operations(self, origin: RecipeFile) -> "Schema":
        resolved, kinds = [], {name: field.kind for name, field in self.recipe.fields.items()}
        for operation in self.recipe.operations:
            columns = self.columns_of(*(operation.operator.text_fields or self.recipe.token_fields))
            path_key = next((key for key in _PATH_KEYS if key in operation.operator.model_fields_set), "kind")
            base = origin.base_of(f"{operation.recipe_key}.{path_key}")
            try:
                operator = operation.operator.resolve(Context(base, self.recipe.seed, columns, kinds))
            except InputError as error:
                raise origin.error(operation.recipe_key, str(error)) from None
            resolved.append(replace(operation, operator=operator, columns=columns, conversations=frozenset(self.chats)))
        return replace(self, operations=tuple(resolved))

    def stored_recipe(self) -> dict[str, Any]:
        """What a manifest keeps: the recipe, in which each operator has the `contents` of the files that it names."""
        stored = self.recipe.stored()
        for operation in self.operations:
            if contents := operation.operator.contents():
                section, _, name = operation.recipe_key.partition(".")
                stored[section][name if operation.deferred else int(name)]["contents"] = contents
        for keys, schema in [(stored, self), *((stored["sources"][number], own) for number, own in self.own.items())]:
            for name in (name for name in schema.functions if keys["fields"].get(name, {}).get("function")):
                keys["fields"][name]["contents"] = {"function": schema.functions[name].code}
        return stored

    def key(self) -> str:
        return self._key

    @cached_property
    def _key(self) -> str:
        return key_of(*(getattr(self, field.name) for field in fields(self)))

    def has_operators_for(self, source: int) -> bool:
        """Whether any needs its text. The rules of `clean` and of the splits go by what loading finds."""
        return any(source in one.sources and one.operator.needs_text and not one.builtin for one in self.operations)

    @property
    def processing(self) -> list[Operation]:
        """The operations of `clean` and `process`, which come before the tokenizer."""
        return [operation for operation in self.operations if not operation.deferred]

    @property
    def annotating(self) -> list[Operation]:
        return [operation for operation in self.operations if operation.deferred]

    @cached_property
    def carried(self) -> dict[SourceColumn, tuple[Writer, ...]]:
        """The columns of `carry`, each with the operators that write it, unless it is the source's."""
        return {column: writers_among(self.operations, column) for column in self.recipe.carry}

    def splitting(self, source: int) -> Splitting:
        if (named := self.recipe.sources[source].split) or not self.split_ranges:
            return Splitting(rest=named or TRAIN)
        return Splitting(rest=TRAIN, ranges=self.split_ranges, seed=self.recipe.seed)

    @cached_property
    def composers(self) -> dict[str, Composer]:
        usual = {name: composer for name, field in self.recipe.fields.items() if (composer := field.composer(name))}
        return usual | dict(self.functions)

    @cached_property
    def cells(self) -> dict[str, bool]:
        """The columns that loading gives a part, in its order, and whether each is a field's text."""
        cells = {name: want.text for name, want in self.wanted.items() if not name.startswith(_INPUT)}
        return cells | {column: column == name for name in self.composers for column in (name, detail_of(name))}

    @cached_property
    def wanted(self) -> dict[str, Wanted]:
        """What is read from the sources, by the name of its column in a part. What composers take comes last."""
        wanted = {}
        for name, field in self.recipe.fields.items():
            text = name not in self.converters
            joiner = "\n" if text and name not in self.recipe.tagged_fields else " "
            for column, at in () if name in self.composers else field.source_columns(name).items():
                wanted[column] = Wanted(column=at, joiner=joiner, text=text, many=text or self.converters[name].many)
        others = (*self.recipe.source_columns, *self.forgotten.columns)
        wanted |= {cells_of(column): Wanted.any_value(column) for column in others}
        inputs = (want for composer in self.composers.values() for want in composer.inputs())
        return wanted | {f"{_INPUT}{number}": want for number, want in enumerate(inputs)}

    def columns_of(self, *fields: str) -> tuple[str, ...]:
        """The names that some fields' columns have in a part, in the recipe's order."""
        every = self.recipe.fields.items()
        return tuple(column for name, field in every if name in fields for column in field.source_columns(name))

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        position = {name: at for at, name in enumerate(self.wanted)}
        return tuple(
            Check(
                field=name,
                column=position[name],
                values=self.converters[name],
                words=position.get(field.tagged_field or ""),
            )
            for name, field in self.recipe.value_fields.items()
        )

    @cached_property
    def pair(self) -> PreferencePair | None:
        """If its records are preference pairs."""
        position, fields = {name: at for at, name in enumerate(self.cells)}, self.recipe.token_fields
        known_as = {name: f"{name} {getattr(field, 'column', '')}" for name, field in fields.items()}
        texts = {name: position[name] for name in fields if name in position}
        return PreferencePair.among(texts, {name: position[detail_of(name)] for name in self.chats}, known_as)

    @property
    def splits_by_value(self) -> bool:
        """Whether records with different texts can have to stay in one split."""
        return self.recipe.split_by is not None or self.pair is not None

    def row_columns(self, tokenizers: Mapping[str, SavedTokenizer] | None = None) -> tuple[Column, ...]:
        """The columns that rows will have. Without the tokenizers, only their names and shapes are final."""
        recipe, columns, token_fields = self.recipe, [], self.recipe.token_fields
        for own in self.own.values():  # if one source has a loss mask, all rows have one
            token_fields |= {name: field for name, field in own.recipe.token_fields.items() if not field.is_learnt}
        for name in recipe.fields:
            if name in self.converters:
                columns.append(recipe.value_fields[name].row_column(name, self.converters[name]))
            else:
                saved = tokenizers[recipe.field_tokenizers[name]] if tokenizers else None
                columns += token_fields[name].row_columns(self._ids(name, saved))
        scores = [
            one.operator.row_column(one.name) for one in self.operations if isinstance(one.operator, ModelOperator)
        ]
        masked = not all(field.is_learnt for field in token_fields.values())
        return recipe.layout.columns([*columns, *scores], masked=masked)

    def _ids(self, name: str, saved: SavedTokenizer | None) -> Column:
        choices = [self.recipe.layout.pad_id, *([saved.pad_id, saved.eos_id] if saved else [0])]
        pad = next(choice for choice in choices if choice is not None)
        dtype = id_dtype(max(saved.vocab_size if saved else 0, pad + 1)).name
        return Column.model_validate({"name": name, "dtype": dtype, "shape": "ragged", "pad": pad})
