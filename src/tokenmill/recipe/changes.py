"""Which stages each key of a recipe can make run again when it changes."""

from fnmatch import fnmatchcase

from tokenmill.operators.base import Operator
from tokenmill.operators.kinds import MODEL_OPERATORS

_OPERATORS = ("select", "process", "dedup", "annotate")
_ROWS = ("window", "bucket", "write")

STAGES = ("cut", "load", *_OPERATORS, "count", "tokenizer", "measure", "labels", "encode", "convert", *_ROWS, "merge")
"""All that steps are counted as, in the order that the data meets them."""

_TOKENS = ("load", "count", "tokenizer", "encode", *_ROWS)
_SELECTION = ("dedup", "labels", "convert", *_ROWS)
_PROCESSING = (*_OPERATORS, "labels", "convert", *_TOKENS)
_EVERYTHING = tuple(stage for stage in STAGES if stage not in ("measure", "merge"))


def _keys_of(operator: type[Operator]) -> list[str]:
    return [field.alias or name for name, field in operator.model_fields.items()]


INVALIDATES: dict[str, tuple[str, ...]] = {
    "extends": _EVERYTHING,
    "output": _EVERYTHING,
    "seed": ("load", "encode", *_SELECTION),
    "part_size": _EVERYTHING,
    "splits": _SELECTION,
    "split_by": ("cut", "load", *_SELECTION),
    "carry": ("cut", "load", "select", "dedup", "labels", "window", "write"),
    **{f"sources.*.{key}": _EVERYTHING for key in ("path", "files", "format", "rename", "encoding", "header")},
    **{f"sources.*.{key}": _EVERYTHING for key in ("delimiter", "records", "extractor", "set", "fields")},
    "sources.*.split": _SELECTION,
    "sources.*.take": _ROWS,
    "sources.*.name": (),
    "sources.*.weight": (),
    **{f"clean.{key}": _SELECTION for key in ("min_chars", "max_chars", "dedup")},
    **{f"clean.{key}": _EVERYTHING for key in ("normalize", "bad_records", "max_record_size")},
    "clean.max_bad_share": (),
    "process": ("cut", "load", *_PROCESSING),
    **{
        f"annotate.*.{key}": _ROWS if key in operator.thresholds else ("load", "dedup", "annotate", *_ROWS)
        for operator in MODEL_OPERATORS.values()
        for key in _keys_of(operator)
    },
    "annotate.*.when": ("cut", "load", "select", "dedup", "annotate", *_ROWS),
    "tokenizer": _TOKENS,
    "fields.*.tokenizer": _TOKENS,
    **{f"fields.*.{key}": _EVERYTHING for key in ("kind", "column", "columns", "of")},
    **{f"fields.*.{key}": _EVERYTHING for key in ("template", "turns", "function", "history", "loss_mask")},
    **{f"fields.*.{key}": _EVERYTHING for key in ("tools", "functions", "system", "documents")},
    **{f"fields.*.{key}": _TOKENS for key in ("prefix", "suffix", "parse_special")},
    **{f"fields.*.{key}": _TOKENS for key in ("chat_template", "variables", "stop")},
    **{f"fields.*.{key}": _ROWS for key in ("max_length", "keep", "start_token", "end_token", "special_tokens")},
    "fields.*.loss": _ROWS,
    "fields.*.fim": ("load", "encode", *_ROWS),
    **{f"fields.*.{key}": ("load", "labels", "convert", *_ROWS) for key in ("names", "dtype")},
    **{f"layout.{key}": _ROWS for key in ("kind", "length", "stride", "tail", "lanes")},
    "layout.pad_id": ("write",),
    "layout.by": ("bucket",),
    "layout.count": (),
    "layout.bounds": (),
    "formats": _ROWS,
    "documents": ("load", "write"),
    "mix": (),
    "checks": (),
    "card": (),
}
"""With the tokenizers pinned. A pattern also stands for the keys below it. No other stage runs; these may."""


def stages_of(key: str, *, processed: bool = False) -> set[str]:
    """The stages that a changed key can invalidate. A whole source or field stands for all of its keys.

    In a recipe that is `processed`, whatever chooses records also chooses what its operators are given.
    """
    steps = key.replace(".contents.", ".").split(".")  # an edited model or function is another one
    rows = [stages for pattern, stages in INVALIDATES.items() if all(map(fnmatchcase, steps, pattern.split(".")))]
    if processed and any(set(_SELECTION) <= set(row) for row in rows):
        rows.append(_PROCESSING)
    return {stage for stages in rows for stage in stages}
