"""A vocabulary file, under the names that Senta gives its parts. `covert` is the original's spelling."""

import os
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path

from tokenmill.core.errors import InputError
from tokenmill.sources.fetching import unreadable
from tokenmill.tokenizers.vocabulary import parse_vocabulary


class Vocabulary:
    def __init__(self, vocab_path: str | os.PathLike[str] | None, unk_token: str) -> None:
        if not vocab_path:
            raise InputError("vocab_path is empty. Give the path of a vocabulary file.")
        self.vocab_path, self.unk_token = vocab_path, unk_token
        self.vocab_dict, self.id_dict = self.load_vocab()
        self.vocab_size = len(self.id_dict)

    def load_vocab(self) -> tuple[dict[str, int], dict[int, str]]:
        """Read the file: token to id, and id to token."""
        name = os.fspath(self.vocab_path)
        try:
            data = Path(name).read_bytes()
        except OSError as error:
            raise unreadable(name, error) from None
        parsed = parse_vocabulary(data, name)
        return parsed.token_to_id, parsed.id_to_token

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        if (unknown := self.vocab_dict.get(self.unk_token)) is not None:
            return list(map(self.vocab_dict.get, tokens, repeat(unknown)))
        try:
            return list(map(self.vocab_dict.__getitem__, tokens))
        except KeyError as error:
            raise InputError(
                f"{error.args[0]!r:.60} is not in {self.vocab_path}, and neither is the unk_token {self.unk_token!r}. "
                "Add one of them to that file."
            ) from None

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return list(map(self.id_dict.get, map(int, ids), repeat(self.unk_token)))

    def get_vocab_size(self) -> int:
        return len(self.id_dict)

    def covert_id_to_token(self, id: int) -> str:
        return self.convert_ids_to_tokens([id])[0]

    def covert_token_to_id(self, token: str) -> int:
        return self.convert_tokens_to_ids([token])[0]
