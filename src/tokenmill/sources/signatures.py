"""What a file plainly is, by its first bytes. This only ever refuses: a file is never read as what it seems to be.

A signature that text could start with, such as `PAR1`, is given with the binary bytes that follow it.
"""

import codecs
import re
from typing import NamedTuple

from tokenmill.sources.inputs import Reading

HEAD = 1024
HOLE = bytes(64)
HAS_HOLE = (
    "this has a long run of NUL bytes, as binary data or an unfinished copy has, so it is not text. "
    "Copy or download the file again, or check the source's path."
)


class _Signature(NamedTuple):
    """A kind of file, the pattern of its first bytes, and the remedy for finding one under another name."""

    what: str
    pattern: bytes
    remedy: str


_EXTRACT = "Save its text as a text file, or give a path that leaves it out."
_LEAVE_OUT = "Give a path that leaves it out."
_UNPACK = "Unpack it, and give the files inside."
_DOWNLOAD = "A download may have failed: check its address, and download it again."

_SIGNATURES = {
    "tar": _Signature("a tar archive", rb".{257}ustar(\x0000|  \0)", "Name it .tar, or .tar.gz and so on."),
    "office": _Signature("an Office document", rb"PK\x03\x04.{26}(\[Content_Types]|_rels/|docProps/|xl/)", _EXTRACT),
    "zip": _Signature("a zip archive", rb"PK(\x03\x04|\x05\x06)", "End its name with .zip."),
    "gzip": _Signature("gzip data", rb"\x1f\x8b\x08", "End its name with .gz, or decompress it."),
    "zstd": _Signature("zstd data", rb"\x28\xb5\x2f\xfd", "End its name with .zst, or decompress it."),
    "bz2": _Signature("bz2 data", rb"BZh[1-9](1AY&SY|\x17rE8P)", "End its name with .bz2, or decompress it."),
    "xz": _Signature("xz data", rb"\xfd7zXZ\0", "End its name with .xz, or decompress it."),
    "parquet": _Signature("Parquet", rb"PAR1\x15", "Name it .parquet, or set format: parquet."),
    "arrow": _Signature("Arrow", rb"ARROW1\0\0|\xff{4}...\0", "Name it .arrow, or set format: arrow."),
    "lfs": _Signature(
        "a Git LFS pointer",
        rb"version https://git-lfs\.github\.com/spec/v1\r?\n",
        "Fetch the file with `git lfs pull`.",
    ),
    "annex": _Signature("a git-annex pointer", rb"/annex/objects/\w+-s\d+-", "Fetch the file with `git annex get`."),
    "7z": _Signature("a 7z archive", rb"7z\xbc\xaf\x27\x1c", _UNPACK),
    "rar": _Signature("a RAR archive", rb"Rar!\x1a\x07", _UNPACK),
    "lz4": _Signature("LZ4 data", rb"\x04\x22\x4d\x18", "Decompress it."),
    "pdf": _Signature("a PDF document", rb"%PDF-\d\.\d[ \r\n]+(%|\d+ \d+ obj)", _EXTRACT),
    "ole": _Signature("an old Office document", rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", _EXTRACT),
    "sqlite": _Signature("an SQLite database", rb"SQLite format 3\0", _EXTRACT),
    "avro": _Signature("Avro", rb"Obj\x01", _EXTRACT),
    "hdf5": _Signature("HDF5", rb"\x89HDF\r\n", _EXTRACT),
    "npy": _Signature("a NumPy array", rb"\x93NUMPY", _EXTRACT),
    "pickle": _Signature("a Python pickle", rb"\x80[\x04\x05]\x95.{4}\0{4}", _EXTRACT),
    "png": _Signature("a PNG image", rb"\x89PNG\r\n", _LEAVE_OUT),
    "jpeg": _Signature("a JPEG image", rb"\xff\xd8\xff", _LEAVE_OUT),
    "gif": _Signature("a GIF image", rb"GIF8[79]a.{0,6}[\0-\x08\x80-\xff]", _LEAVE_OUT),
    "tiff": _Signature("a TIFF image", rb"II\*\0|MM\0\*", _LEAVE_OUT),
    "media": _Signature(
        "a sound, image or video", rb"RIFF.{4}(WEBP|WAVE|AVI )|\0\0\0.ftyp|ID3[\x02-\x04]|OggS\0|fLaC\0", _LEAVE_OUT
    ),
    "elf": _Signature("a compiled program", rb"\x7fELF", _LEAVE_OUT),
}
_ANY = re.compile(b"|".join(b"(?P<_%b>%b)" % (name.encode(), s.pattern) for name, s in _SIGNATURES.items()), re.DOTALL)

# A table's first cell can be a whole page too, and then a delimiter follows it.
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]|head>|\?xml )(?![^\n]*</html> *[,;\t])", re.IGNORECASE
)
_ERROR_PAGE = re.compile(rb"<title>\s*(Error|[45]\d\d )|<Error><Code>", re.IGNORECASE)
_PROSE = ("lines", "paragraphs", "file", "html")

