"""What a release and its store hold of records, in the form in which the list of forgotten ones compares them."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import msgspec
import numpy as np

from tokenmill.core.ragged import Array, Texts
from tokenmill.core.storage.folder import Folder
from tokenmill.core.threads import in_threads
from tokenmill.loaders.search import Search, ShardRecords
from tokenmill.operators.forgotten import NGRAM, URL, Records, Traces, as_keys, places_of
from tokenmill.releases.inputs import Inputs
from tokenmill.shards.formats import MESSAGES
from tokenmill.shards.formats.documents import DOCUMENTS
from tokenmill.shards.formats.documents import read as read_documents
from tokenmill.shards.ledger import FORGOTTEN, TRACING_KEYS
from tokenmill.shards.manifest import Manifest
from tokenmill.shards.release_folders import Located

Place: TypeAlias = bytes
"""One of `as_keys(places_of(...))`."""

_DECIDING_TEXT = ("sources", "fields", "clean", "process", "carry")
_LINES_AT_ONCE = 1 << 24  # bytes


@dataclass(frozen=True, eq=False)
class Batch:
    """Some records to look through. `columns` have all that is stored of each, as text or as JSON.

    `name` gives a record's `file:line`. The records of a part in the store have none.
    """

    records: Records
    columns: Sequence[Texts]
    name: Callable[[int], str] | None

    def holds(self, text: str) -> Array:
        """True for each record with the text in any column."""
        found = np.zeros(len(self.records), bool)
        for column in self.columns:
            data = column.values.tobytes()
            for spelling in spellings_of(text):
                at = data.find(spelling)
                while at >= 0:
                    row = int(column.offsets.searchsorted(at, "right")) - 1
                    found[row] |= at + len(spelling) <= (end := int(column.offsets[row + 1]))
                    at = data.find(spelling, end)
        return found


def spellings_of(text: str) -> set[bytes]:
    """Its bytes as it stands, and inside a JSON string, with either kind of line end and of accent."""
    forms = {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    texts = {form.replace("\n", end) for form in forms for end in ("\n", "\r\n")}
    quoted = {json.dumps(one, ensure_ascii=escaped)[1:-1] for one in texts for escaped in (False, True)}
    return {one.encode() for one in texts | quoted}


class Holdings:
    """The records of one release, kept and dropped."""

    def __init__(self, output: Folder, manifest: Manifest) -> None:
        self.output, self.manifest, self.release = output, manifest, manifest.release
        self.search = Search(Located(output, manifest))
        inputs = Inputs.parse(output.read_checked(manifest.inputs))
        archives = {file.fingerprint: file.name for file in inputs.files}
        self.names = [file.name for file in (*inputs.files, *inputs.members)]
        self.files = [(file.fingerprint, "") for file in inputs.files]
        """Each file as `places_of` takes it."""
        for member in inputs.members:
            names = (file.name for file in inputs.files if member.name.startswith(f"{file.name}/"))
            archive = archives[member.fingerprint]
            archive = archive if member.name.startswith(f"{archive}/") else next(names)
            self.files.append((member.fingerprint, member.name.removeprefix(archive)))
        self._numbers = {name: number for number, name in enumerate(self.names)}

    def places(self, numbers: Array, lines: Array) -> Array:
        distinct, positions = np.unique(numbers, return_inverse=True)
        return places_of([self.files[number] for number in distinct.tolist()], positions, lines)

    def place_keys(self, entries: Sequence[dict[str, Any]]) -> list[Place]:
        """Of some dicts with a `file` and a `line`."""
        keys: list[Place] = as_keys(self._places_in(entries)).tolist()
        return keys

    def _places_in(self, entries: Sequence[dict[str, Any]]) -> Array:
        numbers, lines = ([self._numbers[one["file"]] for one in entries], [one["line"] for one in entries])
        return self.places(np.array(numbers, np.int64), np.array(lines, np.int64))

    def dropped(self, having: bytes = b"") -> Iterator[list[dict[str, Any]]]:
        """Runs of the entries in its list of dropped records whose lines have some bytes."""
        for file in self.manifest.dropped_files:
            content, start = bytes(self.output.read_checked(file)), 0
            while start < len(content):
                stop = content.find(b"\n", start + _LINES_AT_ONCE) + 1 or len(content)
                yield [msgspec.json.decode(line) for line in content[start:stop].split(b"\n")[:-1] if having in line]
                start = stop

    @cached_property
    def forgotten(self) -> Counter[Place]:
        """The records that it was built without, counted by place."""
        if FORGOTTEN not in self.manifest.ledger.records.dropped:
            return Counter()
        entries = [one for some in self.dropped(FORGOTTEN.encode()) for one in some if one["reason"] == FORGOTTEN]
        return Counter(self.place_keys(entries))

    def kept_places(self) -> Array:
        return np.concatenate([as_keys(self.places(*shard.places)) for shard in self.search.shards()])

    def copies_of(self, places: set[Place]) -> set[Place]:
        """The records that it found to be copies of these, or of which these are copies, by the recipe's measure."""
        pairs: list[tuple[Place, Place]] = []
        for some in self.dropped(b'"of": {'):
            copies = [one for one in some if "of" in one]
            pairs += zip(self.place_keys(copies), self.place_keys([one["of"] for one in copies]), strict=True)
        keepers = {keeper for copy, keeper in pairs if copy in places or keeper in places}
        return keepers | {copy for copy, keeper in pairs if keeper in keepers}

    def holding(self, text: str) -> list[dict[str, Any]]:
        """What `find` gives, unless a tokenizer spells the text as it does all others that it does not know."""
        spellers, patterns = self.search.spellers.values(), self.search.patterns(text).values()
        is_telling = all(one.knows(text) for one in spellers) and any(one.text for one in patterns)
        return list(self.search.find(text)) if is_telling else []

    def scan(self, look: Callable[[Batch], Any], *, beside: "Holdings") -> Iterator[Any]:
        """The result for each batch of its records. It passes by those that the release `beside` it has read alike."""
        recipe, known = self.manifest.recipe, set[tuple[str, str]]()
        if all(recipe.get(key) == beside.manifest.recipe.get(key) for key in _DECIDING_TEXT):
            known = set(beside.files)
        if not (is_wanted := np.array([file not in known for file in self.files])).any():
            return

        def of_shard(shard: ShardRecords) -> list[Any]:
            documents = np.flatnonzero(is_wanted[shard.places[0]])
            return [look(self._kept(shard, documents))] if len(documents) else []

        yield from (result for some in in_threads(of_shard, self.search.shards()) for result in some)
        for some in self.dropped():
            if entries := [one for one in some if is_wanted[self._numbers[one["file"]]] and one["reason"] != FORGOTTEN]:
                yield look(self._dropped(entries))

    def has_any(self, listed: Traces) -> bool:
        """Whether it has a record, kept or dropped, at a listed place or in a listed domain. It decodes no row."""

        def in_shard(shard: ShardRecords) -> bool:
            urls = _urls(list(map(shard.carried, range(len(shard))))) if len(listed.domains) else None
            return bool(listed.matches(Records(Texts.of([""] * len(shard)), self.places(*shard.places), urls)).any())

        dropped = ([one for one in some if one["reason"] != FORGOTTEN] for some in self.dropped())
        in_dropped = (listed.matches(self._dropped(some).records).any() for some in dropped)
        return any(in_threads(in_shard, self.search.shards())) or any(in_dropped)

    def quotes(self, text: str) -> bool:
        """Whether an operator of its recipe has the text, as a filter against it does."""
        operators = json.dumps(self.manifest.recipe.get("process") or "", ensure_ascii=False).encode()
        return any(spelling in operators for spelling in spellings_of(text))

    @cached_property
    def shares_words(self) -> bool:
        """Whether its rows have words of the recipe's or a chat template's, which could make any two near copies."""
        fields = self._fields
        affixes = (f"{one.get('prefix', '')} {one.get('suffix', '')}".split() for one in fields)
        has_template = self.manifest.loss or any(one.get("template") for one in fields)
        return bool(has_template) or any(len(words) >= NGRAM for words in affixes)

    @property
    def spells_exactly(self) -> bool:
        """Whether its ids give back their text unchanged, and in its order."""
        is_reordered = any(field.get("fim") for field in self._fields)
        return not is_reordered and all(speller.is_exact for speller in self.search.spellers.values())

    @cached_property
    def _fields(self) -> list[dict[str, Any]]:
        recipe = self.manifest.recipe
        return [field for keys in (recipe, *recipe["sources"]) for field in keys.get("fields", {}).values()]

    def without_affixes(self, text: str) -> str:
        """A field's decoded ids as its cell was, without the `prefix` and the `suffix`."""
        for field in self._fields:
            text = text.removeprefix(field.get("prefix") or "").removesuffix(field.get("suffix") or "")
        return text

    def _kept(self, shard: ShardRecords, documents: Array) -> Batch:
        files, lines = (column[documents] for column in shard.places)
        decoded = (b"\n".join(shard.texts(one)) for one in documents.tolist())
        texts = Texts.of(str(text, "utf-8", "ignore") for text in decoded)
        carried = list(map(shard.carried, documents.tolist()))
        records = Records(texts, self.places(files, lines), _urls(carried), has_near_copies=not self.shares_words)
        columns = [texts, _values(carried), *(_values([one[n] for n in documents]) for one in _written_out(shard))]
        return Batch(records, columns, lambda row: f"{self.names[files[row]]}:{lines[row]}")

    def _dropped(self, entries: Sequence[dict[str, Any]]) -> Batch:
        details = Texts.of(str(one.get("detail", "")) for one in entries)
        carried = [{key: value for key, value in one.items() if key not in TRACING_KEYS} for one in entries]
        records = Records(details, self._places_in(entries), _urls(carried), has_near_copies=False, are_messages=True)
        return Batch(records, [details, _values(carried)], lambda row: f"{entries[row]['file']}:{entries[row]['line']}")


def _written_out(shard: ShardRecords) -> Iterator[list[dict[str, Any]]]:
    """A shard's documents and its messages. They have the text that `max_length` or a chat template left out."""
    for role in (DOCUMENTS, MESSAGES):
        for suffix, file in shard.shard.files.get(role, {}).items():
            read = read_documents(suffix.rpartition(".")[2], bytes(shard.shards.checked(file)))
            yield [{key: value for key, value in one.items() if key not in ("file", "line")} for one in read]


def _urls(carried: Sequence[dict[str, Any]]) -> Texts:
    return Texts.from_bytes([msgspec.json.encode(one.get(URL)) for one in carried])


def _values(carried: Sequence[dict[str, Any]]) -> Texts:
    return Texts.from_bytes([b"\n".join(map(msgspec.json.encode, one.values())) for one in carried])
