"""Tokenizers that are given, not trained: a file, a folder, or a model's name."""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from tokenmill.core.errors import InputError, TokenmillError, TransientError
from tokenmill.core.storage.faults import as_user_error
from tokenmill.core.storage.folder import filesystem
from tokenmill.core.storage.urls import is_url, redact, resolve
from tokenmill.tokenizers import char, word, wordpiece
from tokenmill.tokenizers.base import Files
from tokenmill.tokenizers.bpe import tokenizer as bpe
from tokenmill.tokenizers.definition import adopting
from tokenmill.tokenizers.definition.config import ADDED_TOKENS, MORE_TEMPLATES, SPECIAL_TOKENS, Config
from tokenmill.tokenizers.export import CHAT_TEMPLATE, CONFIG, DEFINITION, SPLIT_SPECIAL
from tokenmill.tokenizers.kinds import load_tokenizer
from tokenmill.tokenizers.pretrained import byte_files
from tokenmill.tokenizers.public import CharacterTokenizer
from tokenmill.tokenizers.saved import HEADER, json_bytes, read_header
from tokenmill.tokenizers.sentencepiece import tokenizer as spm
from tokenmill.tokenizers.sentencepiece.settings import SETTINGS
from tokenmill.tokenizers.settings import FileSpec, PretrainedSpec, SplitName
from tokenmill.tokenizers.vocabulary import parse_vocabulary

Contents: TypeAlias = tuple[tuple[str, bytes], ...]
"""Some files, each with its name. What is made of them is remembered by their content, so an edit is never missed."""

_VOCABULARY, _TEKKEN = "vocab.txt", "tekken.json"
_MERGES_OF = {"vocab.json": "merges.txt", "encoder.json": "vocab.bpe"}
_ON_THE_HUB = (DEFINITION, _VOCABULARY, _TEKKEN, "vocab.json")
_IN_A_FOLDER = (DEFINITION, spm.MODEL, "spiece.model", _VOCABULARY, _TEKKEN, *_MERGES_OF)
_USUAL_NAMES = (*_IN_A_FOLDER, "spm.model", "sentencepiece.model", "sentencepiece.bpe.model")
_CONFIGS = (CONFIG, SPECIAL_TOKENS, ADDED_TOKENS)
_SAVED = (DEFINITION, CONFIG, CHAT_TEMPLATE, spm.MODEL, SETTINGS, bpe.MERGES, char.TOKENS, word.WORDS)
_OF_BYTES = ("split", "special_tokens")
_ONLY_FOR = {"lowercase": "vocabulary files", **dict.fromkeys(_OF_BYTES, "a tiktoken rank file or a vocab.json")}
_MODEL_CONFIG = "config.json"
_REMEMBERED = 4


@dataclass(frozen=True)
class _Place:
    """A folder, or a model on the hub. `read` gives None for a file that it lacks, and `paths` lists a subfolder."""

    read: Callable[[str], bytes | None]
    paths: Callable[[str], list[str]]

    def contents(self, names: Iterable[str]) -> Contents:
        return tuple((name, data) for name in names if (data := self.read(name)) is not None)

    def beside(self, name: str) -> Contents:
        """The files that say more about this one. They count only beside a file that has its usual name."""
        if name not in _USUAL_NAMES:
            return ()
        found = self.contents([*_CONFIGS, CHAT_TEMPLATE, *([_MERGES_OF[name]] if name in _MERGES_OF else [])])
        more = self.paths(MORE_TEMPLATES) if CHAT_TEMPLATE in dict(found) else []
        return found + self.contents(sorted(path for path in more if path.endswith(".jinja")))

    def embeddings(self) -> int | None:
        """How many ids the model that lies here has room for. Many have more than their tokenizer uses."""
        with suppress(InputError):
            config = _parse(self.read(_MODEL_CONFIG) or b"{}")
            for keys in (config, config.get("text_config")):
                if isinstance(keys, dict) and type(rows := keys.get("vocab_size")) is int:
                    return rows
        return None


