"""The eight field readers. B is the number of rows, and L the longest sequence in the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokenmill.compat.ernie.config import Field
from tokenmill.compat.ernie.field_base import Output, TableReader, log
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.compat.ernie.tokenizers import CustomTokenizer
from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array
from tokenmill.fields.truncation import fit_pair

_IDS, _MASK, _LENGTHS = Output("src_ids"), Output("mask_ids", dtype="float32"), Output("seq_lens", ())
_TAGS_NAMED = 20


@RegisterSet.field_reader.register
class TextFieldReader(TableReader):
    outputs = (_IDS, _LENGTHS)

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        values, _, lengths = self._plain(batch_text)
        return [values, lengths]


@RegisterSet.field_reader.register
class CustomTextFieldReader(TableReader):
    outputs = (_IDS, _MASK, _LENGTHS)

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        return list(self._plain(batch_text))


class _ErnieReader(TableReader):
    outputs = (_IDS, Output("sent_ids"), Output("pos_ids"), _MASK, Output("task_ids"), _LENGTHS)
    needs_vocabulary = True

    def __init__(self, field_config: Field) -> None:
        super().__init__(field_config)
        self._cls, self._sep = map(self._special_id, ("[CLS]", "[SEP]"))

    def _six(self, rows: list[list[int]], second_starts: Array | None = None) -> list[Array]:
        ids, mask, lengths = self._padded(rows)
        positions = mask.astype(np.int64) * np.arange(ids.shape[1])[:, None]
        sentences, tasks = np.zeros((2, *ids.shape), np.int64)
        if second_starts is not None:
            sentences[positions >= second_starts[:, None, None]] = 1
        return [ids, sentences, positions, mask, tasks, lengths]


@RegisterSet.field_reader.register
class ErnieTextFieldReader(_ErnieReader):
    """[CLS] text [SEP]."""

    added = 2

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        return self._six([[self._cls, *self._cut(row), self._sep] for row in self._rows(batch_text)])


@RegisterSet.field_reader.register
class ErnieClassificationFieldReader(_ErnieReader):
    """[CLS] a [SEP] b [SEP], from a batch that is [column_a, column_b]."""

    added = 3

    def convert_texts_to_ids(self, batch_text: Sequence[Sequence[str]]) -> list[Array]:
        if len(batch_text) != 2 or isinstance(batch_text[0], str) or len(batch_text[0]) != len(batch_text[1]):
            raise self._error("a batch of pairs is [column_a, column_b]. Give two lists of the same length.")
        first, second = map(self._rows, batch_text)
        lengths = (np.fromiter(map(len, side), np.int64) for side in (first, second))
        kept_first, kept_second = fit_pair(next(lengths), next(lengths), self._budget)
        rows = [
            [self._cls, *a[:of_a], self._sep, *b[:of_b], self._sep]
            for a, b, of_a, of_b in zip(first, second, kept_first.tolist(), kept_second.tolist(), strict=True)
        ]
        return self._six(rows, kept_first + 2)


@RegisterSet.field_reader.register
class ErnieSeqlabelLabelFieldReader(TableReader):
    """Tags, with the field's `unk_token` where the text has [CLS] and [SEP]. `unknown_tags` are those met so far."""

    outputs = (_IDS, _MASK, _LENGTHS)
    added = 2
    needs_vocabulary = True

    def __init__(self, field_config: Field) -> None:
        super().__init__(field_config)
        self._outside = self._special_id(self.tokenizer.unk_token)
        self.unknown_tags: set[str] = set()

    def _row(self, cell: str) -> list[int]:
        if not self._converts:
            return super()._row(cell)
        tags = self.tokenizer.tokenize(cell)
        for tag in sorted(set(tags).difference(self.tokenizer.vocabulary.vocab_dict, self.unknown_tags)):
            self.unknown_tags.add(tag)
            if len(self.unknown_tags) <= _TAGS_NAMED:
                name, path, stand_in = self.field_config.name, self.field_config.vocab_path, self.tokenizer.unk_token
                log.warning("field %s: the unknown tag %.60r becomes %r. Add it to %s.", name, tag, stand_in, path)
        return list(self.tokenizer.convert_tokens_to_ids(tags))

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        return list(self._padded([[self._outside, *self._cut(row), self._outside] for row in self._rows(batch_text)]))


@RegisterSet.field_reader.register
class GenerateLabelFieldReader(TableReader):
    """A decoder's input ("train"), which begins with the start id, and its target ("infer"), with the end id."""

    outputs = (
        Output("train_label_src_ids", (None,)),
        *(output._replace(name=f"train_label_{output.name}") for output in (_MASK, _LENGTHS)),
        *(output._replace(name=f"infer_label_{output.name}") for output in (_IDS, _MASK, _LENGTHS)),
    )
    added = 1

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        rows = [row[: self._budget] for row in self._rows(batch_text)]
        inputs, mask, lengths = self._padded([[self.field_config.label_start_id, *row] for row in rows])
        targets = self._padded([[*row, self.field_config.label_end_id] for row in rows])
        return [inputs[..., 0], mask, lengths, *targets]


class _ScalarReader(TableReader):
    data_types = ("int", "float")

    def _make_tokenizer(self) -> Any:
        field = self.field_config
        return CustomTokenizer(field.vocab_path) if field.vocab_path and field.need_convert else None


@RegisterSet.field_reader.register
class ScalarArrayFieldReader(_ScalarReader):
    outputs = (Output("src_ids", dtype=None), _LENGTHS)

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        values, _, lengths = self._plain(batch_text)
        return [values, lengths]


@RegisterSet.field_reader.register
class ScalarFieldReader(_ScalarReader):
    """A cell's first item, as [B, 1]."""

    outputs = (Output("src_ids", (1,), None),)

    def _row(self, cell: str) -> list[Any]:
        if not (row := super()._row(cell.lstrip(" ").partition(" ")[0])):
            raise InputError("the cell is empty. Fill it in, or remove the row.")
        return row

    def convert_texts_to_ids(self, batch_text: Sequence[str]) -> list[Array]:
        return [np.array(self._rows(batch_text), self._values.dtype).reshape(-1, 1)]
