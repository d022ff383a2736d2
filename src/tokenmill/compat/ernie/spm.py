"""The tokenizer whose ids come from a SentencePiece model."""

import os
import unicodedata
from typing import Any

from tokenmill.compat.ernie.memo import Memo
from tokenmill.compat.ernie.registry import RegisterSet
from tokenmill.compat.ernie.tokenizers import Tokenizer
from tokenmill.compat.ernie.vocabulary import Vocabulary
from tokenmill.compat.spm_model import open_model
from tokenmill.core.errors import InputError
from tokenmill.tokenizers.base import utf8

_WORD_START = "\u2581"
_PLAIN = {"“": '"', "”": '"', "‘": "'", "’": "'", "—": "-", "\t": " ", "\n": " ", "\r": " "}
_BY_CATEGORY = {"Zs": " ", "Cc": "", "Cf": ""}


def _cleaned(code: int) -> str:
    character = chr(code)
    return _PLAIN.get(character, _BY_CATEGORY.get(unicodedata.category(character), character))


_CLEANED = Memo(_cleaned)


class _Pieces(Vocabulary):
    def __init__(self, path: str, model: Any) -> None:
        self._model = model
        super().__init__(path, model.id_to_piece(model.unk_id()))

    def load_vocab(self) -> tuple[dict[str, int], dict[int, str]]:
        pieces = dict(enumerate(self._model.id_to_piece(list(range(self._model.get_piece_size())))))
        return {piece: index for index, piece in pieces.items()}, pieces


@RegisterSet.tokenizer.register
class FullTokenizerSpm(Tokenizer):
    """`params.spm_model_file` names the model. The vocabulary file is not read."""

    def _load_vocabulary(self, vocab_file: str | os.PathLike[str] | None) -> Vocabulary:
        if not (path := self.params.get("spm_model_file")):
            raise InputError("FullTokenizerSpm has no model. Set spm_model_file in its params.")
        self.sp_model = open_model(path)
        return _Pieces(path, self.sp_model)

    def tokenize(self, text: str) -> list[str]:
        text = (text.lower() if self.params.get("do_lower_case") else text).translate(_CLEANED)
        utf8(text)  # the library has no clear message for a lone surrogate
        pieces: list[str] = self.sp_model.encode_as_pieces(text)
        return [token for piece in pieces for token in self._without_comma(piece)] if "," in "".join(pieces) else pieces

    def _without_comma(self, piece: str) -> list[str]:
        """`100,` becomes the pieces of `100`, then `,`."""
        if not (piece.endswith(",") and piece[-2:-1].isdigit()):
            return [piece]
        number: list[str] = self.sp_model.encode_as_pieces(piece[:-1].replace(_WORD_START, ""))
        if not piece.startswith(_WORD_START):
            number[0] = number[0].removeprefix(_WORD_START)
        return [*filter(None, number), ","]