_WIDE = {
    "utf-32-le": rb"([\t-~]\0\0\0){3}",
    "utf-32-be": rb"(\0\0\0[\t-~]){3}",
    "utf-16-le": rb"([\t-~]\0){6}",
    "utf-16-be": rb"(\0[\t-~]){6}",
}
_CONTROLS = frozenset(range(32)) - frozenset(b"\t\n\v\f\r\x1b")
# Random bytes have nearly all of them within the head. Text with a few wrong bytes has one or two.
_CONTROLS_IN_BINARY = 8


def mismatch(head: bytes, expected: str) -> str | None:
    """Cause and remedy, if these first bytes are plainly not of the `expected` format or compression."""
    if expected in _SIGNATURES and re.match(_SIGNATURES[expected].pattern, head, re.DOTALL):
        return None
    due = "text" if expected in _PROSE else expected
    if found := _ANY.match(head):
        signature = _SIGNATURES[str(found.lastgroup).removeprefix("_")]
        return f"this is {signature.what}, not {due}. {signature.remedy}"
    if expected not in _PROSE and _PAGE.match(head):
        return f"this is an HTML or XML page, not {due}. {_DOWNLOAD}"
    return None


def not_text(head: bytes, format: str, reading: Reading) -> str | None:
    """Like `mismatch`, for a format that is text in the source's encoding."""
    if complaint := mismatch(head, format):
        return complaint
    if head.startswith(HOLE):
        return HAS_HOLE
    # Markup can be the text that someone wants, but a server's error is not, unless the source gives its format.
    if reading.format is None and _PAGE.match(head) and _ERROR_PAGE.search(head):
        return f"this is a web server's HTML or XML error page. {_DOWNLOAD} If it is the data, set format: {format}."
    if reading.encoding.startswith(("utf-16", "utf-32")) or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    if b"\0" in head and (wide := next((name for name, pattern in _WIDE.items() if re.match(pattern, head)), None)):
        return f"this has NUL bytes between its letters, as {wide.upper()} has. Set encoding: {wide} for this source."
    if _is_noise(head):
        return f"this is binary data, not text. {_LEAVE_OUT} If it is text in UTF-16, set encoding: for this source."
    return None


def binary_kind(head: bytes) -> str | None:
    """What these first bytes plainly are, if they are text in no encoding."""
    if found := _ANY.match(head):
        return _SIGNATURES[str(found.lastgroup).removeprefix("_")].what
    is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head[:2] in (b"<\0", b"\0<")
    return "binary data" if not is_wide and _is_noise(head) else None


def _is_noise(head: bytes) -> bool:
    return len(_CONTROLS.intersection(head)) >= _CONTROLS_IN_BINARY and "\ufffd" in head.decode(errors="replace")[:-1]
