"""SentencePiece: a given `.model`, or one trained to lose nothing but a literal U+2581."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from tokenmill.core.errors import InputError
from tokenmill.core.ragged import Array, Ragged, Texts, id_dtype, offsets_of
from tokenmill.tokenizers.base import (
    AFTER_WORD,
    AddedToken,
    Encode,
    Files,
    Tally,
    Template,
    Tokenizer,
    checked_ids,
    size_error,
    utf8,
)
from tokenmill.tokenizers.chat_templates import chat_templates_in, control_tokens
from tokenmill.tokenizers.definition.config import Config
from tokenmill.tokenizers.export import CONFIG, SPLIT_SPECIAL
from tokenmill.tokenizers.guard import Engine, Guarded
from tokenmill.tokenizers.runs import TokenFinder, encode_around, encode_each_way, whole
from tokenmill.tokenizers.saved import END_TOKENS, VERSION, Header, json_bytes, unknown_end_token, usual_end_token
from tokenmill.tokenizers.sentencepiece import proto
from tokenmill.tokenizers.sentencepiece.settings import SETTINGS, Settings, added_tokens, settings_of
from tokenmill.tokenizers.sentencepiece.words import SPACE
from tokenmill.tokenizers.settings import SentencePieceSpec

MODEL = "tokenizer.model"
DEFAULT_SIZE = 8000

_THREADS = 8  # unigram ids depend on the number of threads, so it is the same on every machine
_RESERVED = 3 + 256  # <unk>, <s>, </s> and the bytes
_SENTENCE = 1000  # characters; the trainer skips sentences of more than 4,192 bytes


class SentencePiece(Tokenizer):
    """A SentencePiece model, with any tokens that its config adds."""

    def __init__(self, header: Header, model: bytes, settings: Settings) -> None:
        self.vocab_size, self.eos_id = header.vocab_size, header.eos_id
        self.bos_id, self.pad_id, self.unk_id = header.bos_id, header.pad_id, header.unk_id
        self._settings, self._added = settings, {token.id: token for token in settings.added}
        self.template_is_usual = settings.single is not None
        self._ordinary = [token for token in settings.added if not token.special]
        self._proto = proto.as_controls(model, {header.eos, *(one.content for one in settings.added if one.special)})
        if settings.no_first_space:
            self._proto = proto.without_dummy_prefix(self._proto)
        self._model = _open(self._proto)
        self._guarded, self._bare_guarded = map(self._guard, [False, True])
        is_bpe = proto.is_bpe(model)
        self.kind = f"SentencePiece {'BPE' if is_bpe else 'unigram'}"
        # Unigram breaks ties by a float32 sum that runs through the whole text.
        self.cuts = AFTER_WORD if is_bpe else None

    @cached_property
    def specials(self) -> Sequence[AddedToken]:
        model = self._model
        own = [
            number for number in range(model.get_piece_size()) if model.is_control(number) or model.is_unknown(number)
        ]
        tokens = {number: AddedToken(model.id_to_piece(number), number) for number in own} | self._added
        return [token for token in tokens.values() if token.special]

    @property
    def engine(self) -> str:
        return self._guarded.engine.name

    @property
    def slow_because(self) -> str | None:
        return self._guarded.slow_because

    @property
    def changes_edges(self) -> bool:
        return True

    @property
    def space_after_special(self) -> bool:
        return self._settings.space_after_added

    @property
    def space_ids(self) -> Sequence[int]:
        return [] if (found := self.token_id(SPACE)) is None else [found]

    def encode_texts(self, texts: Texts) -> Ragged:
        return self._encode_from(self._guarded, self._guarded, self._bare_guarded, texts)

    def encode_bare(self, texts: Texts) -> Ragged:
        return self._encode_from(self._bare_guarded, self._guarded, self._bare_guarded, texts)

    def _encode_from(self, first: Encode, usual: Encode, bare: Encode, texts: Texts) -> Ragged:
        """`first` encodes a text as far as its first added token, and one of the others what follows a token."""
        if not self._ordinary:
            return first(texts)

        def encode_runs(runs: Texts, firsts: Array) -> Ragged:
            ways = np.ones(len(runs), np.int8)
            ways[firsts] = 0
            return encode_each_way(runs, ways, [first, usual if self.space_after_special else bare])

        return encode_around(texts, self._finder.gaps(texts, whole(texts)), encode_runs)

    def _guard(self, bare: bool) -> Guarded:
        def start() -> Engine:
            from tokenmill.tokenizers.sentencepiece.fast import sentencepiece_engine

            return sentencepiece_engine(proto.without_dummy_prefix(self._proto) if bare else self._proto)

        reference = Engine(
            "sentencepiece", lambda texts: _encode_with(self._bare_model if bare else self._model, texts)
        )
        return Guarded(start, reference, id_dtype(self.vocab_size))

    def encode_words(self, words: Texts, first: Array) -> Ragged:
        if self._model.normalize("a").startswith(SPACE):
            return self.encode_texts(words)
        # This model adds no space and may trim a leading one, so a word is encoded after one that is then cut off.
        anchored = [word if alone else f"a {word}" for word, alone in zip(words.strings(), first.tolist(), strict=True)]
        ids, skip = self.encode_texts(Texts.of(anchored)), np.where(first, 0, len(self.encode("a")))
        return Ragged.from_spans(ids.values, ids.offsets[:-1] + skip, np.maximum(ids.lengths - skip, 0))

    def encode(self, text: str) -> list[int]:
        data = utf8(text)
        ids: list[int]
        if self._ordinary:
            plainly = self._guarded.exactly, self._bare_guarded.exactly
            ids = self._encode_from(plainly[0], *plainly, Texts.from_bytes([data])).values.tolist()
        else:
            ids = list(self._model.encode(data))
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        listed = checked_ids(ids, self.vocab_size)
        model, text, start = self._model, [], 0
        for at in np.flatnonzero(np.isin(listed, self._spelt_out)).tolist():
            token = self._added.get(listed[at])
            text += [model.decode(listed[start:at]), token.content if token else model.id_to_piece(listed[at])]
            # A space after a special token is taken for the one before every text, and one after another token is not.
            model = self._model if token is None or token.special or self.space_after_special else self._bare_model
            start = at + 1
        return "".join(filter(None, [*text, model.decode(listed[start:])]))

    def spellings(self) -> list[bytes]:
        model, spelt = self._model, [b""] * self.vocab_size
        for number in range(model.get_piece_size()):
            piece = model.id_to_piece(number)
            spelt[number] = bytes.fromhex(piece[3:5]) if model.is_byte(number) else piece.replace(SPACE, " ").encode()
        for number, token in self._added.items():
            spelt[number] = token.content.encode()
        return spelt

    def token_id(self, token: str) -> int | None:
        return next((one.id for one in self._settings.added if one.content == token), _find(self._model, token))

    def template(self, pair: bool) -> Template:
        if configured := self._settings.pair if pair else self._settings.single:
            return configured
        head = () if self.bos_id is None else (self.bos_id,)
        return Template(head, (self.eos_id,) if pair else (), (self.eos_id,))

    @cached_property
    def _spelt_out(self) -> Array:
        """The ids for which the library gives no text."""
        return np.array(sorted({*self._added, *(token.id for token in self.specials)} - {self.unk_id}), np.int64)

    @cached_property
    def _bare_model(self) -> SentencePieceProcessor:
        return _open(proto.without_dummy_prefix(self._proto))

    @cached_property
    def _finder(self) -> TokenFinder:
        return TokenFinder(self._ordinary)


def _encode_with(model: SentencePieceProcessor, texts: Texts) -> Ragged:
    data = texts.values.tobytes()
    batch = [data[start:stop] for start, stop in pairwise(texts.offsets.tolist())]
    rows = model.encode(batch, return_type="numpy", num_threads=1)
    values = np.concatenate([np.empty(0, np.int32), *rows])
    return Ragged(values, offsets_of(np.fromiter(map(len, rows), np.int64, len(rows))))


def load(header: Header, files: Files) -> Tokenizer:
    settings = Settings.model_validate_json(files[SETTINGS]) if header.version > 1 else Settings()
    control = control_tokens(settings.added, chat_templates_in(files).values())
    added = tuple(replace(token, special=True) if token.content in control else token for token in settings.added)
    return SentencePiece(header, files[MODEL], settings.model_copy(update={"added": added}))


def adopt(model: bytes, eos: str | None, config: Config | None = None) -> Files:
    """The saved form of a `.model`, and of the config beside it."""
    processor, config = _open(model), config or Config()
    pieces = {processor.id_to_piece(number): number for number in range(processor.get_piece_size())}
    added = added_tokens(config, pieces)
    vocab = pieces | {content: token.id for content, token in added.items()}
    own = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id()}
    roles = {role: config.token(role) or (processor.id_to_piece(at) if at >= 0 else None) for role, at in own.items()}
    eos = eos or roles["eos"] or usual_end_token([token for token in END_TOKENS if token in vocab])
    if eos not in vocab:
        raise unknown_end_token(eos)
    if eos in added:
        added[eos] = replace(added[eos], special=True)
    bos_id, pad_id = (vocab[token] if token else None for token in (roles["bos"], roles["pad"]))
    files, settings = {MODEL: model}, settings_of(config, added, bos_id, vocab[eos])
    if settings != Settings():
        files[SETTINGS] = json_bytes(settings.model_dump(mode="json"))
    if config != Config():
        template_keys, template_files = config.chat_templates()
        listed = {
            str(token.id): {key: value for key, value in asdict(token).items() if key != "id"}
            for token in added.values()
        }
        keys = {**config.keys, **template_keys, "added_tokens_decoder": listed, "eos_token": eos}
        files |= {
            CONFIG: json_bytes({key: value for key, value in keys.items() if key != SPLIT_SPECIAL}),
            **template_files,
        }
    return Header(
        version=VERSION if SETTINGS in files else 1,
        kind="sentencepiece",
        eos=eos,
        eos_id=vocab[eos],
        vocab_size=max(vocab.values()) + 1,
        bos_id=bos_id,
        pad_id=pad_id,
        unk_id=processor.unk_id(),
        note=config.growth(pieces, vocab),
    ).beside(files)


def tally(spec: SentencePieceSpec, texts: Texts) -> Tally:
    return {"text": texts.values, "offsets": texts.offsets}


def fit(spec: SentencePieceSpec, tallies: Iterable[Tally]) -> Files:
    eos = spec.eos or "</s>"
    others = [token for token in spec.special_tokens if token not in ("<unk>", "<s>", eos)]
    if eos in ("<unk>", "<s>") or len(eos) < 2:
        raise InputError(f"tokenizer.eos: SentencePiece needs {eos!r} for something else. Choose another spelling.")
    sentences = [sentence for part in tallies for sentence in _sentences(Texts(part["text"], part["offsets"]))]
    size = spec.vocab_size or DEFAULT_SIZE
    reserved: dict[str, Any] = {"control_symbols": others} if others else {}
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sentences or [" "]),
            model_writer=model,
            model_type=spec.model_type,
            vocab_size=max(size, _RESERVED + len(others)),
            hard_vocab_limit=False,
            eos_piece=eos,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            byte_fallback=True,
            num_threads=_THREADS,
            minloglevel=2,
            **reserved,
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
