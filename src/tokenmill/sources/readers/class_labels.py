"""The names that HF datasets gives a column's integers, in the schema of a Parquet or Arrow file."""

from tokenmill.sources.fetching import opened
from tokenmill.sources.inputs import Piece
from tokenmill.sources.readers import columnar
from tokenmill.sources.readers.arrow import open_batches
from tokenmill.sources.readers.arrow_types import class_names


def class_names_in(piece: Piece, column: str | int) -> tuple[str, ...] | None:
    """For a file that has been read already, and so is known to be valid."""
    if piece.file.format == "parquet":
        from pyarrow.parquet import read_schema

        with opened(piece.file, ahead=False) as stream:
            schema = read_schema(stream)
    elif piece.file.format == "arrow":
        schema = open_batches(piece)[0].schema
    else:
        return None
    place = columnar.place_of(column, schema)
    return class_names(schema, ".".join(filter(None, place))) if place else None
