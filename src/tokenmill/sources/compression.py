"""Decompression in bounded memory.

The libraries' file objects will not do: zstandard's accepts a file that is cut short, and bz2's and lzma's stop
without a word at a damaged second stream.
"""

import bz2
import lzma
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, cast

import zstandard
from isal import igzip_lib

from tokenmill.sources.inputs import Compression, FileFault

_OUTPUT = 1 << 20
# A decoder copies what it is given beyond the end of its stream, and a file can have a stream for every record.
# So a stream is fed a little at first, and twice as much each time.
_FIRST_STEP = 1 << 14
_GZIP_DAMAGE = cast(type[Exception], igzip_lib.IsalError)  # its stub calls it an instance
_DAMAGE = (OSError, _GZIP_DAMAGE, lzma.LZMAError, zstandard.ZstdError)


class _ZstdDecoder:
    """One frame's decoder, with the interface of bz2's.

    zstandard cannot cap its output. But a frame is a chain of blocks, each of which states its stored size and gives
    128 KiB at most (RFC 8878, section 3.1.1.2). So the library is given only a few blocks at a time.
    """

    _BLOCK_HEADER, _FRAME_START, _ONE_BYTE_REPEATED = 3, 5, 1

    def __init__(self) -> None:
        self._decoder = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj(write_size=2 * _OUTPUT)
        self._held = memoryview(b"")
        self._next_block: int | None = None
        self._has_more_blocks = self.needs_input = True

    @property
    def eof(self) -> bool:
        return self._decoder.eof

    @property
    def unused_data(self) -> bytes:
        return self._decoder.unused_data

    def decompress(self, data: bytes, max_length: int) -> bytes:
        held = memoryview(bytes(self._held) + data) if data else self._held
        if self._next_block is None:
            if len(held) < self._FRAME_START:
                self._held = held
                return b""
            # Anything else gives no output: it is a frame to be skipped, or damage.
            self._has_more_blocks = held[:4] == zstandard.FRAME_HEADER
            self._next_block = zstandard.frame_header_size(held) if self._has_more_blocks else 0
        at = self._next_block
        for _ in range(max_length // zstandard.BLOCKSIZE_MAX):
            if self._has_more_blocks and at + self._BLOCK_HEADER <= len(held):
                header = int.from_bytes(held[at : at + self._BLOCK_HEADER], "little")
                at += self._BLOCK_HEADER + (1 if header >> 1 & 3 == self._ONE_BYTE_REPEATED else header >> 3)
                self._has_more_blocks = not header & 1
        given = min(at, len(held)) if self._has_more_blocks else len(held)
        self._held, self._next_block = held[given:], at - given
        self.needs_input = len(self._held) < self._BLOCK_HEADER
        return self._decoder.decompress(held[:given])


_DECODERS: dict[Compression, Callable[[], Any]] = {
    "gzip": partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP),
    "zstd": _ZstdDecoder,
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}

SUFFIXES: dict[str, Compression] = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
TAR_SUFFIXES: dict[str, Compression] = {".tgz": "gzip", ".tzst": "zstd", ".tbz": "bz2", ".tbz2": "bz2", ".txz": "xz"}


def decompressed(chunks: Iterable[bytes], compression: Compression, *, only_first: bool = False) -> Iterator[bytes]:
    """The content of one or more concatenated streams, in chunks of about a megabyte.

    With `only_first`, whatever follows the first stream is ignored, as a browser ignores it.
    """
    held: list[bytes] = []
    size = 0
    for output in filter(None, _outputs(chunks, compression, only_first)):
        held.append(output)
        size += len(output)
        if size >= _OUTPUT // 2:
            yield b"".join(held)
            held, size = [], 0
    if size:
        yield b"".join(held)


def _outputs(chunks: Iterable[bytes], compression: Compression, only_first: bool) -> Iterator[bytes]:
    decoder, step = _DECODERS[compression](), _FIRST_STEP
    for chunk in chunks:
        at, data = 0, b""
        while data or at < len(chunk):
            if not data:
                data, at, step = chunk[at : at + step], at + step, min(2 * step, _OUTPUT)
            if decoder.eof:
                if only_first:
                    return
                if not (data := data.lstrip(b"\0")):  # padding between streams
                    continue
                decoder, step = _DECODERS[compression](), _FIRST_STEP
            try:
                yield (output := decoder.decompress(data, _OUTPUT))
                while not decoder.eof and (len(output) == _OUTPUT or not decoder.needs_input):
                    yield (output := decoder.decompress(b"", _OUTPUT))
            except _DAMAGE as error:
                raise FileFault(
                    f"not valid {compression} data ({error}). Copy the file again, or correct its extension."
                ) from None
            data = decoder.unused_data if decoder.eof else b""
    if not decoder.eof:
        raise FileFault(f"the {compression} data is cut short. Copy or download the file again.")
