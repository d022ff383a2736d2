"""What a transformers config changes about a SentencePiece model: added tokens, spaces, and what frames a text."""

from collections.abc import Mapping

from tokenmill.core.frozen import Frozen
from tokenmill.tokenizers.base import AddedToken, Template
from tokenmill.tokenizers.definition.config import GENERAL_CLASSES, Config
from tokenmill.tokenizers.export import CONFIG

SETTINGS = "sentencepiece.json"

# Other classes renumber the pieces, as XLM-RoBERTa's does, or change the text in code of their own.
_CLASSES = ("LlamaTokenizer", "GemmaTokenizer", "T5Tokenizer", "MT5Tokenizer")
_NOT_FOLLOWED = ("auto_map", "do_lower_case", "sp_model_kwargs")
_REMEDY = f"Give the model's tokenizer.json. For sentencepiece's own ids, put the file in a folder with no {CONFIG}."
_SENTINELS = 100


class Settings(Frozen):
    """The departures from sentencepiece's own behaviour. A model with no config has none."""

    added: tuple[AddedToken, ...] = ()
    no_first_space: bool = False
    space_after_added: bool = False
    single: Template | None = None
    pair: Template | None = None


def added_tokens(config: Config, vocab: Mapping[str, int]) -> dict[str, AddedToken]:
    """It refuses a config that cannot be followed. T5's sentinels come after the pieces, counting down."""
    config.refuse(_NOT_FOLLOWED, _CLASSES, _REMEDY)
    count = config.keys.get("extra_ids", _SENTINELS) if _is_t5(config) else 0
    if not isinstance(count, int) or not 0 <= count <= len(vocab) + _SENTINELS:
        raise config.refusal("extra_ids", _REMEDY)
    spellings = [f"<extra_id_{number}>" for number in reversed(range(count))]
    sentinels = {spelling: number for number, spelling in enumerate(spellings, len(vocab))}
    known = {spelling: AddedToken(spelling, number) for spelling, number in sentinels.items()}
    return config.added_tokens({**vocab, **sentinels}, known)


def settings_of(config: Config, added: Mapping[str, AddedToken], bos_id: int | None, eos_id: int) -> Settings:
    no_first_space = config.switch("add_prefix_space") is False and not _is_t5(config)
    if (legacy := config.switch("legacy")) is None:
        legacy = config.class_name in GENERAL_CLASSES
    single = pair = None
    if _is_t5(config):
        single, pair = Template((), (), (eos_id,)), Template((), (eos_id,), (eos_id,))
    elif (config.switch("add_bos_token"), config.switch("add_eos_token")) != (None, None):
        head = (bos_id,) if config.switch("add_bos_token") and bos_id is not None else ()
        tail = (eos_id,) if config.switch("add_eos_token") else ()
        single, pair = Template(head, (), tail), Template(head, tail + head, tail)
    return Settings(
        added=tuple(added.values()),
        no_first_space=no_first_space,
        space_after_added=legacy or _is_t5(config),
        single=single,
        pair=pair,
    )


def _is_t5(config: Config) -> bool:
    return config.class_name in ("T5Tokenizer", "MT5Tokenizer")
