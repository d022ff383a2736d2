"""Everything that a build knows before its first step. Making a job refuses all that can be refused that early."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tokenmill import formats
from tokenmill.errors import DamagedError, InputError
from tokenmill.fields.labels import read_names
from tokenmill.fields.schema import Schema
from tokenmill.manifest import Manifest, SourceEntry
from tokenmill.operators import models
from tokenmill.operators.models import ModelRef
from tokenmill.recipe.changes import changed_keys
from tokenmill.recipe.fields import NamedField
from tokenmill.recipe.model import Recipe
from tokenmill.recipe.reading import RecipeFile
from tokenmill.releases.inputs import Inputs, ListedFile, changed_files
from tokenmill.releases.output import OWN_ENTRIES, claim, read_marks
from tokenmill.runtime import Runtime
from tokenmill.sources import InputFile, find_files
from tokenmill.storage.folder import Folder
from tokenmill.storage.store import DEFAULT_STORE, Store
from tokenmill.storage.urls import redact, resolve
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.settings import FileSpec


@dataclass(frozen=True)
class Job:
    """`files` has each source's files. `given` has the tokenizers that the recipe names by path."""

    origin: RecipeFile
    runtime: Runtime
    store: Store
    schema: Schema
    files: tuple[list[InputFile], ...]
    given: dict[str, Files]
    models: dict[str, ModelRef]
    previous: Manifest | None
    refit: bool

    @classmethod
    def of(cls, origin: RecipeFile, runtime: Runtime, refit: bool = False) -> "Job":
        recipe = origin.recipe
        output = Folder.at(origin.output)
        store = Store(Folder.at(runtime.store or output.locate(DEFAULT_STORE)), output, read_marks(output))
        store.folder.check()
        previous = claim(output)
        schema = Schema(recipe, _label_names(origin))
        fields = [column for column in schema.columns() if column.name not in recipe.annotate]
        for format in recipe.formats:
            if refusal := formats.refusal(format, recipe.layout, fields):
                raise origin.error("formats", refusal)
        given = {}
        for name, spec in recipe.tokenizers.items():
            kinds.libraries(spec)
            if isinstance(spec, FileSpec):
                given[name] = kinds.obtain(spec, origin.base)
        found = _models(origin)
        return cls(origin, runtime, store, schema, _find(origin, store, runtime.workers), given, found, previous, refit)

    @property
    def recipe(self) -> Recipe:
        return self.origin.recipe

    @property
    def name(self) -> str:
        """The dataset's name: that of its folder."""
        return str(self.store.output).rpartition("/")[2] or "dataset"

    @cached_property
    def listing(self) -> tuple[ListedFile, ...]:
        return tuple(
            ListedFile(file.name, file.fingerprint, source) for source, files in enumerate(self.files) for file in files
        )

    @cached_property
    def changed_files(self) -> dict[str, str]:
        """What has happened to each input file since the current release."""
        if self.previous is None:
            return {}
        try:
            return changed_files(Inputs.parse(self.store.output.read_checked(self.previous.inputs)).files, self.listing)
        except DamagedError:
            return {}

    @cached_property
    def changed_keys(self) -> list[str]:
        """The recipe's keys that differ from the current release's."""
        return list(changed_keys(self.previous.recipe, self.recipe.stored())) if self.previous else []

    @cached_property
    def sources(self) -> tuple[SourceEntry, ...]:
        entries: list[SourceEntry] = []
        for index, (source, files) in enumerate(zip(self.recipe.sources, self.files, strict=True)):
            name = source.name or redact(source.path if isinstance(source.path, str) else summarize_files(files))
            taken = source.name is None and any(entry.name == name for entry in entries)
            entries.append(SourceEntry(name=f"{name} ({index})" if taken else name, weight=source.weight))
        return tuple(entries)


def summarize_files(files: Sequence[InputFile]) -> str:
    return files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")


def _label_names(origin: RecipeFile) -> dict[str, tuple[str, ...]]:
    given = {}
    for name, field in origin.recipe.fields.items():
        if isinstance(field, NamedField) and field.names is not None:
            try:
                names = read_names(resolve(field.names, origin.base)) if isinstance(field.names, str) else field.names
                if not names or len(set(names)) < len(names):
                    raise InputError("the names must be one or more, each listed once.")
            except InputError as error:
                raise origin.error(f"fields.{name}.names", str(error)) from None
            given[name] = names
    return given


def _models(origin: RecipeFile) -> dict[str, ModelRef]:
    found = {}
    for name, spec in origin.recipe.annotate.items():
        try:
            found[name] = models.resolve_model(spec, origin.base)
        except InputError as error:
            raise origin.error(f"annotate.{name}", str(error)) from None
    return found


def _find(origin: RecipeFile, store: Store, workers: int) -> tuple[list[InputFile], ...]:
    output, found = store.output, []
    for index, source in enumerate(origin.recipe.sources):
        paths = [source.path] if isinstance(source.path, str) else source.path or (source.files or {}).values()
        # A source that the user keeps inside the output folder is still a source.
        inside = any(f"{resolve(path, origin.base)}/".startswith(f"{output.url}/") for path in paths)
        exclude = [output.locate(entry) for entry in OWN_ENTRIES] if inside else [output.url]
        if os.path.isfile(origin.document.name):
            exclude.append(os.path.abspath(origin.document.name))
        try:
            found.append(find_files(source, origin.base, exclude=[*exclude, store.folder.url], workers=workers))
        except InputError as error:
            raise origin.error(f"sources.{index}", str(error)) from None
    return tuple(found)
