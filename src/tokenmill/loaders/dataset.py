"""One split of one release, as `tokenmill.open` gives it."""

import json
import operator
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.settings import TRAIN, Size
from tokenmill.core.storage.faults import retry_transient
from tokenmill.core.storage.folder import File
from tokenmill.loaders.batches import Batches
from tokenmill.loaders.options import Options, shares_of
from tokenmill.loaders.order.plain import MixOrder
from tokenmill.loaders.shards import Shards
from tokenmill.shards.formats import FORMATS, StoredAs, documents
from tokenmill.shards.index import carried_in
from tokenmill.shards.manifest import noticing_removal
from tokenmill.shards.release_folders import Located, locate

if TYPE_CHECKING:
    from tokenmill.tokenizers.base import Tokenizer


class Dataset:
    """A sequence of rows. It stays on the release that it opened, whatever is published later, also when pickled.

    The rows are those that are stored, of all sources or of one, or else those that one phase of the mix gives.
    """

    def __init__(
        self,
        path: str | Located,
        split: str = "train",
        *,
        release: str | None = None,
        cache_size: int | str | None = None,
        source: str | None = None,
        phase: str | None = None,
    ) -> None:
        self._cache_size = None if cache_size is None else _in_bytes(cache_size)
        self.folder, self.manifest, _ = (
            path if isinstance(path, Located) else retry_transient(lambda: locate(path, release))
        )
        self._number_of("split", split, list(self.manifest.splits))
        self.split, self.source, self.phase = split, source, phase
        self.release = self.manifest.release
        if phase is not None and (split != TRAIN or source is not None or not self.manifest.mix):
            problem = "a phase has all the sources of train" if self.manifest.mix else "its recipe has no `mix`"
            raise InputError(f"{self.folder}: {problem}. Leave out phase=.")
        self.phase_number = self._number_of("phase", phase, [one.name for one in self.manifest.mix])
        source_number = self._number_of("source", source, self.sources)
        self.shards = Shards(self.folder, self.manifest, split, self._cache_size, source_number)
        self._mixed = None if phase is None else MixOrder(self.shards, shares_of(self.shards, phase=self.phase_number))
        self._loaded: dict[str, Tokenizer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        reopen = partial(Dataset, release=self.release, cache_size=self._cache_size)
        return partial(reopen, source=self.source, phase=self.phase), (self.folder.url, self.split)

    def __repr__(self) -> str:
        rows = " in ".join(filter(None, [self.source or self.phase, self.split]))
        return f"<Dataset {self.folder}: {len(self):,} rows of {rows}, release {self.release}>"

    def __len__(self) -> int:
        return self.shards.split.rows if self._mixed is None else len(self._mixed)

    def __getitem__(self, row: int) -> dict[str, Any]:
        """A row's columns: arrays in their stored types, and Python numbers."""
        (values,) = self.shards.read(np.array([self._row_number(row)]))
        return {
            column.name: value.item() if column.shape == "scalar" else value.copy()
            for column, value in zip(self.manifest.columns, values, strict=True)
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    @property
    def sources(self) -> list[str]:
        """The names of all the release's sources. A batch's `source` has each row's position in them."""
        return [source.name for source in self.manifest.sources]

    @property
    def tokenizer(self) -> "Tokenizer":
        """The first text field's tokenizer."""
        for field in self.manifest.field_tokenizers:
            return self._tokenizer_of(field)
        raise InputError(f"{self.folder}: this dataset has no text field, so it has no tokenizer.")

    @property
    def tokenizers(self) -> dict[str, "Tokenizer"]:
        """Each text field's tokenizer."""
        return {field: self._tokenizer_of(field) for field in self.manifest.field_tokenizers}

    @property
    def labels(self) -> dict[str, list[str]]:
        """Each label or tags field's names, in the order of their ids."""
        return {field: list(labels.names) for field, labels in self.manifest.labels.items()}

    def batches(
        self,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        shuffle: bool | Literal["blocks"] = True,
        seed: int = 0,
        epochs: int | None = 1,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        weights: Mapping[str, float] | None = None,
        time_major: bool = False,
        sort_by_length: bool | str = False,
        pad_to_multiple_of: int = 1,
        position_ids: bool = False,
    ) -> Batches:
        """An iterator over one rank's batches, which can save its position. docs/reading.md describes the options."""
        options = Options.checked(
            batch_size=batch_size,
            max_tokens=max_tokens,
            shuffle=shuffle,
            seed=seed,
            epochs=epochs,
            rank=rank,
            world_size=world_size,
            drop_last=drop_last,
            weights=weights,
            time_major=time_major,
            sort_by_length=sort_by_length,
            pad_to_multiple_of=pad_to_multiple_of,
            position_ids=position_ids,
            phase=self.phase_number,
        )
        return Batches(self.shards, options)

    def files(self, format: StoredAs) -> list[str]:
        """The paths or URLs of this release's shards, in row order. For `megatron`, the path prefixes."""
        if format == "documents":
            return [self.folder.locate(file.path) for _, file in self._documents()]
        if format not in self.manifest.formats:
            present = ", ".join(self.manifest.formats)
            raise InputError(f"{self.folder}: written as {present}, not {format}. Add it to `formats` and run again.")
        kind = FORMATS[format]
        files = self._files(format)
        return kind.paths([self.folder.locate(file.path) for suffix, file in files if kind.is_main(suffix)])

    def documents(self) -> Iterator[dict[str, Any]]:
        """The split's records in the order of its shards: their text fields, `carry` columns, `file` and `line`."""
        return (one for format, file in self._documents() for one in documents.read(format, self._read(file)))

    def _documents(self) -> Iterator[tuple[str, File]]:
        if not self.manifest.recipe.get("documents"):
            raise InputError(f"{self.folder}: it has no documents. Add `documents: jsonl` to its recipe and run again.")
        return self._files("documents")

    def _files(self, format: StoredAs) -> Iterator[tuple[str, File]]:
        if self.phase is not None:
            raise InputError(f"{self.folder}: a phase has no files of its own. Export it, or leave out phase=.")
        with noticing_removal(self.folder, self.release):
            yield from (item for shard in self.shards.split.shards for item in shard.files[format].items())

    def trace(self, row: int) -> list[dict[str, Any]]:
        """The record behind each stretch of a row: its `file` and `line`, and the stretch's `start` and `length`.

        The record's `carry` columns follow.
        """
        number, position = self.shards.locate(self._row_number(row))
        shard = self.shards.split.shards[number]
        plan, origins = self.shards.arrays(shard.plan), self.shards.arrays(shard.origins)
        spans = slice(*plan["offsets"][position : position + 2].tolist())
        stretches, start, carried = [], 0, carried_in(origins)
        for document, length in zip(plan["document"][spans].tolist(), plan["length"][spans].tolist(), strict=True):
            part = shard.part + (int(origins["part"][document]) if "part" in origins else 0)
            file, first_line = self._inputs["parts"][part][origins["piece"][document]]
            name, line = self._inputs["files"][file]["name"], first_line + int(origins["line"][document])
            stretches.append({"file": name, "line": line, "start": start, "length": length, **carried(document)})
            start += length
        return stretches

    def find(self, text: str | None = None, *, where: Mapping[str, object] = {}) -> list[dict[str, Any]]:
        """The records, in any split of this release, that hold a text and have these values in carried columns."""
        from tokenmill.loaders.search import Search

        search = Search(Located(self.folder, self.manifest))
        found = list(search.find(text, where))
        for note in search.notes(text) if text else ():
            warnings.warn(note, stacklevel=2)
        return found

    @cached_property
    def _inputs(self) -> Any:
        return json.loads(self._read(self.manifest.inputs))

    def _read(self, file: File) -> bytes:
        return bytes(self.shards.checked(file))

    def _row_number(self, row: int) -> int:
        """Its number among the stored rows."""
        row = operator.index(row)
        if not -len(self) <= row < len(self):
            raise IndexError(f"There is no row {row:,}: {self.split} has {len(self):,} rows, counted from 0.")
        return row % len(self) if self._mixed is None else int(self._mixed.rows_at([row % len(self)])[0])

    def _number_of(self, kind: str, name: str | None, names: list[str]) -> int | None:
        if name is not None and name not in names:
            raise InputError(f"{self.folder}: there is no {kind} {name!r}. Choose one of: {', '.join(names)}.")
        return None if name is None else names.index(name)

    def _tokenizer_of(self, field: str) -> "Tokenizer":
        from tokenmill.tokenizers.kinds import load_tokenizer

        key = self.manifest.field_tokenizers[field]
        if key not in self._loaded:
            files = self.manifest.tokenizers[key].files
            content = {name: self._read(file) for name, file in files.items()}
            self._loaded[key] = load_tokenizer(content)
        return self._loaded[key]


def _in_bytes(cache_size: int | str) -> int:
    try:
        return TypeAdapter(Size).validate_python(cache_size)
    except ValidationError:
        raise InputError(f"cache_size={cache_size!r} is not a size. Give bytes, or a size such as '50GB'.") from None
