"""Decompression in bounded memory.

The libraries' file objects will not do: zstandard's accepts a file that is cut short, and bz2's and lzma's stop
without a word at a damaged second stream.
"""

import bz2
import lzma
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import zstandard
from isal import isal_zlib

from tokenmill.sources.inputs import Compression, FileFault

_OUTPUT = 1 << 20
_GZIP_DAMAGE = cast(type[Exception], isal_zlib.error)  # its stub calls it an instance
_DAMAGE = (OSError, _GZIP_DAMAGE, lzma.LZMAError, zstandard.ZstdError)


@dataclass(frozen=True)
class _Codec:
    """A decoder. It is fed `step` bytes, few enough to expand to 32 MiB at most, unless it can cap its output."""

    decoder: Callable[[], Any]
    step: int
    capped: bool = False


_CODECS: dict[Compression, _Codec] = {
    "gzip": _Codec(lambda: isal_zlib.decompressobj(wbits=31), 1 << 14),
    "zstd": _Codec(lambda: zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj(), 1 << 10),
    "bz2": _Codec(bz2.BZ2Decompressor, 1 << 16, capped=True),
    "xz": _Codec(lzma.LZMADecompressor, 1 << 16, capped=True),
}

SUFFIXES: dict[str, Compression] = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
TAR_SUFFIXES: dict[str, Compression] = {".tgz": "gzip", ".tzst": "zstd", ".tbz": "bz2", ".tbz2": "bz2", ".txz": "xz"}


def decompressed(chunks: Iterable[bytes], compression: Compression, *, only_first: bool = False) -> Iterator[bytes]:
    """The content of one or more concatenated streams, in chunks of about a megabyte.

    With `only_first`, whatever follows the first stream is ignored, as a browser ignores it.
    """
    held: list[bytes] = []
    size = 0
    for output in _outputs(chunks, compression, only_first):
        held.append(output)
        size += len(output)
        if size >= _OUTPUT:
            data = b"".join(held)
            held, size = [], 0
            count = len(data) // _OUTPUT
            for index in range(count):
                yield data[len(data) * index // count : len(data) * (index + 1) // count]
    if size:
        yield b"".join(held)


def _outputs(chunks: Iterable[bytes], compression: Compression, only_first: bool) -> Iterator[bytes]:
    codec = _CODECS[compression]
    decoder = codec.decoder()
    for chunk in chunks:
        for at in range(0, len(chunk), codec.step):
            data = chunk[at : at + codec.step]
            while data:
                if decoder.eof:
                    if only_first:
                        return
                    if not (data := data.lstrip(b"\0")):  # padding between streams
                        break
                    decoder = codec.decoder()
                try:
                    yield decoder.decompress(data, _OUTPUT) if codec.capped else decoder.decompress(data)
                    while codec.capped and not decoder.eof and not decoder.needs_input:
                        yield decoder.decompress(b"", _OUTPUT)
                except _DAMAGE as error:
                    raise FileFault(
                        f"not valid {compression} data ({error}). Copy the file again, or correct its extension."
                    ) from None
                data = decoder.unused_data if decoder.eof else b""
    if not decoder.eof:
        raise FileFault(f"the {compression} data is cut short. Copy or download the file again.")
