"""How each tokenizer did on each source, from what the encode steps measured."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tokenmill.engine.results import Quality
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release
from tokenmill.stages.tokenizer import open_tokenizer

_NAMED = 6


@dataclass(frozen=True)
class Totals:
    """The sums of some parts' counts."""

    records: int
    size: int
    tokens: int
    unknown: int
    sampled: int
    exact: int
    flattened: int
    deleted: int

    @classmethod
    def of(cls, measured: list[Quality]) -> "Totals":
        return cls(*(sum(getattr(quality, name) for quality in measured) for name in cls.__dataclass_fields__))

    @property
    def bytes_per_token(self) -> float:
        return self.size / max(self.tokens, 1)


@dataclass(frozen=True)
class TokenizerQuality:
    """How one tokenizer did, over every record that was encoded, kept or not."""

    name: str
    kind: str
    vocab_size: int
    unused: int
    engine: str
    note: str | None
    total: Totals
    sources: dict[str, Totals]


def qualities(build: Build, release: Release, *fields: str) -> dict[str, list[Quality]]:
    """What was measured on some text fields, by source."""
    columns, by_source = build.schema.columns_of(*fields), defaultdict[str, list[Quality]](list)
    for source, measured in release.figures.quality.items():
        by_source[build.corpus.sources[source].name] += [one for column in columns for one in measured.get(column, ())]
    return dict(by_source)


def commonest_deleted(measured: Iterable[Quality]) -> list[str]:
    """The characters that were deleted most often, as code points, since few of them can be seen."""
    counts = sum((Counter(quality.lost) for quality in measured), Counter[str]())
    return [f"U+{ord(letter):04X}" for letter in sorted(counts, key=lambda letter: (-counts[letter], letter))[:_NAMED]]


def tokenizer_quality(build: Build, release: Release) -> list[TokenizerQuality]:
    found = []
    for name, saved in release.manifest.tokenizers.items():
        tokenizer = open_tokenizer(saved.files, build.store)
        by_source = qualities(build, release, *build.recipe.fields_of(name))
        every = [quality for measured in by_source.values() for quality in measured]
        used = np.zeros(-(-saved.vocab_size // 8), np.uint8)
        for file in {quality.used for quality in every}:
            used |= build.store.read_arrays(file)["bits"]
        overall = TokenizerQuality(
            name=name,
            kind=tokenizer.kind,
            vocab_size=saved.vocab_size,
            unused=saved.vocab_size - int(np.unpackbits(used).sum()),
            engine=", ".join(sorted({engine for quality in every for engine in quality.engine.split(", ")})),
            note=tokenizer.note,
            total=Totals.of(every),
            sources={source: Totals.of(measured) for source, measured in by_source.items()},
        )
        found.append(overall)
    return found
