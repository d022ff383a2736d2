"""What the exports for HF datasets share: Parquet files for each split, and a card, which `load_dataset` opens."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

from tokenmill.releases.exports.base import Export
from tokenmill.releases.exports.card import write_card
from tokenmill.releases.exports.portions import Portion

_BYTES_IN_FILE = 500_000_000


def write_dataset(
    export: Export,
    portions: Sequence[Portion],
    tables: Callable[[Portion], Iterable[Any]],
    meanings: Mapping[str, str],
    advice: Sequence[str],
) -> None:
    """`tables` gives a portion's rows as Arrow tables. The card has their columns' `meanings`, and the `advice`."""
    import pyarrow.parquet as pq

    names, columns = _split_names(export, [portion.name for portion in portions]), []
    for portion in portions:
        numbers, name = count(), names[portion.name]
        with ExitStack() as open_file:
            writer, path = None, export.partial
            for table in tables(portion):
                if writer is None or path.stat().st_size > _BYTES_IN_FILE:
                    open_file.close()
                    path = export.new_file(portion.split, f"data/{name}-{next(numbers):05}.parquet")
                    writer = open_file.enter_context(pq.ParquetWriter(path, table.schema, compression="zstd"))
                writer.write_table(table)
                columns = table.column_names
    write_card(export, names, {column: meanings.get(column, "as in the recipe") for column in columns}, advice)
    tokenizer = export.target / next(iter(export.manifest.tokenizers))
    export.usage += [
        f"datasets.load_dataset({str(export.target)!r})",
        f"transformers.AutoTokenizer.from_pretrained({str(tokenizer)!r})",
    ]


def _split_names(export: Export, splits: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for split in splits:
        name = re.sub(r"[^\w.]", "_", split)
        while (name != split and name in (*splits, *names.values())) or name.lower() == "all":
            name += "_"
        if name != split:
            export.notes.append(f"HF datasets allows no split named {split}, so it is called {name}.")
        names[split] = name
    return names
