"""A copy of a model, in a folder or on the hub: which of its files matter, and their digest.

The digest is made of SHA-256 hashes, because the hub lists those. A machine that only directs a run therefore never
downloads the weights, and still agrees with the worker that hashes them.
"""

import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.core.storage.store import digest_of_json

WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
VOCABULARIES = re.compile(r"(tokenizer|tekken|vocab)\.json|vocab\.txt|[^/]+\.(model|spm)")
_SETTINGS = re.compile(
    r"(config|tokenizer_config|special_tokens_map|added_tokens|modules|config_sentence_transformers)\.json"
    r"|sentence_\w+_config\.json|merges\.txt|bpe\.codes"
)
_INSIDE = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


@lru_cache(maxsize=1024)
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass
class Copy:
    """`names` are all of its files. This class is a folder's; the hub's fetches a file when it is first needed."""

    location: str
    names: frozenset[str]

    @classmethod
    def in_folder(cls, folder: str | Path) -> "Copy":
        paths = [*Path(folder).glob("*"), *Path(folder).glob("*/*")]
        return cls(str(folder), frozenset(path.relative_to(folder).as_posix() for path in paths if path.is_file()))

    def path(self, name: str) -> Path:
        return Path(self.location, name)

    def sha256(self, name: str) -> str:
        try:
            status = os.stat(path := self.path(name))
            return _sha256(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError as error:
            raise InputError(f"{self.location}: cannot read {name} ({error.strerror}).") from None

    def json(self, name: str, shape: type[Any] = dict) -> Any:
        """A file's content, or an empty `shape` if there is no such file."""
        if name not in self.names:
            return shape()
        try:
            if not isinstance(value := json.loads(self.path(name).read_bytes()), shape):
                raise ValueError(f"it should hold a JSON {'list' if shape is list else 'object'}")
        except (OSError, ValueError) as error:
            raise InputError(f"{self.location}: cannot read {name} ({error}). Save the model again.") from None
        return value

    @cached_property
    def weights(self) -> list[str]:
        if WEIGHTS in self.names:
            return [WEIGHTS]
        if not (shards := sorted(set(self.json(SHARD_INDEX).get("weight_map", {}).values()))):
            raise InputError(
                f"{self.location} has no {WEIGHTS}, and weights in other forms can run code when they are loaded. "
                "If you trust them, load the model in transformers and write a folder with save_pretrained."
            )
        for shard in shards:
            if shard not in self.names or not shard.endswith(".safetensors"):
                raise InputError(
                    f"{self.location}: {SHARD_INDEX} lists {shard}, but there is no such safetensors file."
                )
        return shards

    @cached_property
    def used(self) -> list[str]:
        """The files that decide the model's values. No other file is ever loaded."""
        used = {name for name in self.names if _SETTINGS.fullmatch(name) or VOCABULARIES.fullmatch(name)}
        used |= {*self.weights} | (set() if WEIGHTS in self.names else {SHARD_INDEX})
        for module in self.json("modules.json", list):
            if isinstance(module, dict):
                used |= {f"{module.get('path')}/{name}" for name in ("config.json", WEIGHTS)} & self.names
        return sorted(filter(_INSIDE.fullmatch, used))

    def digest(self) -> str:
        with ThreadPoolExecutor(8) as pool:
            return digest_of_json(dict(zip(self.used, pool.map(self.sha256, self.used), strict=True)))
