"""Arrow's IPC format: the stream form, which HF datasets saves, and the file form.

The file form is the stream between a signature and an index, so both are read from start to end, with no seeking.
"""

from collections.abc import Iterator
from typing import Any

from tokenmill.sources import signatures
from tokenmill.sources.content import bytes_of, refuse
from tokenmill.sources.inputs import FileFault, Readable, Reading
from tokenmill.sources.readers import columnar
from tokenmill.sources.readers.batch import Batch, PackedBatch
from tokenmill.sources.streams import ChunkStream, peek

_FILE_FORM = b"ARROW1"
_MESSAGE = b"\xff\xff\xff\xff"
# The file form ends with the size of its index, in four bytes, and the signature again.
_TRAILER = 4 + len(_FILE_FORM)


def read(readable: Readable, reading: Reading) -> Iterator[Batch | PackedBatch]:
    with columnar.refusing_invalid("Arrow"):
        reader, stream, is_file_form = open_batches(readable)
        places = columnar.places_in(reader.schema, reading)
        yield from columnar.batches_of(_tables(reader, columnar.names_to_read(reader.schema, places)), places, reading)
    _check_end(stream, is_file_form)


def open_batches(readable: Readable) -> tuple[Any, ChunkStream, bool]:
    """pyarrow's reader, the stream under it, and whether that has the file form."""
    import pyarrow as pa

    head, chunks = peek(bytes_of(readable), signatures.HEAD)
    refuse(signatures.mismatch(head, "arrow"))
    stream, is_file_form = ChunkStream(chunks), head.startswith(_FILE_FORM)
    if is_file_form:
        inside = head.removeprefix(_FILE_FORM).lstrip(b"\0")
        if len(inside) >= len(_MESSAGE) and not inside.startswith(_MESSAGE):
            raise FileFault(
                "this Arrow file cannot be read from start to end, like those of Polars' write_ipc. "
                "Save it as an Arrow stream (write_ipc_stream), or as Parquet."
            )
        stream.seek(len(head) - len(inside))
    return pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)), stream, is_file_form


def _check_end(stream: ChunkStream, is_file_form: bool) -> None:
    """pyarrow accepts a stream that is cut between two batches, and reads only the first of two that are joined."""
    ending, left = b"", 0
    for chunk in stream.rest():
        ending, left = (ending + chunk)[-_TRAILER:], left + len(chunk)
    if stream.ran_out or (is_file_form and not ending.endswith(_FILE_FORM)):
        raise FileFault("the Arrow data is cut short: its end is missing. Copy or save the file again.")
    if left != (int.from_bytes(ending[:4], "little") + _TRAILER if is_file_form else 0):
        raise FileFault("more follows the end of the Arrow stream. Copy the file again, or save each stream apart.")


def _tables(reader: Any, names: list[str]) -> Iterator[Any]:
    for whole in reader:
        table = whole.select(names)
        table.validate(full=True)  # nothing has checked its offsets yet, and a wrong one would read other memory
        rows = columnar.rows_at_once(table.num_rows, table.nbytes)
        for start in range(0, table.num_rows, rows):
            yield table.slice(start, rows)
