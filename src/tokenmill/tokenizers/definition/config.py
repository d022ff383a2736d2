"""What the files beside a published tokenizer say about it, read as transformers reads them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.tokenizers.base import AddedToken, Files
from tokenmill.tokenizers.export import CHAT_TEMPLATE, CONFIG

SPECIAL_TOKENS, ADDED_TOKENS = "special_tokens_map.json", "added_tokens.json"
MORE_TEMPLATES = "additional_chat_templates"
GENERAL_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")

_LISTS = ("additional_special_tokens", "extra_special_tokens")
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")  # transformers numbers new tokens in this order
_FLAGS = ("lstrip", "rstrip", "single_word", "normalized")
_UNKNOWN_ID = -1


@dataclass(frozen=True)
class Config:
    """A tokenizer's settings: the `keys` of its config, and the chat `templates` that have files of their own.

    `added_ids` are the tokens of an added_tokens.json. `new_tokens` are those that a recipe adds, and `embeddings` is
    the number of ids that the model has room for, if that is known.
    """

    keys: Mapping[str, Any] = field(default_factory=dict)
    templates: Mapping[str, str] = field(default_factory=dict)
    added_ids: Mapping[str, Any] = field(default_factory=dict)
    new_tokens: tuple[str, ...] = ()
    embeddings: int | None = None

    @classmethod
    def of(cls, parsed: Mapping[str, dict[str, Any]], templates: Mapping[str, str]) -> "Config":
        """`parsed` has the JSON files by name. The two older ones count only if the config lists no added tokens."""
        keys = parsed.get(CONFIG, {})
        if "added_tokens_decoder" in keys:
            return cls(keys, templates)
        return cls(keys | parsed.get(SPECIAL_TOKENS, {}), templates, parsed.get(ADDED_TOKENS, {}))

    @property
    def class_name(self) -> str | None:
        name = self.keys.get("tokenizer_class")
        return str(name).removesuffix("Fast") if name else None

    def switch(self, key: str) -> bool | None:
        if not isinstance(value := self.keys.get(key), bool | None):
            raise InputError(f"{CONFIG} has {key}: {value!r:.60}. Make it true, false or null.")
        return value

    def token(self, role: str) -> str | None:
        """The spelling of the `eos`, `pad` or other token."""
        return _spelling(self.keys.get(f"{role}_token"))

    def refuse(self, unknown: Collection[str], classes: Collection[str] | None, remedy: str) -> None:
        """Fail if one of the `unknown` keys is set, or if a class is named that is not among these."""
        found = [key for key in unknown if self.keys.get(key)]
        if classes is not None and self.class_name not in (None, *GENERAL_CLASSES, *classes):
            found.insert(0, "tokenizer_class")
        if found:
            raise self.refusal(found[0], remedy)

    def refusal(self, key: str, remedy: str) -> InputError:
        return InputError(
            f"the {CONFIG} beside it has {key}: {self.keys[key]!r:.80}, which decides ids in a way that tokenmill "
            f"cannot follow. {remedy}"
        )

    def added_tokens(self, vocab: Mapping[str, int], known: Mapping[str, AddedToken]) -> dict[str, AddedToken]:
        """The tokens that are `known` to be added, then those that only the config adds, then the new ones.

        One that is not in the vocabulary gets the next free id, which must be the id that the config states, if any.
        """
        tokens, free = dict(known), max(vocab.values(), default=-1) + 1
        named = {token.content: token for token in self._named()}
        for token in self._numbered(named, known):
            due = vocab.get(token.content, free)
            if token.id != due:
                raise InputError(
                    f"the {CONFIG} or {ADDED_TOKENS} beside it gives {token.content!r} the id {token.id}, but with "
                    f"this vocabulary its id is {due}. Use files that belong together."
                )
            tokens[token.content], free = token, free + (due == free)
        for content, token in named.items():
            if content not in tokens:
                tokens[content] = replace(token, id=vocab.get(content, free))
                free += content not in vocab
        for content in self.new_tokens:  # as `add_special_tokens` makes them, whatever they were before
            number = tokens[content].id if content in tokens else vocab.get(content, free)
            tokens[content], free = AddedToken(content, number), free + (number == free)
        return tokens

    def growth(self, own: Collection[str], vocab: Mapping[str, int]) -> str | None:
        """What to tell the user if the new tokens have ids that the model lacks. `own` tokens are in the main file."""
        if not (new := {token for token in self.new_tokens if token not in own}):
            return None
        before, after = 1 + max(at for token, at in vocab.items() if token not in new), 1 + max(vocab.values())
        if after <= max(before, self.embeddings or 0):
            return None
        room = f", from {self.embeddings:,} rows" if self.embeddings else ", unless they have spare rows"
        return (
            f"add_tokens takes the vocabulary from {before:,} ids to {after:,}. The model's embeddings must grow{room}"
            f": call model.resize_token_embeddings({after}) before training."
        )

    def _numbered(self, named: Collection[str], known: Collection[str]) -> list[AddedToken]:
        try:
            entries = {int(number): entry for number, entry in self.keys.get("added_tokens_decoder", {}).items()}
            tokens = [added_token_of({**entry, "id": number}) for number, entry in entries.items()]
            tokens += [
                AddedToken(content, int(number), special=content in named, normalized=content not in named)
                for content, number in self.added_ids.items()
                if content not in known
            ]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"the added tokens in the {CONFIG} or {ADDED_TOKENS} beside it are damaged. Use an intact copy."
            ) from None
        roles = {self.token(role) for role in _ROLES}.difference(known)
        tokens = [replace(token, special=True) if token.content in roles else token for token in tokens]
        return sorted(tokens, key=lambda token: token.id)

    def _named(self) -> Iterator[AddedToken]:
        """The tokens that a key such as `eos_token` or `image_token` names, then those that are only listed."""
        keys = dict.fromkeys([*(f"{role}_token" for role in _ROLES), *self.keys])
        entries = [self.keys.get(key) for key in keys if key.endswith("_token")]
        for listed in filter(None, map(self.keys.get, _LISTS)):
            entries += listed.values() if isinstance(listed, dict) else listed if isinstance(listed, list) else []
        for entry in entries:
            if content := _spelling(entry):
                flags = entry if isinstance(entry, dict) else {}
                yield added_token_of({**flags, "content": content, "id": _UNKNOWN_ID, "special": True})

    def special_token_keys(self) -> dict[str, Any]:
        """The keys that name or list special tokens, which chat templates may use."""
        named = {key: _spelling(value) for key, value in self.keys.items() if key.endswith("_token")}
        lists = {key: self.keys.get(key) for key in _LISTS}
        if self.new_tokens:
            key = next((key for key in reversed(_LISTS) if lists[key] and isinstance(lists[key], list)), _LISTS[0])
            listed = lists[key] if isinstance(lists[key], list) else None
            lists[key] = list(dict.fromkeys([*filter(None, map(_spelling, listed or ())), *self.new_tokens]))
        return {key: value for key, value in (named | lists).items() if value}

    def chat_templates(self) -> tuple[dict[str, Any], Files]:
        """The chat templates, as keys for a config and as files. Several are listed in the config, by name."""
        if list(self.templates) == ["default"]:
            return {}, {CHAT_TEMPLATE: self.templates["default"].encode()}
        listed = [{"name": name, "template": text} for name, text in self.templates.items()]
        templates = listed or self.keys.get("chat_template")
        return {"chat_template": templates} if templates else {}, {}


def added_token_of(entry: Mapping[str, Any]) -> AddedToken:
    """From an entry of a tokenizer.json or a config."""
    special = bool(entry.get("special"))
    flags = {flag: bool(entry.get(flag, flag == "normalized" and not special)) for flag in _FLAGS}
    return AddedToken(str(entry["content"]), entry["id"], special=special, **flags)


def _spelling(entry: object) -> str | None:
    content = entry.get("content") if isinstance(entry, dict) else entry
    return content if isinstance(content, str) else None
