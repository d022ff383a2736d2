"""Work that a build would do anyway, and can do while its server starts: loading the kernels and engines it needs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

from tokenmill.core.errors import TokenmillError
from tokenmill.core.ragged import Texts
from tokenmill.shards import formats
from tokenmill.sources.readers.json import lines as json_lines
from tokenmill.stages.build import Build
from tokenmill.stages.tokenizer import open_files
from tokenmill.tokenizers import kinds
from tokenmill.tokenizers.settings import BpeSpec, PretrainedSpec, TokenizerSpec


def warming(build: Build) -> Iterator[Callable[[], object]]:
    yield partial(import_module, "tokenmill.flows.prepare")
    if any(json_lines.wants_kernel(file) for files in build.corpus.files for file in files):
        yield json_lines.warm
    for name, spec in build.recipe.tokenizers.items():
        yield partial(_warm_tokenizer, build, name, spec)
    for name in build.recipe.formats:
        yield partial(formats.warm, name)


def _warm_tokenizer(build: Build, name: str, spec: TokenizerSpec) -> None:
    pinned = None if build.history.refit else build.history.tokenizer(name)
    with suppress(TokenmillError):  # the step meets the same fault, and knows what to do about it
        if name in build.given:
            files = build.given[name]
        elif pinned:
            files = {role: bytes(build.store.output.read_checked(file)) for role, file in pinned.files.items()}
        elif isinstance(spec, PretrainedSpec):
            files = kinds.obtain(spec, "")
        elif isinstance(spec, BpeSpec):
            small = BpeSpec(split=spec.split, split_digits=spec.split_digits)
            files = kinds.fit(small, [kinds.tally(small, Texts.of(["warm warm"]))])
        else:
            return
        kinds.warm(open_files(files))