@dataclass(frozen=True)
class _Keys:
    """What a recipe says about a file. It can be a key of a cache, as a spec with a mapping cannot."""

    eos: str | None
    add_tokens: tuple[str, ...]
    embeddings: int | None
    lowercase: bool | None = None
    split: SplitName | None = None
    special_tokens: tuple[str, ...] = ()
    special_ids: tuple[int, ...] = ()

    @classmethod
    def of(cls, spec: FileSpec | PretrainedSpec, place: _Place) -> "_Keys":
        shared = spec.eos, spec.add_tokens, place.embeddings() if spec.add_tokens else None
        if isinstance(spec, PretrainedSpec):
            return cls(*shared)
        ids = spec.special_tokens.values() if isinstance(spec.special_tokens, dict) else ()
        return cls(*shared, spec.lowercase, spec.split, tuple(spec.special_tokens), tuple(ids))

    @property
    def specials(self) -> byte_files.Specials:
        return (
            dict(zip(self.special_tokens, self.special_ids, strict=True)) if self.special_ids else self.special_tokens
        )

    def allow(self, *keys: str) -> None:
        """Refuse the other keys, which would have no effect."""
        for key, forms in _ONLY_FOR.items():
            if key not in keys and getattr(self, key) not in (None, ()):
                raise InputError(f"tokenizer.{key} is only for {forms}. Remove it.")


def obtain(spec: FileSpec | PretrainedSpec, base: str) -> Files:
    return dict(_pretrained(spec) if isinstance(spec, PretrainedSpec) else _at_path(spec, resolve(spec.path, base)))


def _at_path(spec: FileSpec, path: str) -> Files:
    if (data := _read(path)) is not None:
        folder, name = posixpath.split(redact(path) if "?" in path and is_url(path) else path)
        if name in _MERGES_OF.values():
            vocabulary = next(key for key, merges in _MERGES_OF.items() if merges == name)
            if _folder(folder).read(vocabulary) is None:
                raise InputError(
                    f"{redact(path)}: the merges of a BPE, without its ids. Put its {vocabulary} beside it."
                )
            return _at_path(spec, posixpath.join(folder, vocabulary))
        if name != HEADER:
            return _from_file(redact(path), data, _folder(folder).beside(name), _Keys.of(spec, _folder(folder)))
        path = folder
    keys = _Keys.of(spec, place := _folder(path))
    if header := place.contents([HEADER]):
        with _naming(redact(path)):
            keys.allow("lowercase")
        return _release(redact(path), header + place.contents(sorted(_SAVED)), keys)
    for name in _IN_A_FOLDER:
        if (data := place.read(name)) is not None:
            return _from_file(f"{redact(path)}/{name}", data, place.beside(name), keys)
    raise InputError(
        f"{redact(path)}: no tokenizer here. Set tokenizer.path to a .model, .json or vocabulary file, "
        f"or to a folder with a {DEFINITION}."
    )


def _folder(path: str) -> _Place:
    def paths(subfolder: str) -> list[str]:
        fs, key = filesystem(posixpath.join(path, subfolder))
        with as_user_error(), suppress(FileNotFoundError, NotADirectoryError):
            return [f"{subfolder}/{posixpath.basename(entry)}" for entry in fs.ls(key, detail=False)]
        return []

    return _Place(lambda name: _read(posixpath.join(path, name)), paths)


def _pretrained(spec: PretrainedSpec) -> Files:
    from tokenmill.core.storage import hub

    model = spec.pretrained, spec.revision
    place = _Place(partial(hub.read_file, *model), partial(hub.list_folder, *model))
    for name in _ON_THE_HUB:
        if (data := place.read(name)) is not None:
            return _from_file(f"{spec.pretrained}/{name}", data, place.beside(name), _Keys.of(spec, place))
    revision = f" at revision {spec.revision}" if spec.revision else ""
    raise InputError(
        f"{spec.pretrained}: the Hugging Face hub has no such model with a {DEFINITION}{revision}. "
        "Check the name, and set HF_TOKEN if the model is private or gated."
    )


@lru_cache(_REMEMBERED)
def _from_file(where: str, data: bytes, beside: Contents, keys: _Keys) -> Files:
    folder, name = posixpath.split(where)
    config = _config(folder, beside, keys)
    if not byte_files.is_rank_file(data) and not name.lower().endswith((".json", ".model")):
        vocab = parse_vocabulary(data, where).token_to_id
        with _naming(where):
            keys.allow("lowercase")
            return wordpiece.adopt(vocab, config, keys.lowercase, keys.eos)
    with _naming(where):
        if byte_files.is_rank_file(data):
            keys.allow(*_OF_BYTES)
            return adopting.adopt(byte_files.from_ranks(data, keys.split, keys.specials), config, keys.eos)
        if name.lower().endswith(".model"):
            keys.allow()
            return spm.adopt(data, keys.eos, config)
        return _from_json(_parse(data), dict(beside).get(_MERGES_OF.get(name, "")), config, keys)


