"""Notes on tokenizers that do not suit the text."""

from collections.abc import Iterator

from tokenmill.display import share
from tokenmill.report.quality import tokenizer_quality
from tokenmill.steps.build import Build
from tokenmill.steps.publish import Release

_MOST_UNKNOWN = 0.01


def tokenizer_notes(build: Build, release: Release) -> Iterator[str]:
    for tokenizer in tokenizer_quality(build, release):
        name, total = tokenizer.name, tokenizer.total
        if total.exact < total.sampled:
            yield f"The {name} is lossy: {total.exact:,} of {total.sampled:,} sampled documents decode back exactly."
        if total.unknown > _MOST_UNKNOWN * total.tokens:
            yield f"The {name} gives the unknown id for {share(total.unknown, total.tokens)} of the tokens."
