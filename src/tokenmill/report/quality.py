"""How each tokenizer did on each source, from what the encode steps measured."""

from dataclasses import dataclass

import numpy as np

from tokenmill.engine.results import Quality
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release
from tokenmill.steps.tokenizer import open_tokenizer


@dataclass(frozen=True)
class Totals:
    size: int
    tokens: int
    unknown: int
    sampled: int
    exact: int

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
    vocab_size: int
    unused: int
    engine: str
    note: str | None
    total: Totals
    sources: dict[str, Totals]


def tokenizer_quality(build: Build, release: Release) -> list[TokenizerQuality]:
    found = []
    for name, saved in release.manifest.tokenizers.items():
        columns = build.schema.columns_of(*build.recipe.fields_of(name))
        by_source: dict[str, list[Quality]] = {}
        for part in release.parts:
            measured = [quality for column in columns if (quality := part.encoded(column).quality)]
            by_source.setdefault(build.corpus.sources[part.source].name, []).extend(measured)
        every = [quality for measured in by_source.values() for quality in measured]
        used = np.zeros(-(-saved.vocab_size // 8), np.uint8)
        for file in {quality.used for quality in every}:
            used |= build.store.read_arrays(file)["bits"]
        overall = TokenizerQuality(
            name=name,
            vocab_size=saved.vocab_size,
            unused=saved.vocab_size - int(np.unpackbits(used).sum()),
            engine=", ".join(sorted({quality.engine for quality in every})),
            note=open_tokenizer(saved.files, build.store).note,
            total=Totals.of(every),
            sources={source: Totals.of(measured) for source, measured in by_source.items()},
        )
        found.append(overall)
    return found
