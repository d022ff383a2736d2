"""`megatron`: one `.bin` and `.idx` pair for each source and split, and the `--data-path` that blends them.

Megatron takes its validation share from every pair by itself, which fails on a pair as small as a shard can be.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.core.display import plural
from tokenmill.core.ragged import Ragged, offsets_of
from tokenmill.core.settings import TRAIN
from tokenmill.core.storage.arrays import buffer_of
from tokenmill.releases.exports.base import Export
from tokenmill.releases.exports.documents import check_ids_alone, documents, vocab_size
from tokenmill.shards.formats.megatron import index_header

_AT_ONCE = 1 << 20
_FEW_DOCUMENTS = 100


def write(export: Export) -> None:
    check_ids_alone(export, "megatron")
    manifest, data_paths = export.manifest, {}
    dtype = np.dtype(np.uint16 if vocab_size(manifest) <= 1 << 16 else np.int32)
    for split, shards in export.splits.items():
        tokens, prefixes = {}, {}
        for source in sorted({page.source for page in shards.pages if page.tokens}):
            name = manifest.sources[source].name
            prefix = f"{split}/{source}-{_plain(name)}"
            own = (shard for shard in shards.split.shards if shard.source == source)
            paths = export.new_file(split, f"{prefix}.bin"), export.new_file(split, f"{prefix}.idx")
            count, tokens[source] = _write_pair(*paths, documents(export, split, own, dtype), dtype)
            prefixes[source] = str(export.target / prefix)
            if split == TRAIN and count < _FEW_DOCUMENTS:
                export.notes.append(
                    f"The source {name} has only {plural(count, 'document')} in train. Megatron fails if its --split "
                    "leaves a source none to validate on; use the recipe's `splits` and --valid-data-path instead."
                )
        data_paths[split] = _blend(_weights(export, split, tokens), prefixes)
        if split == TRAIN and manifest.mix:
            _describe_phases(export, prefixes)
        else:
            export.usage.append(f"{split}: --data-path {shlex.join(map(str, data_paths[split]))}")
    export.extra["data_path"] = data_paths


def _blend(weights: Mapping[int, float], prefixes: Mapping[int, str]) -> list[float | str]:
    return [item for source, prefix in prefixes.items() if weights.get(source) for item in (weights[source], prefix)]


def _describe_phases(export: Export, prefixes: Mapping[int, str]) -> None:
    """A sample of Megatron's is a row of ours, given the same length."""
    manifest, phases = export.manifest, []
    for phase in manifest.mix:
        blend = _blend({at: phase.weights.get(manifest.sources[at].name, 0) for at in prefixes}, prefixes)
        phases.append({"name": phase.name, "data_path": blend, "samples": (samples := sum(phase.rows.values()))})
        export.usage.append(
            f"{TRAIN}, phase {phase.name}: --data-path {shlex.join(map(str, blend))} "
            f"--seq-length {manifest.layout.row_length} --train-samples {samples}"
        )
    export.extra["phases"] = phases
    if len(phases) > 1:
        export.notes.append(
            "Megatron shuffles each blend for itself, so in a later phase a source does not go on where it stopped, "
            "and may repeat text early. The formats bin, llmc and hf keep tokenmill's order."
        )


def _plain(name: str) -> str:
    """A source without a name goes by its path."""
    return "-".join(re.findall(r"[A-Za-z0-9_]+", name))[-60:].strip("-") or "source"


def _weights(export: Export, split: str, tokens: dict[int, int]) -> dict[int, float]:
    """The recipe's, or else each source's share of the tokens, so that all are read equally often.

    Under a mix, they are the shares of all its phases together.
    """
    if split == TRAIN and (mix := export.manifest.mix):
        rows = {at: sum(phase.rows.get(export.manifest.sources[at].name, 0) for phase in mix) for at in tokens}
        return {source: count / sum(rows.values()) for source, count in rows.items()}
    given = {source: export.manifest.sources[source].weight for source in tokens}
    if split != TRAIN or not all(given.values()):
        return {source: count / sum(tokens.values()) for source, count in tokens.items()}
    if len(given) > 1 and not export.manifest.layout.row_length:
        export.notes.append("The recipe's weights are shares of records, and Megatron takes them as shares of tokens.")
    return {source: weight for source, weight in given.items() if weight}


def _write_pair(bin_path: Path, idx_path: Path, chunks: Iterable[Ragged], dtype: np.dtype[Any]) -> tuple[int, int]:
    """Gives the numbers of documents and tokens. The index's later tables are made from its first, in pieces."""
    count = tokens = 0
    with bin_path.open("wb") as data, idx_path.open("w+b") as index:
        start = index.write(index_header(0, dtype))
        for some in chunks:
            lengths = some.lengths
            lengths = lengths[lengths > 0].astype(np.int32)
            data.write(buffer_of(some.values))
            index.write(buffer_of(lengths))
            count += len(lengths)
        for first in range(0, count, _AT_ONCE):
            index.seek(start + 4 * first)
            offsets = tokens + offsets_of(np.frombuffer(index.read(4 * min(_AT_ONCE, count - first)), np.int32))
            index.seek(start + 4 * count + 8 * first)
            index.write(buffer_of(offsets[:-1] * dtype.itemsize))
            tokens = int(offsets[-1])
        for first in range(0, count + 1, _AT_ONCE):
            index.write(buffer_of(np.arange(first, min(first + _AT_ONCE, count + 1), dtype=np.int64)))
        index.seek(0)
        index.write(index_header(count, dtype))
    return count, tokens
