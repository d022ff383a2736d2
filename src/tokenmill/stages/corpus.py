"""The corpus: the files that a recipe's sources stand for, as a build finds them when it starts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.store import DEFAULT_STORE, Store
from tokenmill.core.storage.urls import is_on_web, redact, resolve
from tokenmill.recipe.reading import RecipeFile
from tokenmill.releases.inputs import ListedFile
from tokenmill.releases.output import OWN_ENTRIES
from tokenmill.shards.manifest import SourceEntry
from tokenmill.sources import FileNote, InputFile, find_files
from tokenmill.sources.digests import Digests
from tokenmill.sources.held_out import several_splits
from tokenmill.sources.listing import Commits
from tokenmill.sources.settings import Source


@dataclass(frozen=True)
class Corpus:
    """Every source's files and its entry in the manifest, with the notes that finding them gave."""

    files: Sequence[Sequence[InputFile]]
    sources: tuple[SourceEntry, ...]
    notes: tuple[FileNote, ...] = ()
    digests: Digests = field(default_factory=Digests)

    @classmethod
    def find(cls, origin: RecipeFile, store: Store, runtime: Runtime) -> "Corpus":
        digests = Digests(store, rehash=runtime.rehash, put_off=runtime.hash_later, unchecked=runtime.unchecked)
        files, entries, notes = [], list[SourceEntry](), list[FileNote]()
        names, commits = set[str](), Commits()
        for index, source in enumerate(origin.recipe.sources):
            base = origin.base_of(f"sources.{index}.{'files' if source.files else 'path'}")
            exclude = _never_read(source, base, origin, store)
            try:
                found, noted = find_files(
                    source, base, exclude=exclude, workers=runtime.workers, digests=digests, commits=commits
                )
            except InputError as error:
                raise origin.error(f"sources.{index}", str(error)) from None
            if source.split is None and (cause := several_splits([file.name for file in found], source.format)):
                raise origin.error(
                    f"sources.{index}",
                    f"its {cause}. Give each split a source of its own, with a path for its files and split: set to "
                    "its name. To train on them all, set split: train",
                )
            name = source.name or redact(source.path if isinstance(source.path, str) else summarize_files(found))
            taken = source.name is None and name in names
            files.append(found)
            notes += noted
            entries.append(SourceEntry(name=f"{name} ({index})" if taken else name, weight=source.weight))
            names.add(entries[-1].name)
        return cls(_told_apart(files), tuple(entries), tuple(dict.fromkeys(notes)), digests)

    @cached_property
    def listing(self) -> tuple[ListedFile, ...]:
        return tuple(
            ListedFile(file.name, file.fingerprint, source) for source, files in enumerate(self.files) for file in files
        )


def summarize_files(files: Sequence[InputFile | ListedFile]) -> str:
    return files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")


def _told_apart(files: list[list[InputFile]]) -> list[list[InputFile]]:
    """A name leaves out a URL's query. Where that is all that differs, the second file is `name (2)`, and so on."""
    numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def named(file: InputFile) -> InputFile:
        if not is_on_web(file.path):
            return file
        number = numbers[file.name].setdefault(file.path, len(numbers[file.name]) + 1)
        return file if number == 1 else file.model_copy(update={"name": f"{file.name} ({number})"})

    return [list(map(named, some)) for some in files]


def _never_read(source: Source, base: str, origin: RecipeFile, store: Store) -> list[str]:
    """The outputs, stores and recipes of the build and its bases. A source that is kept inside an output is read."""
    paths = [source.path] if isinstance(source.path, str) else source.path or (source.files or {}).values()
    excluded = [*origin.document.files, store.folder.url]
    for output in (store.output, *map(Folder.at, origin.base_outputs)):
        inside = any(f"{resolve(path, base)}/".startswith(f"{output.url}/") for path in paths)
        excluded += [output.locate(entry) for entry in OWN_ENTRIES] if inside else [output.url]
        excluded.append(output.url + DEFAULT_STORE)
    return excluded
