"""A folder of tab-separated files, with no quoting, escapes or trimming."""

import codecs
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokenmill.core.errors import InputError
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
