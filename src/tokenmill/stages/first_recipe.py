"""`init`: a recipe for some files, which has been tried on a sample of them. It needs no tokenizer and no network."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import NamedTuple

import yaml

from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.urls import redact
from tokenmill.recipe.drafting import Draft
from tokenmill.recipe.reading import read_recipe
from tokenmill.recipe.survey import listed, paths_of, survey
from tokenmill.sources import find_files
from tokenmill.sources.digests import Digests
from tokenmill.sources.inputs import InputFile
from tokenmill.sources.sampling import sample_records
from tokenmill.sources.settings import Source
from tokenmill.stages.build import Build
from tokenmill.stages.cut import Input, reading_of
from tokenmill.stages.load import Loaded, load_step, parts_of

_SAMPLE = 500
"""Records of each source."""


class FirstRecipe(NamedTuple):
    """The recipe's text, with how many files were `found` and `looked_at`, and how many records it was `tried` on."""

    text: str
    found: int
    looked_at: int
    tried: int


def first_recipe(paths: Sequence[str], output: str, format: str | None) -> FirstRecipe:
    (source,) = read_recipe({"output": output, "sources": [{"path": paths, "format": format}]}).recipe.sources

    def find(source: Source) -> list[InputFile]:
        left_out = [os.path.abspath(output)]
        return find_files(source, os.getcwd(), exclude=left_out, workers=1, digests=Digests(unchecked=True)).files

    def matching(path: str) -> set[str]:
        with suppress(InputError):  # it has other files, which cannot be read
            return {file.name for file in find(source.model_copy(update={"path": path}))}
        return set()

    found = survey(files := find(source), source)
    if len(found.groups[0].files) == len(files):
        shown, opened = [list(map(redact, paths))], [list(paths)]
    else:
        shown = opened = [paths_of(group.files, matching) for group in found.groups]
    draft = Draft(output, found.groups, shown, format, paths_of(found.without_text, matching))
    tried, bad_records = _try(replace(draft, paths=opened))
    return FirstRecipe(replace(draft, bad_records=bad_records).text(), len(files), found.looked_at, tried)


def _try(draft: Draft) -> tuple[int, str | None]:
    """How many records were loaded, and what is wrong with some, if anything. Too many bad ones are refused."""
    tried, bad_records = 0, None
    with TemporaryDirectory(prefix="tokenmill-init-") as folder:
        keys = yaml.safe_load(draft.text()) | {"output": f"{folder}/output", "clean": {"bad_records": "skip"}}
        build = Build.of(read_recipe(keys), Runtime(1, store=f"{folder}/store", unchecked=True), only_planned=True)
        for number, files in enumerate(build.corpus.files):
            pieces, raw = sample_records(files, reading := reading_of(build.schema, number), _SAMPLE)
            input = Input(number, pieces, reading)
            stored = load_step(build.schema, input).put(raw, build.store)
            (part,) = parts_of(build.schema, input, Loaded(parts=(stored,)))
            tried += (count := part.records + len(rejects := part.bad_records(build.store)))
            if not rejects:
                continue
            piece, line, cause = rejects[0]
            problem = f"{len(rejects):,} of {count:,} sampled records are bad, such as {part.origins.at(piece, line)}"
            if len(rejects) > build.recipe.clean.max_bad_share * count:
                group = draft.groups[number]
                raise InputError(
                    f"init cannot tell how to read these files. As {group.reading.task.title}, {problem}: "
                    f"{cause.rstrip('.')}. Their columns are {listed(group.findings[0].columns)}."
                )
            bad_records = bad_records or problem
    return tried, bad_records
