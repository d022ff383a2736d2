"""A SentencePiece model from a file of any name."""

import os
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from tokenmill.core.errors import InputError
from tokenmill.sources.fetching import unreadable


def open_model(path: str | os.PathLike[str]) -> SentencePieceProcessor:
    try:
        model = Path(path).read_bytes()
    except OSError as error:
        raise unreadable(os.fspath(path), error) from None
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError, OSError):
        raise InputError(f"{path}: not a SentencePiece model, or a damaged one. Use an intact copy.") from None
    return processor
