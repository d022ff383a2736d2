"""The kinds of tokenizer, and the functions through which the steps train, fetch and load any of them.

Training has two halves: `tally` reduces one part to what the trainer needs, and `fit` turns every part's tally into
files. A kind's module has `tally` and `fit` if it trains, and `load` if a header can name it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from tokenmill.core.errors import require
from tokenmill.core.ragged import Texts
from tokenmill.tokenizers.base import Files, Tally, Tokenizer
from tokenmill.tokenizers.saved import read_header
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec, TrainedSpec


@dataclass(frozen=True)
class Kind:
    module: str
    libraries: tuple[str, ...] = ()
    tally_keys: tuple[str, ...] = ()


_GIVEN = Kind("pretrained.given", ("sentencepiece", "tokenizers"))
KINDS = {
    "bpe": Kind("bpe.tokenizer", ("tokenizers",), ("split", "split_digits")),
    "sentencepiece": Kind("sentencepiece.tokenizer", ("sentencepiece",)),
    "wordpiece": Kind("wordpiece", ("tokenizers",)),
    "word": Kind("word", (), ("segmenter",)),
    "char": Kind("char"),
    "huggingface": Kind("pretrained.huggingface"),
    "path": _GIVEN,
    "pretrained": _GIVEN,
}


def tally(spec: TrainedSpec, texts: Texts) -> Tally:
    """What `fit` needs from one part's sample."""
    counted: Tally = _module(_keys(spec)["kind"]).tally(spec, texts)
    return counted


def tally_settings(spec: TrainedSpec) -> dict[str, object]:
    """The settings that `tally` depends on."""
    keys = _keys(spec)
    return {key: keys[key] for key in ("kind", *KINDS[keys["kind"]].tally_keys)}


def fit(spec: TrainedSpec, tallies: Iterable[Tally], previous: Files | None = None) -> Files:
    """Train. The same tallies in the same order give the same bytes. Only `char` extends a `previous` tokenizer."""
    module = _module(_keys(spec)["kind"])
    files: Files = module.fit(spec, tallies) if previous is None else module.fit(spec, tallies, previous)
    return files


def obtain(spec: FileSpec | PretrainedSpec, base: str) -> Files:
    """Read or download a given tokenizer, check it, and settle its end token. Relative paths start at `base`."""
    files: Files = _module(spec.kind).obtain(spec, base)
    return files


def load_tokenizer(files: Files) -> Tokenizer:
    """Open saved files. Engines start on first use."""
    header = read_header(files)
    tokenizer: Tokenizer = _module(header.kind).load(header, {name: bytes(data) for name, data in files.items()})
    return tokenizer


def libraries(spec: TrainedSpec | FileSpec | PretrainedSpec) -> tuple[str, ...]:
    """The distributions whose versions decide a tokenizer's files and ids. Fails if one is a missing extra."""
    keys = _keys(spec)
    if keys.get("segmenter") == "jieba":
        require("jieba", "jieba", purpose="segmenter: jieba")
        return ("jieba",)
    return KINDS[keys["kind"]].libraries


def warm(tokenizer: Tokenizer) -> None:
    """Load a tokenizer's kernels and engines."""
    tokenizer.warm()


def _keys(spec: TrainedSpec | FileSpec | PretrainedSpec) -> dict[str, Any]:
    return dict(spec)


def _module(kind: str) -> ModuleType:
    return import_module(f"tokenmill.tokenizers.{KINDS[kind].module}")
