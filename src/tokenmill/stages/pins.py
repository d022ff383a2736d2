"""Digests of the data that a tokenizer or a label map is fitted to. Its pin records one, to tell when that changes."""

import json
from collections.abc import Iterable, Iterator, Sequence

from blake3 import blake3

from tokenmill.core.storage.texts import TextColumn
from tokenmill.engine.group import Collection
from tokenmill.engine.part import Part
from tokenmill.engine.runner import Runner
from tokenmill.engine.stats import Stats
from tokenmill.engine.step_runner import StepRunner
from tokenmill.recipe.schema import Schema
from tokenmill.shards.manifest import Manifest
from tokenmill.stages.affixes import affixed_texts
from tokenmill.stages.parts import LoadedPart
from tokenmill.tokenizers.settings import TrainedSpec


class Listed(Stats):
    """Some entries of a JSON list, each as JSON."""

    entries: tuple[str, ...] = ()


def digest_of_text(run: Runner, schema: Schema, tokenizer: str, parts: Collection[LoadedPart]) -> str:
    """A digest of all the text that a tokenizer gets, prefixes and suffixes included."""
    fields = schema.recipe.fields_of(tokenizer)
    return _digest(
        run.subtotals("tokenizer", _texts_of, parts, schema, fields, about=f"{tokenizer}'s text", light=True)
    )


def digest_of_labels(run: Runner, field: str, parts: Collection[LoadedPart]) -> str:
    return _digest(run.subtotals("labels", _cells_of, parts, field, about=f"cells of {field}", light=True))


def stale_pins(run: Runner, schema: Schema, parts: Collection[LoadedPart], manifest: Manifest) -> Iterator[str]:
    """A note on each pinned tokenizer or label map that was fitted to other data than these parts."""
    for name, saved in manifest.tokenizers.items():
        is_trained = isinstance(schema.recipe.tokenizers[name], TrainedSpec)
        if is_trained and saved.pin and saved.pin.data != digest_of_text(run, schema, name, parts):
            yield f"The pinned {name} was reused, though the data has changed. --refit trains it again."
    for name, labels in manifest.labels.items():
        if labels.pin and labels.pin.data != digest_of_labels(run, name, parts):
            yield f"The pinned labels of {name} were reused, though the data has changed. --refit numbers them anew."


def _texts_of(run: StepRunner, part: Part, schema: Schema, fields: Sequence[str]) -> Listed:
    texts = affixed_texts(schema, part, fields).values()
    entries = ([text.prefix, text.column.digest, text.suffix] for text in texts)
    return Listed(entries=tuple(json.dumps(entry, separators=(",", ":")) for entry in entries))


def _cells_of(run: StepRunner, part: Part, field: str) -> Listed:
    return Listed(entries=(json.dumps(part.column(field, TextColumn).digest),))


def _digest(subtotals: Iterable[Listed]) -> str:
    """The digest of the whole list, which is never held. Releases have stored such digests, so it must not change."""
    hasher, separator = blake3(b"["), ""
    for listed in subtotals:
        if listed.entries:
            hasher.update((separator + ",".join(listed.entries)).encode())
            separator = ","
    return hasher.update(b"]").hexdigest(16)
