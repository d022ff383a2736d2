"""Notes on files that were passed over, or were probably not read as their author meant."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tokenmill.core.display import plural, some
from tokenmill.sources import Note
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release

_WORDING = {
    Note.SIDE_FILES: (
        "side file",
        "Passed over {count}, as tools leave beside data: {files}. To read one, name it in the source's path.",
    ),
    Note.SIDE_MEMBERS: (
        "side file",
        "Passed over {count}, as tools leave beside data, inside {files}. "
        "To read one, unpack it and name it in the source's path.",
    ),
    Note.DOCUMENTS: (
        "file",
        "Read {count} with a name like README.txt as data: see {files}. Give the source a path that leaves it out, "
        "or the format of the other files, such as format: jsonl. To keep it, set format: lines.",
    ),
    Note.LINKED_MEMBERS: (
        "link",
        "Passed over {count} inside {files}: an archive holds a link without its content. "
        "If a link is data of its own, unpack the archive and give the folder as the source's path.",
    ),
    Note.REPEATED_MEMBERS: (
        "member",
        "Read {count} of {files} with the name of an earlier one, as `tar --update` leaves them, so old versions may "
        "be in the data. To read only the last, unpack the archive and give the folder as the source's path.",
    ),
    Note.QUOTED_CELLS: (
        "cell",
        "Found {count} of {files} quoted as in CSV. In a TSV the quotes stay in the text. "
        "If a spreadsheet or csv.writer saved it, set format: csv for this source.",
    ),
    Note.UNEQUAL_FILES: (
        "line",
        "Skipped {count} at the end of {files} or of a file parallel to it, because another of them is shorter. If the "
        "missing lines are not its last, every pair after them is wrong. Give each file the same lines.",
    ),
    Note.DATA_AS_HEADER: (
        "table",
        "In {count} read by position ({files}), the first row was taken as the header, and looks like a record. "
        "If there is no header, set header: false for this source. If there is one, give the columns by name.",
    ),
    Note.PROSE_AS_LINES: (
        "line",
        "Read {count} of {files} as one record each, so no newline is left, though the text looks like prose. "
        "Set format: paragraphs or format: file for this source to keep them, or format: lines if this is meant.",
    ),
    Note.JSON_AS_LINES: (
        "line",
        "Read {count} of {files} as text, with the braces and escapes of what looks like JSON. "
        "Set format: jsonl for this source, or format: lines if this is meant.",
    ),
    Note.UNREAD_TOOLS: (
        "conversation",
        "Left out the tools of {count} (see {files}), so a model would learn calls without their definitions. "
        "Set tools: tools for the chat field.",
    ),
    Note.UNREAD_SYSTEM: (
        "conversation",
        "Left out the column system of {count} (see {files}). Set system: system for the chat field.",
    ),
}


def source_notes(build: Build, release: Release) -> Iterator[str]:
    counts: defaultdict[Note, Counter[str]] = defaultdict(Counter)
    for kind, file, count in build.corpus.notes:
        counts[kind][file] += count
    for kind, found in release.figures.notes.items():
        counts[kind].update(found)
    if any("\n" in affix for field in build.recipe.token_fields.values() for affix in field.affixes):
        counts.pop(Note.PROSE_AS_LINES, None)  # the recipe puts the newlines back
    for kind, (thing, sentence) in _WORDING.items():
        if by_file := counts.get(kind):
            yield sentence.format(count=plural(by_file.total(), thing), files=some(list(by_file)))