def _config(folder: str, files: Contents, keys: _Keys) -> Config:
    parsed, templates = {}, {}
    for name, data in files:
        with _naming(f"{folder}/{name}"):
            if name in _CONFIGS:
                parsed[name] = _parse(data)
            elif name not in _MERGES_OF.values():
                templates["default" if name == CHAT_TEMPLATE else Path(name).stem] = data.decode()
    return replace(Config.of(parsed, templates), new_tokens=keys.add_tokens, embeddings=keys.embeddings)


def _from_json(content: dict[str, Any], merges: bytes | None, config: Config, keys: _Keys) -> Files:
    not_ids = [token for token, number in content.items() if type(number) is not int or number < 0]
    if not_ids and merges is not None:
        raise InputError(f"the id of {not_ids[0]!r:.60} is not a whole number from 0 up. Use an intact copy.")
    if content and not not_ids:
        if merges is None:
            raise InputError("a vocabulary without its merges. A BPE needs both, as vocab.json and merges.txt.")
        keys.allow(*_OF_BYTES)
        definition = byte_files.from_vocabulary(content, merges.decode("utf-8-sig"), config, keys.split, keys.specials)
        return adopting.adopt(definition, config, keys.eos)
    keys.allow()
    own_eos = None if keys.add_tokens else keys.eos
    match content:
        case {"kind": str(kind), "merges": list(pairs)}:
            return _extended(bpe.adopt(kind, pairs, own_eos), keys)
        case {"kind": "char", "characters": list(characters)}:
            return _extended(char.save(CharacterTokenizer(characters).characters, own_eos), keys)
        case {"model": dict()}:
            return adopting.adopt(content, config, keys.eos)
        case {"config": dict(), "vocab": list()}:
            return adopting.adopt(byte_files.from_tekken(content), config, keys.eos)
    raise InputError(
        f"not a {DEFINITION}, {_TEKKEN} or vocab.json, nor a saved bpe or char tokenizer. "
        "Give one, or a release's folder."
    )


@lru_cache(_REMEMBERED)
def _release(where: str, contents: Contents, keys: _Keys) -> Files:
    files = dict(contents)
    with _naming(where):
        if SPLIT_SPECIAL in (config := _parse(files.get(CONFIG, b"{}"))):
            files[CONFIG] = json_bytes({key: value for key, value in config.items() if key != SPLIT_SPECIAL})
        saved = read_header(files)
        try:
            load_tokenizer(files).decode([saved.eos_id])
        except (LookupError, TypeError, ValueError, msgspec.MsgspecError) as error:
            raise InputError(f"a file of this tokenizer is missing or damaged ({error}). Use an intact copy.") from None
        return _extended(files, keys)


def _extended(files: Files, keys: _Keys) -> Files:
    """A saved tokenizer with more tokens or another end token. It is adopted again, as anyone's would be."""
    saved = read_header(files)
    if not keys.add_tokens and keys.eos in (None, saved.eos):
        return files
    config = _config("", tuple((name, files[name]) for name in (CONFIG, CHAT_TEMPLATE) if name in files), keys)
    if spm.MODEL in files:
        return spm.adopt(files[spm.MODEL], keys.eos or saved.eos, config)
    if DEFINITION not in files:
        raise InputError(f"a saved tokenizer with no {DEFINITION} cannot change. Remove tokenizer.add_tokens and eos.")
    return adopting.adopt(_parse(files[DEFINITION]), config, keys.eos or saved.eos)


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
    except UnicodeDecodeError:
        raise InputError(f"{where}: not valid UTF-8. Use an intact copy.") from None


def _read(path: str) -> bytes | None:
    try:
        with as_user_error(), suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            if not is_url(path):
                return Path(path).read_bytes()
            fs, key = filesystem(path)
            return bytes(fs.cat_file(key))
    except TokenmillError as error:
        kind = TransientError if isinstance(error, TransientError) and is_url(path) else InputError
        raise kind(f"{redact(path)}: cannot be read. {error}") from None
    return None
