"""Recipe keys that choose a tokenizer: one to train, or one that is given."""

from operator import not_
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, Tag

from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import Location, Size, by_kind, one_or_many

SplitName: TypeAlias = Literal["gpt2", "gpt4", "llama3", "qwen", "o200k", "tekken", "deepseek", "whitespace"]


def _distinct(tokens: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(tokens)) < len(tokens):
        raise ValueError(f"{max(tokens, key=tokens.count)!r} is listed twice. List each token once")
    return tokens


def _spellable(token: str) -> str:
    if len(token) < 2 or token.isspace():
        raise ValueError(f"{token!r} is a character or whitespace, which text needs. Choose a spelling like <|pad|>")
    return token


SpecialToken = Annotated[str, AfterValidator(_spellable)]
SpecialTokens = Annotated[tuple[SpecialToken, ...], AfterValidator(_distinct)]


class TrainedSpec(Frozen):
    eos: str | None = Field(None, min_length=1)


class BpeSpec(TrainedSpec):
    kind: Literal["bpe"] = "bpe"
    vocab_size: int | None = Field(None, gt=256, le=2_000_000)
    split: SplitName = "gpt2"
    split_digits: bool = False
    special_tokens: SpecialTokens = ()
    sample_size: Size = 250_000_000


class SentencePieceSpec(TrainedSpec):
    kind: Literal["sentencepiece"] = "sentencepiece"
    vocab_size: int | None = Field(None, gt=0, le=2_000_000)
    model_type: Literal["unigram", "bpe"] = "unigram"
    special_tokens: SpecialTokens = ()
    sample_size: Size = 20_000_000


class WordPieceSpec(TrainedSpec):
    kind: Literal["wordpiece"] = "wordpiece"
    vocab_size: int | None = Field(None, gt=0, le=2_000_000)
    lowercase: bool = False
    special_tokens: SpecialTokens = ()
    sample_size: Size = 100_000_000


class WordSpec(TrainedSpec):
    kind: Literal["word"] = "word"
    min_count: int = Field(1, ge=0)
    max_count: int | None = Field(None, ge=0)
    max_features: int | None = Field(None, ge=0)
    segmenter: Literal["whitespace", "characters", "jieba"] = "whitespace"
    sample_size: Size = 1_000_000_000


class CharSpec(TrainedSpec):
    kind: Literal["char"] = "char"


class GivenSpec(Frozen):
    """What any given tokenizer may gain. A manifest has these keys only if they are set."""

    add_tokens: Annotated[SpecialTokens, BeforeValidator(one_or_many)] = Field((), exclude_if=not_)
    chat_template: Location | None = Field(None, exclude_if=not_)


class FileSpec(GivenSpec):
    kind: Literal["path"] = "path"
    path: Location
    lowercase: bool | None = None
    split: SplitName | None = None
    special_tokens: SpecialTokens | dict[SpecialToken, Annotated[int, Field(ge=0, lt=2_000_000)]] = ()
    eos: str | None = None


class PretrainedSpec(GivenSpec):
    kind: Literal["pretrained"] = "pretrained"
    pretrained: str
    revision: str | None = None
    eos: str | None = None


def _default_kind(keys: dict[str, Any]) -> str:
    return next((kind for kind in ("path", "pretrained") if kind in keys), "bpe")


TokenizerSpec = Annotated[
    Annotated[BpeSpec, Tag("bpe")]
    | Annotated[SentencePieceSpec, Tag("sentencepiece")]
    | Annotated[WordPieceSpec, Tag("wordpiece")]
    | Annotated[WordSpec, Tag("word")]
    | Annotated[CharSpec, Tag("char")]
    | Annotated[FileSpec, Tag("path")]
    | Annotated[PretrainedSpec, Tag("pretrained")],
    by_kind(_default_kind),
]
