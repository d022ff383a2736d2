"""Reads a source as a run does, and gives the outcome as plain values."""

from collections import Counter
from dataclasses import dataclass, field

from tokenmill.sources import Reading, Wanted, cut_file, find_files, group_pieces, needs_cutting, origins_of, read_parts
from tokenmill.sources.settings import Clean, Source


@dataclass
class Outcome:
    """A record of one column is its text, and of several a tuple."""

    parts: list = field(default_factory=list)
    origins: list = field(default_factory=list)
    rejects: list = field(default_factory=list)
    notes: Counter = field(default_factory=Counter)

    @property
    def records(self):
        return [record for part in self.parts for record in part]

    @property
    def lines(self):
        return [line for _, line in self.origins]

    @property
    def bad_lines(self):
        return [line for _, line, _ in self.rejects]


def label(column):
    return Wanted(column=column, joiner=" ", text=False)


def prepare(base, path=None, columns=("text",), part_size=32_000_000, exclude=(), **keys):
    clean = Clean(**{key: keys.pop(key) for key in list(keys) if key in Clean.model_fields})
    source = Source(path=path, **keys)
    wanted = tuple(c if isinstance(c, Wanted) else Wanted(column=c, joiner="\n") for c in columns)
    reading = Reading.of(source, clean, wanted, part_size)
    files = find_files(source, str(base), exclude=[str(path) for path in exclude], workers=2).files
    cuts = {file.path: cut_file(file, reading) for file in files if needs_cutting(file, reading)}
    return group_pieces(files, cuts, part_size), reading


def run(tasks, reading):
    outcome = Outcome()
    for pieces in tasks:
        for part in read_parts(pieces, reading):
            columns = [column.strings() for column in part.columns]
            outcome.parts.append(columns[0] if len(columns) == 1 else list(zip(*columns, strict=True)))
            assert len(columns[0]) == len(part)
            origins = origins_of(pieces, part.members)
            for (kind, _), count in part.notes.items():
                outcome.notes[kind] += count
            for at, line in zip(part.piece.tolist(), part.line.tolist(), strict=True):
                outcome.origins.append((origins[at][0], origins[at][1] + line))
            for at, line, message in part.rejects:
                outcome.rejects.append((origins[at][0], origins[at][1] + line, message))
    return outcome


def read_source(base, path=None, **keys):
    return run(*prepare(base, path, **keys))


def read(folder, name, content, **keys):
    """Write one file and read it."""
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(folder, name, **keys)
