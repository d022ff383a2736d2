"""`block`: drops the records whose URL is in a listed domain, is listed itself, or has a listed word."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Literal, Self

import msgspec
import numpy as np
from pydantic import model_validator

from tokenmill.core.blocks import Block as ReportBlock
from tokenmill.core.blocks import Quoted, Section, Table
from tokenmill.core.display import shorten
from tokenmill.core.errors import InputError
from tokenmill.core.settings import Location, SourceColumn, as_list
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.urls import is_on_web, redact
from tokenmill.operators.base import Context, Operator
from tokenmill.operators.columns import Batch, Cell, Columns, Rule
from tokenmill.operators.evidence import COST, Evidence
from tokenmill.operators.filters.blocklists import SPELLINGS, Blocklist, Kind, check_file
from tokenmill.operators.sections import dropped_examples
from tokenmill.sources import find_files
from tokenmill.sources.settings import Source

_FILE_NAME = re.compile(r"[^/]*\.(txt|lst|csv|gz|zst|bz2|xz)")
_HOST_AND_PATH = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?/.*")


def _is_path(item: str) -> bool:
    """Whether an item of a list names files. One on the web never does, so no blocked site is fetched."""
    return bool(_FILE_NAME.fullmatch(item)) or ("/" in item and not (is_on_web(item) or _HOST_AND_PATH.match(item)))


class Block(Operator):
    version = 1

    kind: Literal["block"] = "block"
    column: SourceColumn = "url"
    domains: Location | tuple[Location, ...] = ()
    urls: Location | tuple[Location, ...] = ()
    words: Location | tuple[Location, ...] = ()
    _lists: tuple[Blocklist, ...] = ()

    def _given(self) -> Iterator[tuple[Kind, list[str], list[str]]]:
        """For each list that it has: the kind, the entries, and the paths. A string is always a path."""
        for kind in SPELLINGS:
            if isinstance(items := getattr(self, f"{kind}s"), str):
                yield kind, [], [items]
            elif items:
                yield kind, [item for item in items if not _is_path(item)], list(filter(_is_path, items))

    @model_validator(mode="after")
    def _has_entries(self) -> Self:
        if not (self.domains or self.urls or self.words):
            raise ValueError("it blocks nothing. Give domains, urls or words")
        for kind, entries, _ in self._given():
            if other := next((entry for entry in entries if not SPELLINGS[kind].of_entry(entry)), None):
                advice = "Give one such as example.com, or put a page under urls" if kind == "domain" else "Remove it"
                raise ValueError(f"{other!r:.60} is no {kind}. {advice}")
        return self

    def resolve(self, context: Context) -> Self:
        resolved = self.model_copy()
        for kind, entries, paths in self._given():
            files = []
            if paths:
                files = find_files(Source(path=tuple(paths), format="lines"), context.base, exclude=(), workers=1).files
            if not len(entries) + sum(check_file(file, kind) for file in files):
                raise InputError(f"{kind}s: {redact(paths[0])} lists none. Copy it again, or remove this key")
            resolved._lists += (Blocklist(kind=kind, entries=tuple(entries), files=tuple(files)),)
        return resolved

    def contents(self) -> dict[str, str]:
        return {file.name: digest_of(file.fingerprint.encode()) for one in self._lists for file in one.files}

    def keyed(self) -> dict[str, Any]:
        lists = [one.key() for one in self._lists]
        return {"version": self.version, "lists": lists, "unicode": unicodedata.unidata_version}

    def reads(self) -> list[Cell]:
        return [Cell(self.column, required=True)]

    def writes(self) -> list[str]:
        return [rule.column for rule in self.rules()]

    def rules(self) -> list[Rule]:
        return [Rule(f".{kind}", max=0, name=kind, shows_value=False) for kind, _, _ in self._given()]

    def compute(self, batch: Batch) -> Columns:
        """A cell that is a list is blocked if any of its URLs is."""
        cells = map(msgspec.json.decode, batch[Cell(self.column)].rows())
        found = [(at, url) for at, cell in enumerate(cells) for url in as_list(cell) if isinstance(url, str)]
        owners, urls = np.array([at for at, _ in found], np.int64), [url for _, url in found]
        return {f".{one.kind}": np.isin(np.arange(len(batch)), owners[one.blocks(urls)]) for one in self._lists}

    def section(self, evidence: Evidence) -> Section:
        costs = [(Quoted(reason), *evidence.cost(reason)) for reason in evidence.rules]
        examples = [
            (Quoted(shorten(passage.read(Cell(self.column)).string(row), 120)), reason, Quoted(passage.origin(row)))
            for reason in evidence.rules
            for passage, row in dropped_examples(evidence.passages, reason)
        ]
        blocks: list[ReportBlock] = [Table(["Rule", *COST], costs)]
        blocks += [Table(["Address", "dropped as", "record"], examples)] if examples else []
        return Section(evidence.section_key, f"Blocked addresses: {evidence.name}", blocks)
