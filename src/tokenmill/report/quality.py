"""How each tokenizer did on each source, from what the encode steps measured."""

from dataclasses import dataclass

import numpy as np

from tokenmill.steps.assemble import Built
from tokenmill.steps.encode import Quality
from tokenmill.steps.tokenizer import fields_of, open_tokenizer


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
    """Over every record that was encoded, kept or not."""

    name: str
    vocab_size: int
    unused: int
    engine: str
    note: str | None
    total: Totals
    sources: dict[str, Totals]


def tokenizer_quality(built: Built) -> list[TokenizerQuality]:
    job, found = built.job, []
    for name, saved in built.tokenizers.items():
        cells = job.schema.cells_of(*fields_of(job, name))
        by_source: dict[str, list[Quality]] = {}
        for encoded in (part.laid.encoded for part in built.parts):
            measured = [quality for cell in cells if (quality := encoded.cells[cell].quality)]
            by_source.setdefault(job.sources[encoded.part.source].name, []).extend(measured)
        every = [quality for measured in by_source.values() for quality in measured]
        used = np.zeros(-(-saved.vocab_size // 8), np.uint8)
        for file in {quality.used for quality in every}:
            used |= job.store.read_arrays(file)["bits"]
        overall = TokenizerQuality(
            name=name,
            vocab_size=saved.vocab_size,
            unused=saved.vocab_size - int(np.unpackbits(used).sum()),
            engine=", ".join(sorted({quality.engine for quality in every})),
            note=open_tokenizer(saved.files, job.store).note,
            total=Totals.of(every),
            sources={source: Totals.of(measured) for source, measured in by_source.items()},
        )
        found.append(overall)
    return found
