"""A `.model` in the terms of our kernels, which give the ids of the sentencepiece library."""

import numpy as np

from tokenmill.core.ragged import Array, Ragged, Texts
from tokenmill.tokenizers.base import OWN_ENGINE, Encode
from tokenmill.tokenizers.bpe.kernels.encode import BpeEncoder
from tokenmill.tokenizers.bpe.model import MOST_IDS, BpeModel
from tokenmill.tokenizers.guard import Engine, Unsupported
from tokenmill.tokenizers.sentencepiece import proto
from tokenmill.tokenizers.sentencepiece.kernels.normalize import Normalizer, Prefix
from tokenmill.tokenizers.sentencepiece.kernels.unigram import UnigramEncoder
from tokenmill.tokenizers.sentencepiece.words import SPACE, WORDS, joins_words

_UNKNOWN_PENALTY = 10
_USER_DEFINED_SCORE = 0.1  # for each byte after the first


def sentencepiece_engine(serialized: bytes) -> Engine:
    model = proto.read(serialized)
    if model.type not in (proto.UNIGRAM, proto.BPE):
        raise Unsupported("it is neither a unigram model nor a BPE")
    normal, user_defined = _pieces(model, proto.NORMAL), _pieces(model, proto.USER_DEFINED)
    if not model.usual_spaces or " " not in normal | user_defined or any(map(joins_words, normal)):
        raise Unsupported("its pieces do not stop before a space")
    if len(model.pieces) + sum(map(len, normal | user_defined)) > MOST_IDS:
        raise Unsupported("its vocabulary is too large for the kernel")
    of_bytes, unknown = _pieces(model, proto.BYTE), _pieces(model, proto.UNKNOWN)
    unk_id = None if of_bytes else min(unknown.values())
    byte_ids = np.array([of_bytes.get(f"<0x{byte:02X}>", unk_id) for byte in range(256)])
    encode = (_bpe if model.type == proto.BPE else _unigram)(model, normal, user_defined, byte_ids)
    normalize = Normalizer(
        Prefix.ALWAYS if model.dummy_prefix else Prefix.NEVER,
        squeeze=model.squeezes_spaces,
        rules=model.rules,
        kept=[piece.spelling for piece in model.pieces if piece.type == proto.USER_DEFINED],
    )
    return Engine(OWN_ENGINE, lambda texts: _fused(encode(normalize(texts)), unk_id))


def _pieces(model: proto.Model, kind: int) -> dict[str, int]:
    """A piece with a plain space is never met."""
    try:
        found = {piece.spelling.decode(): at for at, piece in enumerate(model.pieces) if piece.type == kind}
    except UnicodeDecodeError:
        raise Unsupported("one of its pieces is not UTF-8") from None
    return {piece.replace(SPACE, " "): at for piece, at in found.items() if " " not in piece or kind == proto.UNKNOWN}


def _unigram(model: proto.Model, normal: dict[str, int], user_defined: dict[str, int], byte_ids: Array) -> Encode:
    if any(map(joins_words, user_defined)) or not normal:
        raise Unsupported("its pieces do not stop before a space")
    scores = np.array([piece.score for piece in model.pieces], np.float32)
    lowest = min(np.float32(piece.score) for piece in model.pieces if piece.type == proto.NORMAL)
    for number in user_defined.values():
        scores[number] = _USER_DEFINED_SCORE * (len(model.pieces[number].spelling) - 1)
    encoder = UnigramEncoder(normal | user_defined, scores, float(lowest - np.float32(_UNKNOWN_PENALTY)))

    def encode(texts: Texts) -> Ragged:
        ids = encoder.encode_texts(texts)
        places = np.flatnonzero(ids.values >= len(scores))
        ids.values[places] = byte_ids[ids.values[places] - len(scores)]
        return ids

    return encode


def _bpe(model: proto.Model, normal: dict[str, int], user_defined: dict[str, int], byte_ids: Array) -> Encode:
    """Any two neighbours that spell a piece are merged, the piece with the highest score first."""
    if _pieces(model, proto.UNUSED) or not set("".join(normal)) <= {*normal, *user_defined}:
        raise Unsupported("it has unused pieces, or pieces whose characters it lacks")
    bits = np.array([piece.score for piece in model.pieces], np.float32).view(np.int32).astype(np.int64)
    ranks = np.unique(np.where(bits < 0, bits + (1 << 31), -1 - bits), return_inverse=True)[1].tolist()  # -0 follows 0
    merges = [
        (normal[piece[:at]], normal[piece[at:]], ranks[number], number)
        for piece, number in normal.items()
        for at in range(1, len(piece))
        if piece[:at] in normal and piece[at:] in normal
    ]
    bpe = BpeModel(
        WORDS,
        Texts.from_bytes([piece.spelling.replace(SPACE.encode(), b" ") for piece in model.pieces]),
        np.array(merges, np.int64).reshape(-1, 4),
        byte_ids,
        character_ids={piece: number for piece, number in (normal | user_defined).items() if len(piece) == 1},
        added={piece.encode(): number for piece, number in user_defined.items()},
    )
    return BpeEncoder(bpe).encode_texts


def _fused(ids: Ragged, unk_id: int | None) -> Ragged:
    """A run of unknown ids becomes one."""
    if unk_id is None:
        return ids
    places = np.flatnonzero(ids.values == unk_id)
    repeats = places[1:][np.diff(places) == 1]
    repeats = repeats[ids.offsets[np.searchsorted(ids.offsets, repeats)] != repeats]
    return Ragged(np.delete(ids.values, repeats), ids.offsets - np.searchsorted(repeats, ids.offsets))
