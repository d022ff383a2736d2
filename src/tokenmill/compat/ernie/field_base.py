"""What the field readers share: named outputs, their declared shapes, and the way from cells to rows of numbers."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tokenmill.compat.ernie.config import Field
from tokenmill.compat.ernie.memo import Memo
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.compat.ernie.tokenizers import CustomTokenizer, ids_of
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Array, Ragged
from tokenmill.fields.values import Numbers

log = logging.getLogger("tokenmill.compat.ernie")

_KEEP_LAST = (1, 2)


class BaseFieldReader:
    """Turns one column of a batch into a list of arrays. A subclass defines all four methods."""

    def __init__(self, field_config: Field) -> None:
        self.field_config = field_config
        self.tokenizer: Any = None
        self.token_embedding = None

    def init_reader(self) -> tuple[list[list[int]], list[str], list[int]]:
        """Each array's shape at its largest, with -1 for the batch; its type; and its Paddle LoD level."""
        raise NotImplementedError

    def convert_texts_to_ids(self, batch_text: Sequence[Any]) -> list[Array]:
        raise NotImplementedError

    def get_field_length(self) -> int:
        """The number of arrays."""
        raise NotImplementedError

    def structure_fields_dict(
        self, fields_id: Sequence[Array], start_index: int, need_emb: bool = True
    ) -> dict[str, Any]:
        """This field's arrays by name, out of a whole batch's: {"id": {name: array}, "emb": None}."""
        raise NotImplementedError


class Output(NamedTuple):
    """`axes` follow the batch's, and None is the length. Without a `dtype`, it is the field's own."""

    name: str
    axes: tuple[int | None, ...] = (None, 1)
    dtype: str | None = "int64"


class TableReader(BaseFieldReader):
    """A reader described by its `outputs`. `added` is the number of special tokens in a row.

    `uncut_lengths` has each cell's number of tokens in the last batch, for lining tags up with words.
    """

    outputs: ClassVar[tuple[Output, ...]]
    data_types: ClassVar[tuple[str, ...]] = ("string",)
    added: ClassVar[int] = 0
    needs_vocabulary: ClassVar[bool] = False

    def __init__(self, field_config: Field) -> None:
        super().__init__(field_config)
        field, kind = field_config, type(self).__name__
        if field.data_type not in self.data_types:
            raise self._error(f"{kind} cannot read the data_type {field.data_type}. Set it to {self.data_types[0]}.")
        if field.max_seq_len < self.added:
            raise self._error(f"{kind} adds {self.added} tokens to a row. Raise max_seq_len to at least that.")
        try:
            self.tokenizer = self._make_tokenizer()
        except InputError as error:
            raise self._error(str(error)) from None
        self.uncut_lengths: list[int] = []
        self._budget = field.max_seq_len - self.added
        self._converts = field.need_convert and self.tokenizer is not None
        self._values = Numbers(many=True, dtype="float32" if field.data_type == "float" else "int64")
        self._numbers = Memo(self._number)

    def _make_tokenizer(self) -> Any:
        field = self.field_config
        if not (field.need_convert or field.vocab_path or self.needs_vocabulary):
            return None
        if info := field.tokenizer_info:
            settings = {key: info[key] for key in ("split_char", "unk_token", "params")}
            return RegisterSet.tokenizer[info["type"]](vocab_file=field.vocab_path, **settings)
        if field.need_convert:
            raise InputError("there is no tokenizer. Add one, or set need_convert to false if the cells hold ids.")
        return CustomTokenizer(field.vocab_path)

    def init_reader(self) -> tuple[list[list[int]], list[str], list[int]]:
        longest = self.field_config.max_seq_len
        shapes = [[-1, *(longest if axis is None else axis for axis in output.axes)] for output in self.outputs]
        return shapes, [output.dtype or self._values.dtype for output in self.outputs], [0] * len(self.outputs)

    def get_field_length(self) -> int:
        return len(self.outputs)

    def structure_fields_dict(
        self, fields_id: Sequence[Array], start_index: int, need_emb: bool = True
    ) -> dict[str, Any]:
        return {"id": {output.name: fields_id[at] for at, output in enumerate(self.outputs, start_index)}, "emb": None}

    def _error(self, message: str) -> InputError:
        return InputError(f"field {self.field_config.name}: {message}")

    def _number(self, item: str) -> float:
        try:
            return self._values.number(item)
        except ValueError:
            raise InputError(
                f"{item!r:.60} is not a number of the type {self._values.dtype}. Correct the cell, or check the "
                "field's data_type and need_convert. A header row needs a reader that expects one."
            ) from None

    def _row(self, cell: str) -> list[Any]:
        if self._converts:
            return ids_of(self.tokenizer, cell)
        return list(map(self._numbers.__getitem__, filter(None, cell.split(" "))))

    def _rows(self, cells: Sequence[str]) -> list[list[Any]]:
        if isinstance(cells, str):
            raise self._error("a batch is a list of cells, not one string. Put it in a list.")
        rows: list[list[Any]] = []
        try:
            for cell in cells:
                rows.append(self._row(cell))
        except InputError as error:
            raise RecordError(len(rows), str(self._error(str(error)))) from None
        self.uncut_lengths = list(map(len, rows))
        return rows

    def _cut(self, row: list[Any]) -> list[Any]:
        """Types 1 and 2 keep the start and the one last item. Any other type keeps the start."""
        if len(row) > self._budget > 0 and self.field_config.truncation_type in _KEEP_LAST:
            return [*row[: self._budget - 1], row[-1]]
        return row[: self._budget]

    def _special_id(self, token: str) -> int:
        try:
            found: int = self.tokenizer.covert_token_to_id(token)
        except InputError as error:
            raise self._error(str(error)) from None
        if self.tokenizer.covert_id_to_token(found) != token:
            log.warning("field %s: the vocabulary has no %s, so it becomes unknown.", self.field_config.name, token)
        return found

    def _padded(self, rows: Sequence[Sequence[Any]]) -> tuple[Array, Array, Array]:
        """Values [B, L, 1], their mask [B, L, 1] and their lengths [B]."""
        ragged, longest = Ragged.from_rows(rows, self._values.dtype), max(map(len, rows), default=0)
        values, lengths = ragged.padded(self.field_config.padding_id, longest), ragged.offsets[1:] - ragged.offsets[:-1]
        mask = np.arange(longest) < lengths[:, None]
        return values[..., None], mask.astype(np.float32)[..., None], lengths

    def _plain(self, cells: Sequence[str]) -> tuple[Array, Array, Array]:
        """The cells cut and padded, with nothing added."""
        return self._padded(list(map(self._cut, self._rows(cells))))
