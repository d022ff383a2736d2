"""What a name says of a file, in a folder or in an archive: its format, its compression, and whether it is data."""

import os
import re
from collections.abc import Callable

from tokenmill.core.errors import require
from tokenmill.sources.compression import SUFFIXES, TAR_SUFFIXES
from tokenmill.sources.inputs import Compression, FileFault, FileFormat
from tokenmill.sources.readers import READERS
from tokenmill.sources.settings import SourceFormat

_BY_EXTENSION = {extension: name for name, reader in READERS.items() for extension in reader.extensions}
_ARCHIVES: dict[str, FileFormat] = {".tar": "tar", ".zip": "zip"}

# What Spark, Hadoop, Windows and Office leave beside data. `cache-….arrow` is a copy that HF datasets' `map` made.
_NEVER_DATA = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|.*_\$folder\$|.*\.crc|.*\._COPYING_"
    r"|Thumbs\.db|desktop\.ini|~\$.*|.*:Zone\.Identifier|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",
    re.IGNORECASE,
)
_NEVER_DATA_BELOW = frozenset({"__MACOSX", "_temporary", "_spark_metadata"})
"""Spark and Hadoop keep the output of unfinished and failed attempts in `_temporary`."""
# These describe the data, in text. To a source of whole files, such as source code, they are files like any other.
_ABOUT_DATA = re.compile(
    r"(README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG)(\.(md|rst|txt))?|CITATION(\.cff)?|dataset_(infos?|dict)\.json"
    r"|(MD5|SHA\d+|CHECK)SUMS?(\.txt)?|.*\.(md5|sha\d+|lock)",
    re.IGNORECASE,
)


def kind_of(name: str, given: SourceFormat | None) -> tuple[FileFormat, Compression | None]:
    """A file's format and compression. For an archive, the format that the source gives is that of its members."""
    stem, extension = os.path.splitext(name.lower())
    if extension in TAR_SUFFIXES:
        return "tar", TAR_SUFFIXES[extension]
    if compression := SUFFIXES.get(extension):
        extension = os.path.splitext(stem)[1]
    format = _ARCHIVES.get(extension) or given or _BY_EXTENSION.get(extension)
    if format is None:
        cause = f"the extension {extension} is unknown" if extension else "its name has no extension to give the format"
        formats = ", ".join(name for name in READERS if name != "parallel")
        raise FileFault(f"{cause}. Set format: for this source ({formats}), or give a path that leaves the file out.")
    if compression and needs_seeking(format):
        raise FileFault(f"{format} cannot be read through {compression}. Decompress the file.")
    return format, compression


def needs_seeking(format: FileFormat) -> bool:
    """Such a file has its index at its end, so it cannot be streamed."""
    return format == "zip" or (format in READERS and READERS[format].seeks)


def require_reader(format: FileFormat) -> None:
    if format in READERS and (extra := READERS[format].extra):
        require(*extra, purpose=f"The source format {format}")


def is_side_file(path: str, size: int, given: SourceFormat | None, head: Callable[[], bytes]) -> bool:
    """Whether a tool left this file beside the data. `head` reads its first bytes."""
    *folders, name = path.split("/")
    if _NEVER_DATA_BELOW.intersection(folders):
        return True
    if size == 0 and given is not None and not READERS[given].compressed:
        return False  # an empty file is valid in every format that is text
    if _NEVER_DATA.fullmatch(name):
        return True
    if given == "file":
        return False
    # `save_to_disk` writes a state.json, but data can have that name too.
    return bool(_ABOUT_DATA.fullmatch(name)) or (name == "state.json" and b'"_data_files"' in head())
