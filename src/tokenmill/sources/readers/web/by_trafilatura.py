"""`extractor: trafilatura`: the main text of pages, with FineWeb's settings. This runs in other processes.

A page's text depends on that page alone. So there is no time limit, and trafilatura's memory of earlier pages is off.
"""

import warnings
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from tokenmill.core.errors import InputError, require
from tokenmill.sources.notes import Unusable
from tokenmill.sources.readers.batch import UnusableRecord


@cache
def _library(versions: tuple[tuple[str, str], ...]) -> Any:
    require("trafilatura", *dict(versions), purpose="extractor: trafilatura")
    for name, theirs in versions:
        if (ours := metadata.version(name)) != theirs:
            raise InputError(f"A worker has {name} {ours}, and this run has {theirs}. Install the same there.")
    with warnings.catch_warnings(action="ignore"):  # they are about downloading, which it is not asked to do
        import trafilatura
    return trafilatura


def main_text(html: str, versions: Mapping[str, str]) -> str:
    """`versions` are those under which the texts will be cached."""
    trafilatura = _library(tuple(versions.items()))
    try:
        if (tree := trafilatura.load_html(html)) is None:
            return ""
        if unusable := _beyond_limits(tree):
            raise unusable
        return trafilatura.extract(tree, favor_precision=True, include_comments=False, deduplicate=False) or ""
    except (UnusableRecord, MemoryError, ImportError, OSError):  # the last three are the machine's fault
        raise
    except Exception as error:
        raise UnusableRecord(Unusable.UNDECODABLE, f"trafilatura failed on it, with {type(error).__name__}") from None


def _beyond_limits(tree: Any) -> UnusableRecord | None:
    """At a limit, lxml's parser gives up the rest of a page, and only its log tells."""
    limits = [entry for entry in tree.getroottree().parser.error_log if entry.type_name == "ERR_RESOURCE_LIMIT"]
    if not limits:
        return None
    if "depth" in limits[0].message:
        return UnusableRecord(Unusable.TOO_DEEP, "its elements are nested deeper than trafilatura can read")
    return UnusableRecord(Unusable.TOO_LARGE, "one of its elements is larger than trafilatura can read")
