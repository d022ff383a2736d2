"""The recipe's fields as the cells to read, and as the columns that rows will have."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenmill.fields.values import Names, Numbers
from tokenmill.fields.words import IGNORE
from tokenmill.frozen import Frozen
from tokenmill.manifest import Column, SavedTokenizer
from tokenmill.ragged import Texts, id_dtype
from tokenmill.recipe.fields import LabelField, NumberField, TagsField, TextField, TextPairField
from tokenmill.recipe.layouts import FixedLayout, Pack
from tokenmill.recipe.model import Recipe
from tokenmill.sources import Wanted


class Check(Frozen):
    """What the cells of a field that is not text must pass. `words` is the cell whose words its tags label."""

    field: str
    cell: int
    values: Names | Numbers
    words: int | None = None

    def problems(self, cells: Sequence[Texts]) -> Iterator[tuple[int, str]]:
        strings = cells[self.cell].strings()
        verdicts = {cell: self.values.problem(cell) for cell in set(strings)}
        texts = cells[self.words].strings() if self.words is not None else None
        for row, cell in enumerate(strings):
            problem = verdicts[cell]
            if not problem and texts is not None and (tags := len(cell.split())) != (words := len(texts[row].split())):
                problem = f"{tags} tags for {words} words. Give each word one tag"
            if problem:
                yield row, f"field {self.field}: {problem}"


@dataclass(frozen=True)
class Schema:
    """A part has one cell column for each field, in order, and two for a pair. `names` are the given label names."""

    recipe: Recipe
    names: Mapping[str, tuple[str, ...]]

    @cached_property
    def tagged(self) -> set[str]:
        return {field.of for field in self.recipe.fields.values() if isinstance(field, TagsField)}

    @cached_property
    def _cells(self) -> list[tuple[str, Wanted]]:
        cells = []
        for name, field in self.recipe.fields.items():
            text = name in self.recipe.token_fields
            joiner = "\n" if text and name not in self.tagged else " "
            columns = field.columns if isinstance(field, TextPairField) else [field.column]
            cells += [(name, Wanted(column=name if at is None else at, joiner=joiner, text=text)) for at in columns]
        return cells

    @property
    def wanted(self) -> tuple[Wanted, ...]:
        return tuple(wanted for _, wanted in self._cells)

    def cells_of(self, *fields: str) -> tuple[int, ...]:
        return tuple(index for index, (name, _) in enumerate(self._cells) if name in fields)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        checks = []
        for name, field in self.recipe.fields.items():
            words = None
            match field:
                case LabelField():
                    values: Names | Numbers = Names(many=False, dtype="int64", names=self.names.get(name))
                case TagsField():
                    values = Names(many=True, dtype="int32", names=self.names.get(name))
                    (words,) = self.cells_of(field.of)
                case NumberField():
                    values = Numbers(many=field.kind == "numbers", dtype=field.dtype)
                case _:
                    continue
            checks.append(Check(field=name, cell=self.cells_of(name)[0], values=values, words=words))
        return tuple(checks)

    def columns(
        self, tokenizers: Mapping[str, SavedTokenizer] | None = None, widths: Mapping[str, int | None] | None = None
    ) -> tuple[Column, ...]:
        """Without the tokenizers and the model steps' widths, only names and shapes are final."""
        recipe, layout = self.recipe, self.recipe.layout

        def ids(column: str, field: str, width: int | None = None) -> Column:
            saved = tokenizers[recipe.field_tokenizers[field]] if tokenizers else None
            choices = [layout.pad_id, *([saved.pad_id, saved.eos_id] if saved else [0])]
            pad = next(choice for choice in choices if choice is not None)
            dtype = id_dtype(max(saved.vocab_size if saved else 0, pad + 1)).name
            shape = "fixed" if width else "ragged"
            return Column.model_validate({"name": column, "dtype": dtype, "shape": shape, "width": width, "pad": pad})

        if isinstance(layout, FixedLayout):
            columns = [ids("input_ids", next(iter(recipe.fields)), layout.length)]
            columns.append(Column(name="length", dtype="int32", shape="scalar"))
            if isinstance(layout, Pack):
                columns.append(Column(name="document_lengths", dtype="int32", shape="ragged"))
            if any(isinstance(field, TextField) and not field.loss for field in recipe.fields.values()):
                columns.append(Column(name="loss_mask", dtype="uint8", shape="fixed", width=layout.length))
            return tuple(columns)

        columns = []
        values = {check.field: check.values for check in self.checks}
        for name, field in recipe.fields.items():
            if isinstance(field, TagsField):
                columns.append(Column(name=name, dtype="int32", shape="ragged", pad=IGNORE, follows=field.of))
            elif name in values:
                many = values[name].many
                columns.append(Column(name=name, dtype=values[name].dtype, shape="ragged" if many else "scalar"))
            else:
                columns.append(ids(name, name))
            if isinstance(field, TextPairField):
                columns.append(Column(name=f"{name}_segment_ids", dtype="uint8", shape="ragged", follows=name))
        for name in recipe.annotate:
            width = (widths or {}).get(name)
            columns.append(Column(name=name, dtype="float32", shape="fixed" if width else "scalar", width=width))
        return tuple(columns)
