"""An HTTP response as a crawler stored it: its status, its headers, and its body with the encodings undone.

Crawlers differ in whether they store a body as it was sent, and keep its headers either way. So an encoding is undone
only if the bytes show it.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tokenmill.sources.compression import decompressed
from tokenmill.sources.inputs import Compression, FileFault
from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.batch import UnusableRecord

_STATUS = re.compile(rb"\s*HTTP/[\d.]+ +(\d{3})", re.IGNORECASE)
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_CHUNK = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,12})[ \t]*(?:;[^\n]*|\r)?\n")
_MAGIC: dict[bytes, Compression] = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_COMPRESSIONS = ("gzip", "x-gzip", "deflate", "x-deflate", "br", "zstd")
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z][\t\n\r -~]{3}")


class Response(NamedTuple):
    """The names of `headers` are in lower case. `stored` is the body, as the crawler has it."""

    status: int
    headers: dict[str, str]
    stored: bytes

    @classmethod
    def of(cls, block: bytes) -> "Response":
        start = 0
        while status := _STATUS.match(block, start):
            end = _END_OF_HEADERS.search(block, status.end())
            start = end.end() if end else len(block)
            if int(status[1]) >= 200:  # it can follow an interim one, such as 103 Early Hints
                lines = (line.partition(":") for line in block[status.end() : start].decode("latin-1").split("\n")[1:])
                headers = {name.strip().lower(): value.strip() for name, _, value in lines}
                return cls(int(status[1]), headers, block[start:])
        raise UnusableRecord(Unusable.UNDECODABLE, "it has no HTTP status line")

    def body(self, limit: int) -> bytes:
        """Once it is longer than `limit`, it is decompressed no further."""
        encodings = ",".join(self.headers.get(f"{kind}-encoding", "") for kind in ("content", "transfer"))
        body, length = self.stored, re.fullmatch(r"[0-9]{1,18}", self.headers.get("content-length", ""))
        is_short = length and len(body) < int(length[0]) and not encodings.strip(",")
        if is_short and b"</html" not in body[-1024:].lower():  # a crawler that rewrote it may have kept its old length
            raise UnusableRecord(Unusable.CUT_SHORT, "it is shorter than its Content-Length")
        for encoding in reversed(re.findall(r"[\w-]+", encodings.lower())):
            if encoding == "chunked" and _CHUNK.match(body):
                body = b"".join(_chunks(body))
            elif encoding in _COMPRESSIONS and body and len(body) <= limit and not _MARKUP.match(body):
                body = _decompressed(body, encoding, limit)
        return body


def _chunks(body: bytes) -> Iterator[bytes]:
    at = 0
    while chunk := _CHUNK.match(body, at):
        if not (size := int(chunk[1], 16)):
            return
        at = chunk.end() + size
        yield body[chunk.end() : at]
    raise UnusableRecord(Unusable.CUT_SHORT, "its last chunk is missing")


def _decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    import brotli

    if compression := next((name for magic, name in _MAGIC.items() if body.startswith(magic)), None):
        return _unpacked(body, compression, limit)
    if encoding == "br":
        with suppress(brotli.error):
            content: bytes = (reader := brotli.Decompressor()).process(body, output_buffer_limit=limit + 1)
            if reader.is_finished() or len(content) > limit:
                return content
    # `deflate` is sent with zlib's header, and without.
    for wrapping in () if encoding == "br" else (zlib.MAX_WBITS, -zlib.MAX_WBITS):
        with suppress(zlib.error):
            content = (decoder := zlib.decompressobj(wrapping)).decompress(body, limit + 1)
            if (decoder.eof and not decoder.unused_data.strip()) or len(content) > limit:
                return content
    if b"<" in body[:1024] and b"\0" not in body[:1024] and re.search(rb"</(html|body|p)>", body, re.IGNORECASE):
        return body
    raise UnusableRecord(Unusable.UNDECODABLE, f"it is not whole and valid in its Content-Encoding, {encoding}")


def _unpacked(body: bytes, compression: Compression, limit: int) -> bytes:
    content = bytearray()
    try:
        for chunk in decompressed([body], compression, only_first=True):
            content += chunk
            if len(content) > limit:
                break
    except FileFault:
        raise UnusableRecord(Unusable.UNDECODABLE, f"its {compression} data is damaged or cut short") from None
    return bytes(content)
