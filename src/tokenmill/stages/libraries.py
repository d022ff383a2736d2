"""The libraries whose versions decide a build's bytes. Every machine that works on it must have the same."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError

from tokenmill import sources
from tokenmill.engine import keys
from tokenmill.shards import formats
from tokenmill.shards.formats import documents
from tokenmill.sources import Piece
from tokenmill.stages.build import Build
from tokenmill.tokenizers import kinds

# The first two decide the form of what is sent to a worker. The others serve templates and patterns, in many steps.
_ALWAYS = ("tokenmill", "prefect", "jinja2", "regex", "tokenizers")


def libraries_of(build: Build) -> dict[str, str]:
    """Each with its version here. They come from the declarations that the steps' keys are made of."""
    one_of_each = {(file.format, file.is_archive): file for files in build.corpus.files for file in files}
    versions = sources.library_versions([Piece(file=file) for file in one_of_each.values()])
    for name in _declared(build):
        with suppress(PackageNotFoundError):
            versions[name] = keys.library_version(name)
    return versions


def _declared(build: Build) -> Iterator[str]:
    recipe = build.recipe
    yield from _ALWAYS
    for operation in build.schema.operations:
        for operator in (operation.operator, *operation.operator.helpers()):
            yield from operator.libraries
    for spec in recipe.tokenizers.values():
        yield from kinds.libraries(spec)
    for format in recipe.formats:
        yield from formats.libraries(format)
    if recipe.documents:
        yield from documents.libraries(recipe.documents)


def difference(wanted: Mapping[str, str]) -> str | None:
    """How this machine's libraries differ from a build's, as the rest of a sentence about it.

    One that is missing here decides nothing: a step that needs it fails, and says so.
    """
    for name, theirs in wanted.items():
        with suppress(PackageNotFoundError):
            if (ours := keys.library_version(name)) != theirs:
                return f"has {name} {ours}, and this run has {theirs}. Install the same there."
    return None
