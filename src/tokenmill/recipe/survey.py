"""Sorting files into the sources of a first recipe: one for each shape and each split."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from glob import escape

from tokenmill.core.display import some
from tokenmill.core.errors import InputError
from tokenmill.core.settings import SourceColumn
from tokenmill.recipe.columns import Column, columns_of, mostly
from tokenmill.recipe.shapes import PRETRAINING, PROMPTING, REFERENCES, Keys, Reading, UnknownShape, reading_for
from tokenmill.sources.glance import OF_TEXT, glance_at
from tokenmill.sources.held_out import splits_of_files
from tokenmill.sources.inputs import InputFile
from tokenmill.sources.settings import Source

_ALL_LOOKED_AT = 64
"""Of more files than this, only some are looked at."""
_NUMBER = re.compile(r"[0-9a-f]{8,}|\d+")
_ID_OR_URL = re.compile(r"((meta|metadata)\.)?(\w+_)?(id|uuid|url|uri)")
_LONGEST_HEADING = 40


@dataclass(frozen=True)
class Finding:
    """What a look at one file shows. It has no `reading` if it has no text. `options` are keys of its source."""

    reading: Reading | None
    options: Keys = field(default_factory=dict)
    columns: Sequence[Column] = ()
    is_prose: bool = False
    """Whether it is a `.txt` file of paragraphs."""

    @property
    def key(self) -> str:
        """Equal for files that can share a source."""
        return repr(self.reading and (self.reading.task.title, self.reading.fields, self.options))

    @property
    def to_carry(self) -> list[SourceColumn]:
        """The columns of ids and URLs that no field reads. The solutions of prompts come first, for a reward."""
        assert self.reading is not None
        free = [one for one in self.columns if one.filled and one not in self.reading.used]
        references = [one for one in free if one.name in REFERENCES and self.reading.task is PROMPTING]
        ids = [one for one in free if _ID_OR_URL.fullmatch(one.name) and isinstance(one.filled[0], str | int)]
        return [one.path for one in (*references, *ids)]

    def unread(self, carried: Collection[SourceColumn]) -> Iterator[SourceColumn]:
        """An object is named whole, unless some of it is read."""
        read = [str(path) for path in (*carried, *(one.path for one in (self.reading.used if self.reading else ())))]
        named: list[str] = []
        for column in self.columns:
            path = str(column.path)
            is_within = any(f"{path}.".startswith(f"{other}.") for other in (*read, *named))
            if not (is_within or any(other.startswith(f"{path}.") for other in read)):
                named.append(path)
                yield column.path


@dataclass
class Group:
    """The files of one source, and the `findings` of those that were looked at."""

    split: str | None
    files: list[InputFile] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def reading(self) -> Reading:
        assert self.findings[0].reading is not None
        return self.findings[0].reading


@dataclass(frozen=True)
class Survey:
    groups: list[Group]
    without_text: list[InputFile]
    looked_at: int


def survey(files: Sequence[InputFile], source: Source) -> Survey:
    """It refuses files of a shape that it cannot tell, and shapes that cannot share a recipe."""
    look = cache(lambda file: _look_at(file, source))
    findings = {file: finding for alike in _runs(files) for file, finding in _findings(alike, look)}
    useful = [file for file in files if findings[file].reading]
    if not useful:
        raise InputError(
            f"{files[0].name}: no column holds text; they are {listed(findings[files[0]].columns)}. "
            "Write this recipe by hand: docs/recipe.md has the keys."
        )
    groups: dict[tuple[str, str | None], Group] = {}
    for file, split in zip(useful, splits_of_files([file.name for file in useful], source.format), strict=True):
        group = groups.setdefault((findings[file].key, split), Group(split))
        group.files.append(file)
        if not (group.findings and group.findings[-1] is findings[file]):
            group.findings.append(findings[file])
    _refuse_mixed_tasks(groups.values())
    ordered = sorted(groups.values(), key=lambda group: group.split not in (None, "train"))
    return Survey(ordered, [file for file in files if not findings[file].reading], look.cache_info().currsize)


def _runs(files: Sequence[InputFile]) -> Collection[list[InputFile]]:
    """Files that are probably alike: the numbered shards of one set, or else those of one format in a folder."""
    ways: list[Callable[[InputFile], object]] = [
        lambda file: file.name,
        lambda file: _NUMBER.sub("0", file.name),
        lambda file: (_NUMBER.sub("0", posixpath.dirname(file.name)), file.format),
        lambda file: file.format,
    ]
    for way in ways:
        runs = defaultdict(list)
        for file in files:
            runs[way(file), not file.size].append(file)
        if len(runs) <= _ALL_LOOKED_AT:
            break
    return runs.values()


def _findings(files: list[InputFile], look: Callable[[InputFile], Finding]) -> Iterator[tuple[InputFile, Finding]]:
    """If the first and the last agree, so do those between them. Files with no text are never taken on trust."""
    first, last = look(files[0]), look(files[-1])
    if len(files) == 1 or (first.key == last.key and (first.reading or len(files) > _ALL_LOOKED_AT)):
        yield from ((file, last if file is files[-1] else first) for file in files)
    else:
        for half in (files[: len(files) // 2], files[len(files) // 2 :]):
            yield from _findings(half, look)


def _look_at(file: InputFile, source: Source, **options: object) -> Finding:
    if not file.size:
        return Finding(Reading(PRETRAINING, {"text": {}}) if file.format in OF_TEXT else None)
    format, records = glance_at(file, source.model_copy(update=options))
    if format in OF_TEXT:
        return Finding(Reading(PRETRAINING, {"text": {}}), is_prose=format == "paragraphs")
    columns, is_table = columns_of(records), format in ("csv", "tsv")
    if is_table and not options and any(map(_is_headed_by_a_value, columns)):
        return _look_at(file, source, header=False)
    try:
        reading = reading_for(columns, is_table=is_table)
    except UnknownShape as unknown:
        cause, _, advice = str(unknown).partition(". ")
        raise InputError(
            f"{file.name}: init cannot tell how to read this: {cause}. Its columns are {listed(columns)}. "
            f"{advice or 'Write the `fields` by hand: docs/chat.md and docs/recipe.md have the keys'}."
        ) from None
    for name, keys in reading.fields.items() if reading else ():
        if keys.get("column") == name:
            del keys["column"]
    return Finding(reading, options, columns)


def _is_headed_by_a_value(column: Column) -> bool:
    """Then its table has no header."""
    heading = str(column.path)
    is_number = heading.isdecimal() and mostly(str(value).isdecimal() for value in column.filled)
    is_sentence = column.is_prose and len(heading.encode()) > _LONGEST_HEADING
    return is_number or is_sentence or (column.repeats and heading in column.filled)


def listed(columns: Sequence[Column]) -> str:
    """Those at the top, and one level down."""
    return some([repr(one.path) for one in columns if one.name.count(".") < 2 and not one.is_in_list], 40) or "none"


def _refuse_mixed_tasks(groups: Collection[Group]) -> None:
    by_task = defaultdict[str, list[str]](list)
    for group in groups:
        by_task[group.reading.task.title] += [file.name for file in group.files]
    if len(by_task) > 1:
        kinds = "; ".join(f"{title} in {some(names)}" for title, names in by_task.items())
        raise InputError(f"These files cannot share a recipe: there are {kinds}. Run init on one kind at a time.")


def paths_of(files: Sequence[InputFile], matching: Callable[[str], set[str]]) -> list[str]:
    """Few paths that stand for just these files: folders or globs where those do. `matching` gives a path's files."""
    names, paths, matching = {file.name for file in files}, list[str](), cache(matching)
    covered = set[str]()
    for name in sorted(names):
        if name not in covered:
            wide = (path for path in _wider_paths(name) if {name} < matching(path) <= names)
            paths.append(path := next(wide, name) if len(names) > 1 else name)
            covered |= matching(path) if path != name else {name}
    return paths


def _wider_paths(name: str) -> Iterator[str]:
    """The widest first: two folders above a file, then its siblings that differ only in their numbers."""
    folder, base = posixpath.split(name)
    yield from (path for path in (posixpath.dirname(folder), folder) if posixpath.basename(path) not in ("", ".."))
    if len(pieces := _NUMBER.split(base)) > 1:
        yield posixpath.join(escape(folder), "*".join(map(escape, pieces)))
