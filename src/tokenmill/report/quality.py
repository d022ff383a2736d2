"""How each tokenizer did on each source, from what the encode steps measured."""

from dataclasses import dataclass

from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release
from tokenmill.stages.quality import Quality
from tokenmill.stages.tokenizer import open_tokenizer

_NAMED = 6


@dataclass(frozen=True)
class TokenizerQuality:
    """How one tokenizer did, over every record that was encoded, kept or not."""

    name: str
    kind: str
    vocab_size: int
    unused: int
    engine: str
    note: str | None
    total: Quality
    sources: dict[str, Quality]


def quality_by_source(build: Build, release: Release, *fields: str) -> dict[str, Quality]:
    """What was measured on some text fields, by the name of the source."""
    columns, by_name = build.schema.columns_of(*fields), dict[str, list[Quality]]()
    for source, measured in release.figures.quality.items():
        found = [measured[column] for column in columns if column in measured]
        by_name.setdefault(build.corpus.sources[source].name, []).extend(found)
    return {name: Quality.total(found) for name, found in by_name.items()}


def total_quality(build: Build, release: Release, *fields: str) -> Quality:
    return Quality.total(list(quality_by_source(build, release, *fields).values()))


def commonest_deleted(quality: Quality) -> list[str]:
    """The characters that were deleted most often, as code points, since few of them can be seen."""
    commonest = sorted(quality.lost, key=lambda letter: (-quality.lost[letter], letter))[:_NAMED]
    return [f"U+{ord(letter):04X}" for letter in commonest]


def tokenizer_quality(build: Build, release: Release) -> list[TokenizerQuality]:
    found = []
    for name, saved in release.manifest.tokenizers.items():
        tokenizer = open_tokenizer(saved.files, build.store)
        by_source = quality_by_source(build, release, *build.recipe.fields_of(name))
        total = Quality.total(list(by_source.values()))
        overall = TokenizerQuality(
            name=name,
            kind=tokenizer.kind,
            vocab_size=saved.vocab_size,
            unused=saved.vocab_size - total.count_used(build.store),
            engine=", ".join(sorted(total.engines)),
            note=tokenizer.note,
            total=total,
            sources=by_source,
        )
        found.append(overall)
    return found
