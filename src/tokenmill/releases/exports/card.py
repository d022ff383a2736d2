"""The dataset card of an export for the Hugging Face hub. It names no path of this machine, so it can be published."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from tokenmill.core.display import literal, share
from tokenmill.core.storage.arrays import unpack
from tokenmill.releases.exports.base import Export
from tokenmill.shards.ledger import EMPTY, HELD_OUT, LONGER_THAN_ROW, NO_LOSS

_TEXT_KEYS = (
    *("prefix", "suffix", "template", "turns", "pattern", "with", "matches", "in", "not_in", "set", "card"),
    *("variables", "stop", "eos", "add_tokens", "special_tokens", "start_token", "end_token", "delimiter"),
)
"""What starts with a slash under these keys is no path."""
_BEFORE_PROCESS = (EMPTY, "too_short", "duplicate")
_LAST = ("too_long", LONGER_THAN_ROW, NO_LOSS, "not_taken")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#!$]")


def write_card(export: Export, splits: Mapping[str, str], columns: Mapping[str, str], advice: Sequence[str]) -> None:
    """`splits` has each split's name on the hub, `columns` each column's meaning, and `advice` some paragraphs."""
    manifest, card = export.manifest, export.manifest.recipe.get("card") or {}
    title, tokenizer = card.get("title") or export.target.name, next(iter(manifest.tokenizers))
    files = [{"split": split, "path": f"data/{split}-*.parquet"} for split in splits.values()]
    header = {"pretty_name": title, "license": card.get("license"), "language": card.get("languages")}
    header["configs"] = [{"config_name": "default", "data_files": files}]
    loading = (
        "from datasets import load_dataset\nfrom transformers import AutoTokenizer\n\n"
        f"path = {export.target.name!r}  # this folder, or its name on the hub\n"
        f"dataset = load_dataset(path)\ntokenizer = AutoTokenizer.from_pretrained(path, subfolder={tokenizer!r})\n"
    )
    labels = {field: list(labels.names) for field, labels in manifest.labels.items()}
    paragraphs = [
        f"---\n{_yaml({key: value for key, value in header.items() if value})}---",
        f"# {_text(title)}",
        *filter(None, [(card.get("description") or "").strip()]),
        "## How to load it",
        _fenced(loading, "python"),
        *advice,
        _table(("column", "holds"), [(_text(name), meaning) for name, meaning in columns.items()]),
        *(["## Labels, by id", _fenced(_yaml(labels), "yaml")] if labels and "completion" not in columns else []),
        "## Sources",
        _table(("source", "split", "records", "tokens"), list(_sources(export, splits))),
        "## Funnel",
        _table(("step", "dropped", "records left", "share"), list(_funnel(export))),
        *(_text(_with_short_names(note, export)) for note in export.notes),
        "## Recipe",
        f"tokenmill built release `{_text(manifest.release)}` from this recipe.",
        _fenced(_yaml(_publishable(export.recipe)), "yaml"),
    ]
    (export.partial / "README.md").write_text("\n\n".join(paragraphs) + "\n", "utf-8")


def _sources(export: Export, splits: Mapping[str, str]) -> Iterator[tuple[object, ...]]:
    records, tokens = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
    for split, shards in export.splits.items():
        for shard in shards.split.shards:
            records[shard.source, split] += len(unpack(shards.checked(shard.origins))["line"])
            tokens[shard.source, split] += shard.tokens
    for (source, split), count in sorted(records.items(), key=lambda item: item[0][0]):
        name = _with_short_names(export.manifest.sources[source].name, export)
        yield _text(name), _text(splits.get(split, split)), count, tokens[source, split]


def _funnel(export: Export) -> Iterator[tuple[object, ...]]:
    """The reasons that no step of the recipe has are those of reading, and come first."""
    recipe, records = export.manifest.recipe, export.manifest.ledger.records
    operators = [operator.get("name") or operator["kind"] for operator in recipe.get("process", ())]
    order = [*_BEFORE_PROCESS, *operators, HELD_OUT, *recipe.get("annotate", ()), *_LAST]

    def position(reason: str) -> int:
        return order.index(step) if (step := reason.partition(".")[0]) in order else -1

    left = records.read
    yield "read", "", left, share(left, records.read)
    for reason in sorted(records.dropped, key=position):
        left -= records.dropped[reason]
        yield _text(reason), records.dropped[reason], left, share(left, records.read)


def _with_short_names(text: str, export: Export) -> str:
    """A source without a name goes by its paths."""
    paths = {path for source in export.manifest.sources for path in source.name.split(", ")}
    for path in sorted(paths, key=lambda path: (-len(path), path)):
        text = text.replace(path, _without_folder(path))
    return text


def _publishable(value: Any) -> Any:
    """Without folders, and without the pattern of a `replace`, which may spell the very secret that it removes."""
    if isinstance(value, dict):
        keys = {_publishable(key): item if key in _TEXT_KEYS else _publishable(item) for key, item in value.items()}
        return keys | ({"pattern": "(not shown)"} if keys.get("kind") == "replace" else {})
    if isinstance(value, list):
        return list(map(_publishable, value))
    return _without_folder(value) if isinstance(value, str) else value


def _without_folder(path: str) -> str:
    """`/home/me/raw/*.jsonl` gives `raw/*.jsonl`, and `/home/me/a.jsonl` gives `a.jsonl`."""
    if not path.startswith(("/", "~", "file://")):
        return path
    steps = path.rstrip("/").split("/")
    return "/".join(steps[next((at - 1 for at, step in enumerate(steps) if at and "*" in step), -1) :])


def _text(text: str) -> str:
    """As text on one line of Markdown. An underscore inside a word is no markup."""
    return re.sub(r"(?<=[^\W_])\\_(?=[^\W_])", "_", _MARKUP.sub(r"\\\g<0>", literal(text)))


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *([f"{c:,}" if isinstance(c, int) else c for c in row] for row in rows))
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True)


def _fenced(text: str, language: str) -> str:
    """A block that nothing in the text can end."""
    fence = "`" * (1 + max([2, *map(len, re.findall("`+", text))]))
    return f"{fence}{language}\n{text}{fence}"
