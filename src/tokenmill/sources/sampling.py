"""A few records of a source, for a preview: the first ones of several files, from all over its list."""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice

from tokenmill.sources.inputs import InputFile, Piece, Reading
from tokenmill.sources.notes import Noted
from tokenmill.sources.parts import RawPart, Run, join_runs, read_piece

_OPEN_FILES = 8
_TURNS = 4 * _OPEN_FILES


def sample_records(files: Sequence[InputFile], reading: Reading, count: int) -> tuple[tuple[Piece, ...], RawPart]:
    """About `count` records, or all that there are, in their order. The open files take turns to give some."""
    waiting, at_once = iter(_spread(len(files))), -(-count // _TURNS)
    readers, runs = deque[Generator[Run, None, None]](), list[Run]()
    with ExitStack() as stack:
        while count > 0:
            for at in islice(waiting, _OPEN_FILES - len(readers)):
                readers.append(stack.enter_context(closing(_runs(files[at], at, reading, at_once))))
            if not readers:
                break
            if (run := next(reader := readers.popleft(), None)) is not None:
                runs.append(run.slice(0, min(count, len(run.lines))))
                readers.append(reader)
                count -= len(run.lines)
    numbers = {at: number for number, at in enumerate(sorted({run.piece for run in runs}) or [0])}
    ordered = [replace(run, piece=numbers[run.piece]) for run in runs]
    ordered.sort(key=lambda run: run.piece)
    return tuple(Piece(file=files[at]) for at in numbers), join_runs(ordered, len(numbers), reading)


def _spread(count: int) -> list[int]:
    """0 to `count`, in an order whose every start covers the whole range evenly, such as 0, 4, 2, 6, 1, 5, 3, 7."""
    width = count.bit_length()
    mirrored = (int(f"{number:0{width}b}"[::-1], 2) for number in range(1 << width))
    return list(dict.fromkeys(number * count >> width for number in mirrored))


def _runs(file: InputFile, number: int, reading: Reading, most: int) -> Generator[Run, None, None]:
    for member, found in read_piece(Piece(file=file), reading):
        if not isinstance(found, Noted):
            run = Run.of(found, number, member, reading)
            yield from (run.slice(at, min(at + most, len(run.lines))) for at in range(0, len(run.lines), most))
