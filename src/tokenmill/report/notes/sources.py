"""Notes on files that were passed over, and on the formats that were chosen from content."""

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
    Note.LINKED_MEMBERS: (
        "link",
        "Passed over {count} inside {files}: an archive holds a link without its content. "
        "If a link is data of its own, unpack the archive and give the folder as the source's path.",
    ),
    Note.PARAGRAPHS: (
        "paragraph",
        "Read {count} of {files} as one record each, since blank lines come regularly there. "
        "To make each line a record, set format: lines for this source; format: paragraphs ends this note.",
    ),
}


def source_notes(build: Build, release: Release) -> Iterator[str]:
    counts: defaultdict[Note, Counter[str]] = defaultdict(Counter)
    for kind, file, count in build.corpus.notes:
        counts[kind][file] += count
    for kind, found in release.figures.notes.items():
        counts[kind].update(found)
    for kind, (thing, sentence) in _WORDING.items():
        if by_file := counts.get(kind):
            yield sentence.format(count=plural(by_file.total(), thing), files=some(list(by_file)))
