"""Notes on tokenizers that do not suit the text."""

import json
from collections import Counter
from collections.abc import Iterator

from tokenmill.core.display import plural, share, size, some
from tokenmill.report.quality import commonest_deleted, quality_by_source, total_quality
from tokenmill.stages.build import Build
from tokenmill.stages.publish import Release
from tokenmill.stages.quality import Quality
from tokenmill.stages.tokenizer import recipe_key
from tokenmill.tokenizers.export import CONFIG, SPLIT_SPECIAL
from tokenmill.tokenizers.saved import HEADER, read_header
from tokenmill.tokenizers.settings import GivenSpec, PretrainedSpec, TrainedSpec, WordSpec

_MOST_UNKNOWN = 0.01
_MOST_UNKNOWN_WORDS = 0.05  # a vocabulary of words is meant to leave the rare ones out
_MOST_FLATTENED = 0.1
_MOST_SPELT = 0.01  # for each record
_FEWEST_SPELT = 3
_LIBRARY_SPEED = {"tokenizers": 1e6, "sentencepiece": 1e7}  # bytes a second on a core, roughly


def tokenizer_notes(build: Build, release: Release) -> Iterator[str]:
    for name in release.manifest.tokenizers:
        yield from _grown_vocabulary(build, release, name)
        yield from _unknown_tokens(build, release, name)
        measured = total_quality(build, release, *build.recipe.fields_of(name))
        yield from _deleted_characters(name, recipe_key(build, name), measured)
        yield from _slow_engine(name, measured)
        for field in build.recipe.fields_of(name):
            yield from _spelt_specials(build, release, field)
            yield from _lost_newlines(build, release, name, field)
        yield from _stale_config(build, release, name)


def _grown_vocabulary(build: Build, release: Release, name: str) -> Iterator[str]:
    if isinstance(spec := build.recipe.tokenizers[name], GivenSpec) and spec.add_tokens:
        header = bytes(build.store.read(release.manifest.tokenizers[name].files[HEADER]))
        if note := read_header({HEADER: header}).note:
            yield note


def _unknown_tokens(build: Build, release: Release, name: str) -> Iterator[str]:
    spec, key = build.recipe.tokenizers[name], recipe_key(build, name)
    most = _MOST_UNKNOWN_WORDS if isinstance(spec, WordSpec) else _MOST_UNKNOWN
    by_source = quality_by_source(build, release, *build.recipe.fields_of(name))
    if not (sources := [source for source, total in by_source.items() if total.unknown > most * total.tokens]):
        return
    unknown, tokens = (sum(getattr(by_source[source], count) for source in sources) for count in ("unknown", "tokens"))
    if isinstance(spec, WordSpec):
        advice = (
            f"Rare words are left out, or it was trained on other text. See {key}.min_count, {key}.max_features and "
            f"{key}.segmenter, or --refit."
        )
    elif isinstance(spec, TrainedSpec):
        advice = f"It was trained on other text, or words are very long. Try --refit, or {key}.kind: bpe."
    else:
        advice = f"It was probably made for another language or script. Set {key} to one that was made for this text."
    yield (
        f"The {name} gives the unknown id for {share(unknown, tokens)} of the tokens of {some(sources)}: "
        f"{unknown:,} of {tokens:,}. {advice}"
    )


def _deleted_characters(name: str, key: str, measured: Quality) -> Iterator[str]:
    if deleted := measured.deleted:
        yield (
            f"The {name} deletes {plural(deleted, 'character')} of the text, most often "
            f"{', '.join(commonest_deleted(measured))}. Not even the unknown id shows where they were. If they matter, "
            f"change them with a `replace` in process, or set {key} to one that has every byte."
        )


def _slow_engine(name: str, measured: Quality) -> Iterator[str]:
    if measured.slow_because:
        library = next(library for library in _LIBRARY_SPEED if library in measured.engines)
        speed, text = _LIBRARY_SPEED[library], measured.size
        seconds = plural(max(round(text / speed), 1), "second")
        yield (
            f"The {name} has no fast engine, because {measured.slow_because}. Its ids come from the {library} library, "
            f"which encodes about {speed / 1e6:.0f} MB a second on a core, where tokenmill's kernels do 50 or more. "
            f"For these {size(text)} that is about {seconds} of a core."
        )


def _spelt_specials(build: Build, release: Release, field: str) -> Iterator[str]:
    spelt, records = Counter[str](), 0
    for measured in quality_by_source(build, release, field).values():
        if sum(measured.spelt.values()) >= max(_FEWEST_SPELT, _MOST_SPELT * measured.records):
            spelt, records = spelt + Counter(measured.spelt), records + measured.records
    if spelt:
        is_chat = field in build.schema.chats  # its template writes the tokens
        writing = (
            "" if is_chat else f", and write those that you want in fields.{field}.prefix or fields.{field}.suffix"
        )
        yield (
            f"The text of {field} spells special tokens {spelt.total():,} times in {plural(records, 'record')}: "
            f"{some([token for token, _ in spelt.most_common()])}. They are encoded as ordinary text, without their "
            "ids. The corpus was probably formatted for a model already. Take them out with a `replace` in process"
            f"{writing}. If the corpus can be trusted to spell them, set fields.{field}.parse_special: true."
        )


def _lost_newlines(build: Build, release: Release, name: str, field: str) -> Iterator[str]:
    """A model that learns labels or numbers never has to write a newline."""
    total = total_quality(build, release, field)
    if not build.recipe.value_fields and total.flattened > _MOST_FLATTENED * total.records:
        yield (
            f"The {name} loses newlines, which {total.flattened:,} of {plural(total.records, 'record')} have in "
            f"{field}. It reads them as spaces, or does not know them, so a model cannot learn to write them. "
            f"{recipe_key(build, name)}.kind: bpe or sentencepiece keeps them."
        )


def _stale_config(build: Build, release: Release, name: str) -> Iterator[str]:
    if isinstance(build.recipe.tokenizers[name], PretrainedSpec):
        config = json.loads(bytes(build.store.read(release.manifest.tokenizers[name].files[CONFIG])))
        if config.get(SPLIT_SPECIAL) and "chat_template" in config:
            yield (
                f"The pinned {name} was saved by an earlier tokenmill, so in transformers its chat template gives "
                "no special ids. --refit downloads it again."
            )
