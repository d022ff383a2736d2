"""Tokenizers that are given, not trained: a file, a folder, or a model's name."""

import json
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from tokenmill.errors import InputError, TransientError
from tokenmill.storage.folder import filesystem
from tokenmill.storage.urls import is_url, redact, resolve
from tokenmill.tokenizers import char, word, wordpiece
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.bpe import tokenizer as bpe
from tokenmill.tokenizers.bpe.merges import Merges
from tokenmill.tokenizers.export import CONFIG, DEFINITION
from tokenmill.tokenizers.kinds import load_tokenizer
from tokenmill.tokenizers.pretrained import adopting
from tokenmill.tokenizers.public import CharacterTokenizer
from tokenmill.tokenizers.saved import HEADER, read_header
from tokenmill.tokenizers.sentencepiece import tokenizer as spm
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec
from tokenmill.tokenizers.vocabulary import parse_vocabulary

Read: TypeAlias = Callable[[str], bytes | None]
"""The content of a file in one folder or model, or None if there is none."""

_VOCABULARY = "vocab.txt"
_SAVED = (DEFINITION, CONFIG, spm.MODEL, bpe.MERGES, char.TOKENS, word.WORDS)


def obtain(spec: FileSpec | PretrainedSpec, base: str) -> Files:
    if isinstance(spec, PretrainedSpec):
        return _pretrained(spec)
    path = resolve(spec.path, base)
    if (data := _read(path)) is not None:
        folder, name = posixpath.split(redact(path) if "?" in path and is_url(path) else path)
        if name != HEADER:
            return _from_file(redact(path), data, partial(_read_in, folder), spec.eos, spec.lowercase)
        path = folder
    read = partial(_read_in, path)
    if (header := read(HEADER)) is not None:
        return _release(redact(path), header, read, spec.eos)
    for name in (DEFINITION, spm.MODEL, "spiece.model", _VOCABULARY):
        if (data := read(name)) is not None:
            return _from_file(f"{redact(path)}/{name}", data, read, spec.eos, spec.lowercase)
    raise InputError(
        f"{redact(path)}: no tokenizer here. Set tokenizer.path to a .model, .json or vocabulary file, "
        f"or to a folder with a {DEFINITION}."
    )


def _pretrained(spec: PretrainedSpec) -> Files:
    from tokenmill.tokenizers.pretrained.hub import download

    read = partial(download, spec.pretrained, spec.revision)
    for name in (DEFINITION, _VOCABULARY):
        if (data := read(name)) is not None:
            return _from_file(f"{spec.pretrained}/{name}", data, read, spec.eos, None)
    revision = f" at revision {spec.revision}" if spec.revision else ""
    raise InputError(
        f"{spec.pretrained}: the Hugging Face hub has no such model with a {DEFINITION}{revision}. "
        "Check the name, and set HF_TOKEN if the model is private or gated."
    )


def _from_file(where: str, data: bytes, read: Read, eos: str | None, lowercase: bool | None) -> Files:
    """`read` gives the files beside this one. A config counts only beside a file that has its usual name."""
    name = posixpath.basename(where)
    config: dict[str, Any] = {}
    if name in (DEFINITION, _VOCABULARY) and (text := read(CONFIG)) is not None:
        with _naming(where.removesuffix(name) + CONFIG):
            config = _parse(text)
    if not name.lower().endswith((".json", ".model")):
        vocab = parse_vocabulary(data, where).token_to_id
        with _naming(where):
            return wordpiece.adopt(vocab, config.get("do_lower_case") if lowercase is None else lowercase, eos)
    with _naming(where):
        if lowercase is not None:
            raise InputError("tokenizer.lowercase is only for vocabulary files. Remove it.")
        return spm.adopt(data, eos) if name.lower().endswith(".model") else _from_json(_parse(data), config, eos)


def _from_json(content: dict[str, Any], config: dict[str, Any], eos: str | None) -> Files:
    match content:
        case {"kind": "bpe" | "bpe-gpt2" as kind, "merges": list(pairs)}:
            return bpe.save(Merges(pairs, "whitespace" if kind == "bpe" else "gpt2"), eos)
        case {"kind": "char", "characters": list(characters)}:
            return char.save(CharacterTokenizer(characters).characters, eos)
        case {"model": dict()}:
            return adopting.adopt(content, config, eos)
    raise InputError(f"neither a {DEFINITION} nor a saved bpe or char tokenizer. Give one, or a release's folder.")


def _release(where: str, header: bytes, read: Read, eos: str | None) -> Files:
    files = {HEADER: header} | {name: data for name in sorted(_SAVED) if (data := read(name)) is not None}
    with _naming(where):
        saved = read_header(files)
        if eos not in (None, saved.eos):
            raise InputError(f"this saved tokenizer's end token is {saved.eos!r}. Remove tokenizer.eos.")
        try:
            load_tokenizer(files).decode([saved.eos_id])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"a file of this tokenizer is missing or damaged ({error}). Use an intact copy.") from None
    return files


def _parse(data: bytes) -> dict[str, Any]:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON ({error}). Use an intact copy.") from None
    if not isinstance(content, dict):
        raise InputError("not a JSON object. Use an intact copy.")
    return content


@contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except UnicodeEncodeError:
        raise InputError(f"{where}: holds a lone surrogate. Use an intact copy.") from None


def _read_in(folder: str, name: str) -> bytes | None:
    return _read(posixpath.join(folder, name))


def _read(path: str) -> bytes | None:
    try:
        if not is_url(path):
            return Path(path).read_bytes()
        fs, key = filesystem(path)
        return bytes(fs.cat_file(key))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
    except OSError as error:
        passing = is_url(path) and not isinstance(error, PermissionError)
        message = redact(f"{path}: cannot be read ({error.strerror or error}). Check the path and your access to it.")
        raise (TransientError if passing else InputError)(message) from None
