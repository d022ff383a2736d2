"""The dataset card of an export as `hf`. Its header tells `load_dataset` which files are which split."""

import re
from collections.abc import Sequence

import yaml

from tokenmill.shards.manifest import Manifest

_MEANINGS = {
    "input_ids": "the ids, without padding",
    "labels": "what is to be predicted, not shifted; -100 is left out of the loss",
    "seq_lengths": "the length of each document in a packed row",
    "token_type_ids": "which text of the pair each token is from",
}


def render_card(manifest: Manifest, name: str, splits: Sequence[str], columns: Sequence[str]) -> str:
    files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in splits]
    header = {"pretty_name": name, "configs": [{"config_name": "default", "data_files": files}]}
    labels = {field: list(labels.names) for field, labels in manifest.labels.items()}
    paragraphs = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        "# A tokenized dataset",
        f"This is release `{manifest.release}`, built by tokenmill. The folder `{next(iter(manifest.tokenizers))}` "
        "has the tokenizer. Give TRL's `SFTConfig` `max_length=None`, or it cuts each row to 1,024 tokens.",
        "## Columns",
        "\n".join(f"- `{column}`: {_MEANINGS.get(column, 'as in the recipe')}" for column in columns),
        *(["## Labels, by id", _fenced(labels)] if labels else []),
        "## Ledger",
        _fenced(manifest.ledger.model_dump()),
        "## Recipe",
        _fenced(manifest.recipe),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _fenced(value: object) -> str:
    """A block that no text of the recipe can end."""
    text = yaml.safe_dump(value, sort_keys=False, allow_unicode=True)
    fence = "`" * (1 + max([2, *map(len, re.findall("`+", text))]))
    return f"{fence}yaml\n{text}{fence}"
