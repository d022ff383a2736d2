"""JSONL. In a large file, blocks of ordinary lines go through a kernel; all else goes through the general reader."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.sources.content import content_of, file_of
from tokenmill.sources.inputs import FileFault, InputFile, Member, Readable, Reading
from tokenmill.sources.readers import framing
from tokenmill.sources.readers.batch import Batch, PackedBatch
from tokenmill.sources.readers.json import records as json_records
from tokenmill.sources.readers.paths import index_in

# A smaller file does not repay loading numba.
KERNEL_FROM = 1 << 20
_LONGEST_BLOCK = 8 << 20
_SHORTEST_LINE = len(b'{"":""}\n')


def wants_kernel(file: InputFile | Member) -> bool:
    return file.format == "jsonl" and file.size >= KERNEL_FROM


def warm() -> None:
    from tokenmill.sources.readers.json.kernel import PADDING

    unpack(b'{"a":""}\n' + bytes(PADDING), [b"a"])


def read(readable: Readable, reading: Reading) -> Iterator[Batch | PackedBatch]:
    chunks = content_of(readable, reading, needs_lf=False)
    plain = zip(reading.columns, reading.wanted, strict=True)
    keys = [column.encode() for column, want in plain if isinstance(column, str) and not want.as_json]
    line, rest = 0, b""
    if wants_kernel(file_of(readable)) and len(keys) == len(reading.columns) and not reading.normalize:
        from tokenmill.sources.readers.json.kernel import PADDING

        for chunk in chunks:
            if not (end := chunk.rfind(b"\n", 0, -PADDING) + 1):
                if len(rest := rest + chunk) > _LONGEST_BLOCK:
                    break  # the general reader knows what to do about a line that may have no end
                continue
            # Only the line that began in an earlier chunk is copied. What follows a block serves as its padding.
            start, view = chunk.find(b"\n") + 1, memoryview(chunk)
            blocks, rest = (memoryview(rest + view[: start + PADDING]), view[start : end + PADDING]), chunk[end:]
            for block in blocks if start < end else blocks[:1]:
                if (batch := unpack(block, keys, line)) and batch.sizes().max() <= reading.max_record_size:
                    yield batch
                    line += len(batch.lines)
                else:
                    yield from _general([whole := bytes(block[:-PADDING])], reading, line)
                    line += whole.count(b"\n")
    yield from _general(chain([rest], chunks), reading, line)


def unpack(block: bytes | memoryview, keys: list[bytes], first_line: int = 0) -> PackedBatch | None:
    """The strings under some keys or paths in whole lines, unless any line is out of the ordinary.

    The lines are followed by the kernel's `PADDING`, which may be any bytes.
    """
    from tokenmill.sources.readers.json.kernel import GIVE_UP, extract

    data, columns = np.frombuffer(block, np.uint8), []
    line_offsets, offsets = np.empty((2, len(data) // _SHORTEST_LINE + 1), np.int64)
    line_offsets[0] = offsets[0] = 0
    for key in keys:
        out = np.empty(len(data), np.uint8)
        for steps in dict.fromkeys([(key,), tuple(key.split(b"."))]):
            lines = extract(data, *_path_of(steps), out, offsets, line_offsets)
            if lines != GIVE_UP:
                break
        else:
            return None
        values = out[: offsets[lines]]
        columns.append(Texts(values.copy() if 2 * len(values) < len(out) else values, offsets[: lines + 1].copy()))
    return PackedBatch(
        data, line_offsets[:lines], line_offsets[1 : lines + 1] - 1, np.arange(first_line, first_line + lines), columns
    )


@lru_cache(maxsize=64)
def _path_of(steps: tuple[bytes, ...]) -> tuple[Array, Array, Array]:
    """The keys joined, their bounds, and the position in a list that each spells, or -1."""
    keys, indexes = Texts.from_bytes(steps), [index_in(step.decode()) for step in steps]
    return keys.values, keys.offsets, np.array([-1 if index is None else index for index in indexes], np.int64)


def _general(chunks: Iterable[bytes], reading: Reading, first_line: int) -> Iterator[Batch]:
    try:
        for batch in json_records.decode(framing.lines(chunks, reading.max_record_size), reading):
            batch.lines = batch.lines + first_line
            yield batch
    except FileFault as fault:
        raise FileFault(fault.message, None if fault.line is None else first_line + fault.line) from None
