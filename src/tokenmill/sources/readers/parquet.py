"""Parquet. Only the wanted columns are read."""

from collections.abc import Iterator
from typing import IO, Any

from tokenmill.core.storage.urls import is_url
from tokenmill.sources import signatures
from tokenmill.sources.content import refuse
from tokenmill.sources.fetching import CHUNK, REMOTE_BLOCK, check_unchanged, opened
from tokenmill.sources.inputs import FileFault, Member, Readable, Reading
from tokenmill.sources.readers import columnar
from tokenmill.sources.readers.batch import Batch, PackedBatch


def read(readable: Readable, reading: Reading) -> Iterator[Batch | PackedBatch]:
    if isinstance(readable, Member):
        assert readable.open is not None
        with readable.open() as stream:
            # In a zip, a seek backwards starts again. With no buffer, each row group is read in one pass forwards.
            yield from _batches(stream, reading, buffer_size=0)
        return
    with opened(readable.file, ahead=False) as stream:
        try:
            yield from _batches(stream, reading, buffer_size=REMOTE_BLOCK if is_url(readable.file.path) else CHUNK)
        except FileFault:
            check_unchanged(readable.file)
            raise
        check_unchanged(readable.file)


def _batches(stream: IO[bytes], reading: Reading, buffer_size: int) -> Iterator[Batch | PackedBatch]:
    from pyarrow.parquet import ParquetFile

    refuse(signatures.mismatch(stream.read(signatures.HEAD), "parquet"))
    with columnar.refusing_invalid("Parquet"):
        file = ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)
        places = columnar.places_in(file.schema_arrow, reading)
        yield from columnar.batches_of(
            _tables(file, columnar.names_to_read(file.schema_arrow, places)), places, reading
        )


def _tables(file: Any, names: list[str]) -> Iterator[Any]:
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        rows = columnar.rows_at_once(group.num_rows, group.total_byte_size)
        yield from file.iter_batches(rows, [index], names, use_threads=False)
