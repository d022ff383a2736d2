"""SentencePiece: a given `.model`, or one trained to lose nothing but a literal U+2581."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from tokenmill.errors import InputError
from tokenmill.ragged import Array, Ragged, Texts, id_dtype, offsets_of
from tokenmill.tokenizers.base import Files, Tally, Template, Tokenizer, checked_ids, size_error, slices, utf8
from tokenmill.tokenizers.saved import END_TOKENS, Header, unknown_end_token, usual_end_token
from tokenmill.tokenizers.settings import SentencePieceSpec

MODEL = "tokenizer.model"
DEFAULT_SIZE = 8000

_THREADS = 8  # unigram ids depend on the number of threads, so it is the same on every machine
_RESERVED = 3 + 256  # <unk>, <s>, </s> and the bytes
_SENTENCE = 1000  # characters; the trainer skips sentences of more than 4,192 bytes
_SLICE = 1 << 21


class SentencePiece(Tokenizer):
    engine = "sentencepiece"

    def __init__(self, header: Header, model: bytes) -> None:
        self.vocab_size, self.eos_id = header.vocab_size, header.eos_id
        self.bos_id, self.pad_id, self.unk_id = header.bos_id, header.pad_id, header.unk_id
        self._model = _open(_as_control(model, header.eos))

    def encode_texts(self, texts: Texts) -> Ragged:
        return Ragged.join([self._encode_slice(some) for some in slices(texts, _SLICE)])

    def _encode_slice(self, texts: Texts) -> Ragged:
        data = texts.values.tobytes()
        batch = [data[start:stop] for start, stop in pairwise(texts.offsets.tolist())]
        rows = self._model.encode(batch, return_type="numpy", num_threads=1)
        values = np.concatenate([np.empty(0, np.int32), *rows], dtype=id_dtype(self.vocab_size), casting="unsafe")
        return Ragged(values, offsets_of(np.fromiter(map(len, rows), np.int64, len(rows))))

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        if self._model.normalize("a").startswith("\u2581"):
            return self.encode_texts(words)
        # This model adds no space and may trim a leading one, so a word is encoded after one that is then cut off.
        anchored = [word if alone else f"a {word}" for word, alone in zip(words.strings(), first.tolist(), strict=True)]
        ids, skip = self.encode_texts(Texts.of(anchored)), np.where(first, 0, len(self.encode("a")))
        return Ragged.from_spans(ids.values, ids.offsets[:-1] + skip, np.maximum(ids.lengths - skip, 0))

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._model.encode(utf8(text))
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        listed = checked_ids(ids, self.vocab_size)
        controls = {token for token in set(listed) if self._model.is_control(token)}
        parts, start = [], 0
        for at in np.flatnonzero(np.isin(listed, list(controls))).tolist():
            parts += [self._model.decode(listed[start:at]), self._model.id_to_piece(listed[at])]
            start = at + 1
        return "".join(part for part in [*parts, self._model.decode(listed[start:])] if part)

    def token_id(self, token: str) -> int | None:
        return _find(self._model, token)

    def template(self, pair: bool) -> Template:
        head = () if self.bos_id is None else (self.bos_id,)
        return Template(head, (self.eos_id,) if pair else (), (self.eos_id,))


def load(header: Header, files: Files) -> Tokenizer:
    return SentencePiece(header, files[MODEL])


def adopt(model: bytes, eos: str | None) -> Files:
    """The saved form of a `.model`."""
    processor = _open(model)
    if eos is None and processor.eos_id() >= 0:
        eos = processor.id_to_piece(processor.eos_id())
    eos = eos or usual_end_token([token for token in END_TOKENS if _find(processor, token) is not None])
    eos_id = _find(processor, eos)
    if eos_id is None:
        raise unknown_end_token(eos)
    bos_id, pad_id = (None if token < 0 else token for token in (processor.bos_id(), processor.pad_id()))
    return Header(
        kind="sentencepiece",
        eos=eos,
        eos_id=eos_id,
        vocab_size=processor.get_piece_size(),
        bos_id=bos_id,
        pad_id=pad_id,
        unk_id=processor.unk_id(),
    ).beside({MODEL: model})


def tally(spec: SentencePieceSpec, texts: Texts) -> Tally:
    return {"text": texts.values, "offsets": texts.offsets}


def fit(spec: SentencePieceSpec, tallies: Iterable[Tally]) -> Files:
    eos = spec.eos or "</s>"
    if eos in ("<unk>", "<s>") or len(eos) < 2:
        raise InputError(f"tokenizer.eos: SentencePiece needs {eos!r} for something else. Choose another spelling.")
    sentences = [sentence for part in tallies for sentence in _sentences(Texts(part["text"], part["offsets"]))]
    size = spec.vocab_size or DEFAULT_SIZE
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sentences or [" "]),
            model_writer=model,
            model_type=spec.model_type,
            vocab_size=max(size, _RESERVED),
            hard_vocab_limit=False,
            eos_piece=eos,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            byte_fallback=True,
            num_threads=_THREADS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise size_error(size, int(needed[1])) from None
        raise InputError(f"SentencePiece cannot train on this corpus ({error}). Try tokenizer.kind: bpe.") from None
    found = _open(model.getvalue()).get_piece_size()
    if spec.vocab_size not in (None, found):
        raise size_error(size, found)
    return adopt(model.getvalue(), None)


def _sentences(texts: Texts) -> Iterator[str]:
    """The texts in stretches that the trainer accepts, cut before a space where there is one."""
    for text in texts.strings():
        text = text.replace("\u2585", " ")  # the trainer skips any sentence with its sign for the unknown
        start = 0
        while start < len(text):
            stop = start + _SENTENCE
            space = text.rfind(" ", start + 1, stop) if stop < len(text) else -1
            stop = max(space, 0) or stop
            if sentence := text[start:stop].rstrip("\r\n"):
                yield sentence
            start = stop + (space > 0)  # the trainer puts a space before every sentence


def _open(model: bytes) -> SentencePieceProcessor:
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError, OSError):
        raise InputError("not a SentencePiece model, or a damaged one. Use an intact copy.") from None
    return processor


def _find(processor: SentencePieceProcessor, token: str) -> int | None:
    found: int = processor.piece_to_id(token)
    return found if processor.id_to_piece(found) == token else None


def _as_control(model: bytes, token: str) -> bytes:
    """The model with `token` as a control piece if it was a user-defined one, which text can spell.

    A piece is the protobuf fields 1 (spelling), 2 (score) and 3 (type: 3 is control, 4 user-defined).
    """
    spelling = token.encode()
    if len(spelling) > 127:
        return model
    piece = re.escape(bytes([0x0A, len(spelling)]) + spelling)
    return re.sub(b"(" + piece + b"(?:\x15.{4})?\x18)\x04", b"\\1\x03", model, count=1, flags=re.DOTALL)
