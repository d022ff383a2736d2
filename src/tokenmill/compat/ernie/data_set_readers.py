"""Dataset readers: a folder of files in, each field's arrays out, a batch at a time."""

import codecs
import os
from collections import Counter, namedtuple
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tokenmill.compat.ernie.config import Field, ReaderConfig
from tokenmill.compat.ernie.field_base import log
from tokenmill.compat.ernie.field_readers import (
    ErnieClassificationFieldReader,
    ErnieSeqlabelLabelFieldReader,
    ErnieTextFieldReader,
)
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.core.display import literal
from tokenmill.core.errors import InputError, RecordError
from tokenmill.core.ragged import Array
from tokenmill.sources.fetching import unreadable
from tokenmill.sources.readers.batch import columns_in


class Row(NamedTuple):
    line: int
    cells: list[str]


def data_files(folder: str) -> list[str]:
    """In name order, without hidden files and subfolders."""
    try:
        with os.scandir(folder) as entries:
            paths = sorted(entry.path for entry in entries if entry.is_file() and not entry.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Set data_path to a folder of data files.") from None
    if not paths:
        raise InputError(f"{folder}: this folder has no files. Set data_path to a folder of data files.")
    return paths


def read_rows(path: str, columns: int, header: bool, skipped: Callable[[int, str], None]) -> Iterator[Row]:
    """The rows of that many columns. `skipped` is told the number of any other line, and what is wrong with it."""
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                if number == 1:
                    line = line.removeprefix(codecs.BOM_UTF8)
                try:
                    text = line.decode().removesuffix("\n").removesuffix("\r")
                except UnicodeDecodeError:
                    raise InputError(f"{path}:{number}: not valid UTF-8. Save the file as UTF-8.") from None
                if header and number == 1:
                    continue
                cells = text.split("\t")
                if text and len(cells) == columns:
                    yield Row(number, cells)
                else:
                    skipped(number, f"it has {columns_in(cells)}, not {columns}" if text else "it is blank")
    except OSError as error:
        raise unreadable(path, error) from None


_LINES_NAMED = 20
_RANK_VARIABLES = (("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"), ("RANK", "WORLD_SIZE"))


class BaseDataSetReader:
    """A subclass defines `data_generator` and `get_num_examples`."""

    def __init__(self, name: str, fields: Sequence[Field], config: ReaderConfig) -> None:
        self.name, self.fields, self.config = name, fields, config
        self.current_example = self.current_epoch = self.num_examples = 0
        self._running: Iterator[Any] | None = None

    def data_generator(self) -> Callable[[], Iterator[Any]]:
        """A function that yields batches, each the fields' arrays in one list."""
        raise NotImplementedError

    def get_num_examples(self) -> int:
        return self.num_examples

    def get_train_progress(self) -> tuple[int, int]:
        """The rows given so far in this epoch, and the epoch, from 0."""
        return self.current_example, self.current_epoch

    def convert_fields_to_dict(self, field_list: Sequence[Array], need_emb: bool = True) -> dict[str, Any]:
        """A batch by name: {field: {"id": {output: array}, "emb": None}}. A pair has its first field's name."""
        named, start = {}, 0
        for field, _ in self._sources():
            named[field.name] = field.field_reader.structure_fields_dict(field_list, start, need_emb=need_emb)
            start += field.field_reader.get_field_length()
        return named

    def create_reader(self) -> None:
        """Check the fields. There is no queue to make."""
        for field, _ in self._sources():
            field.field_reader.init_reader()

    def run(self) -> None:
        """Start from the first batch."""
        self._running = iter(self.data_generator()())

    def instance_fields_dict(self) -> dict[str, Any]:
        """The next batch by name. Raises StopIteration after the last."""
        if self._running is None:
            raise InputError(f"{self.name} is not running. Call run first.")
        batch = next(self._running)
        return self.convert_fields_to_dict(batch[0] if self.config.need_generate_examples else batch)

    def stop(self) -> None:
        self._running = None

    def _sources(self) -> list[tuple[Field, int | slice]]:
        """The fields that yield arrays, each with its column, or with the two of a pair."""
        names = Counter(field.name for field in self.fields)
        if not names or max(names.values()) > 1:
            raise InputError(f"{self.name}: fields must list each column of the files once, under its own name.")
        sources: list[tuple[Field, int | slice]] = []
        columns = iter(enumerate(self.fields))
        for at, field in columns:
            if not field.join_calculation:
                continue
            if not isinstance(field.field_reader, ErnieClassificationFieldReader):
                sources.append((field, at))
                continue
            _, second = next(columns, (at, None))
            if second is None or second.reader_info["type"] != field.reader_info["type"]:
                raise InputError(
                    f"{self.name}: field {field.name} is half a pair. "
                    f"Follow it with another {field.reader_info['type']} field."
                )
            sources.append((field, slice(at, at + 2)))
        return sources


@RegisterSet.data_set_reader.register
class BasicDataSetReader(BaseDataSetReader):
    """`problems` has the places, as (file, line), of the lines `skipped` and of rows whose tags are `misaligned`."""

    _has_header: ClassVar[bool] = False

    def __init__(self, name: str, fields: Sequence[Field], config: ReaderConfig) -> None:
        super().__init__(name, fields, config)
        self.problems: dict[str, set[tuple[str, int]]] = {"skipped": set(), "misaligned": set()}
        self._sources()

    def data_generator(self) -> Callable[[], Iterator[Any]]:
        return partial(self._batches, data_files(self.config.data_path))

    def get_num_examples(self) -> int:
        self.num_examples = sum(1 for path in data_files(self.config.data_path) for _ in self._read(path))
        return self.num_examples

    def _batches(self, paths: list[str]) -> Iterator[Any]:
        sources = self._sources()
        rank, ranks = _rank() if self.config.need_data_distribute else (0, 1)
        example: Any = namedtuple("Example", [field.name for field in self.fields], rename=True)  # type: ignore[misc]
        for epoch in range(self.config.epoch):
            self.current_example, self.current_epoch = 0, epoch
            for path, rows in islice(self._epoch(paths, epoch), rank, None, ranks):
                arrays = self._arrays(sources, path, rows)
                self.current_example += len(rows)
                yield (arrays, [example(*row.cells) for row in rows]) if self.config.need_generate_examples else arrays

    def _epoch(self, paths: list[str], epoch: int) -> Iterator[tuple[str, list[Row]]]:
        shuffler, empty = self._shuffler(epoch), True
        for path in paths:
            rows = self._read(path)
            if self.config.shuffle:
                listed = list(rows)
                rows = map(listed.__getitem__, shuffler.permutation(len(listed)).tolist())
            while batch := list(islice(rows, self.config.batch_size)):
                empty = False
                yield path, batch
        if empty:
            log.warning("%s: no line in %s has %d columns.", self.name, self.config.data_path, len(self.fields))

    def _shuffler(self, epoch: int) -> np.random.RandomState:
        return np.random.RandomState(np.random.MT19937([self.config.seed, epoch]))

    def _read(self, path: str) -> Iterator[Row]:
        def skipped(line: int, why: str) -> None:
            self._report("skipped", path, line, f"this line is skipped: {why}")

        return read_rows(path, len(self.fields), self._has_header, skipped)

    def _arrays(self, sources: list[tuple[Field, int | slice]], path: str, rows: list[Row]) -> list[Array]:
        columns = list(map(list, zip(*(row.cells for row in rows), strict=True)))
        try:
            arrays = [array for field, at in sources for array in field.field_reader.convert_texts_to_ids(columns[at])]
        except RecordError as error:
            raise InputError(f"{path}:{rows[error.row].line}: {error.cause}") from None
        readers = [field.field_reader for field, _ in sources]
        texts = [reader.uncut_lengths for reader in readers if isinstance(reader, ErnieTextFieldReader)]
        for tagger in readers:
            if texts and isinstance(tagger, ErnieSeqlabelLabelFieldReader):
                for row, tags, *tokens in zip(rows, tagger.uncut_lengths, *texts, strict=False):
                    if tags not in tokens:
                        cause = f"{tags} tags for {tokens[0]} tokens. Use a tokenizer that gives each tag one token"
                        self._report("misaligned", path, row.line, f"field {tagger.field_config.name} has {cause}")
        return arrays

    def _report(self, kind: str, path: str, line: int, message: str) -> None:
        """Each line once, however often it is read."""
        places = self.problems[kind]
        if (path, line) in places:
            return
        places.add((path, line))
        if len(places) <= _LINES_NAMED:
            log.warning("%s", literal(f"{path}:{line}: {message}."))
        elif len(places) == _LINES_NAMED + 1:
            log.warning("%s: more lines are %s. problems[%r] lists them all.", self.name, kind, kind)


@RegisterSet.data_set_reader.register
class ErnieClassificationDataSetReader(BasicDataSetReader):
    """erniekit's name for a reader of pairs, which every reader here takes."""


@RegisterSet.data_set_reader.register
class OneSentClassifyReaderCh(BasicDataSetReader):
    """Each file's first line is a header. Columns still match the fields by position."""

    _has_header = True

    def _shuffler(self, epoch: int) -> np.random.RandomState:
        return np.random.RandomState(epoch)


@RegisterSet.data_set_reader.register
class OneSentClassifyReaderEn(OneSentClassifyReaderCh):
    pass


def _rank() -> tuple[int, int]:
    """This process's rank and the number of ranks, as Paddle's or PyTorch's launcher gives them."""
    for names in _RANK_VARIABLES:
        if names[1] in os.environ:
            rank, ranks = (os.environ.get(name, "") for name in names)
            if not (rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks)):
                raise InputError(f"{names[0]} is {rank!r} and {names[1]} is {ranks!r}. Set a rank below the count.")
            return int(rank), int(ranks)
    return 0, 1
