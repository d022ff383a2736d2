"""The field kind `chat`: its keys, and the template that they and the tokenizer's files choose."""

import json
import re
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, StrictBool, field_validator, model_validator

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.settings import Location, SourceColumn, one_or_many
from tokenmill.core.storage.folder import Folder
from tokenmill.core.storage.urls import redact, resolve
from tokenmill.fields.base import MaskedField, Position
from tokenmill.fields.chat.encoding import added_tokens
from tokenmill.fields.chat.reading import ChatComposer
from tokenmill.fields.chat.rendering import Rules
from tokenmill.fields.chat.template import DEFAULT_DATE, TODAY, environment
from tokenmill.fields.content import Text
from tokenmill.fields.framing import Frame
from tokenmill.fields.masks import LossMask
from tokenmill.fields.template import TurnSource, inputs_of, refuse_hidden_tokens
from tokenmill.sources.readers.paths import WHOLE
from tokenmill.tokenizers.base import Files, Tokenizer
from tokenmill.tokenizers.chat_templates import chat_templates_in, control_tokens, with_chat_template
from tokenmill.tokenizers.definition.config import Config
from tokenmill.tokenizers.export import CONFIG, DEFINITION

_SWITCH_WORDS = ("yes", "no", "on", "off", "true", "false")
_ORIGINS = ("column", "columns", "turns", "function")
_TEXT_ONLY = ("keep", "start_token", "end_token", "special_tokens")

Turn = Annotated[dict[Literal["system", "user", "assistant", "tool"], TurnSource], Field(min_length=1, max_length=1)]
Stops = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(one_or_many)]
OptionalColumn = SourceColumn | StrictBool | None
"""True reads the column with the key's own name, wherever it has a value of the right shape. None reads none."""


class ChatField(MaskedField):
    kind: Literal["chat"] = "chat"
    column: SourceColumn | None = None
    columns: Annotated[tuple[SourceColumn, ...], Field(min_length=1)] | None = None
    turns: Annotated[tuple[Turn, ...], Field(min_length=1)] | None = None
    function: str | None = None
    history: OptionalColumn = Field(True, exclude_if=lambda history: history is True)
    tools: OptionalColumn = True
    functions: OptionalColumn = True
    system: OptionalColumn = True
    documents: OptionalColumn = True
    loss: Literal["assistant", "last", "all", False] = "assistant"
    chat_template: Location | None = None
    variables: dict[str, JsonValue] = {}
    stop: Stops | None = None

    @field_validator("variables")
    @classmethod
    def _has_a_date(cls, variables: dict[str, Any]) -> dict[str, Any]:
        try:
            datetime.fromisoformat(str(variables.get(TODAY, DEFAULT_DATE)))
        except ValueError:
            raise ValueError(f"`{TODAY}` is not a date. Write it like {DEFAULT_DATE}") from None
        return variables

    @model_validator(mode="after")
    def _is_a_conversation(self) -> Self:
        if len(given := [key for key in _ORIGINS if getattr(self, key) is not None]) > 1:
            raise ValueError(f"a chat field has both {given[0]} and {given[1]}. Keep one")
        if self.turns and not inputs_of([source for turn in self.turns for source in turn.values()]):
            raise ValueError("the turns use no column. Write one like {{ question }}")
        if self.loss is False and self.max_length:
            raise ValueError("max_length cuts after a trained turn, and there is none. Use clean.max_chars")
        for key in _TEXT_ONLY:
            if getattr(self, key) not in (False, type(self).model_fields[key].default):
                raise ValueError(f"a chat field takes no {key}: its template writes every token. Remove it")
        return self

    @property
    def is_learnt(self) -> bool:
        return False

    def composer(self, name: str) -> ChatComposer:
        """One with a `function` reads whole records. A schema gives it the function's code."""
        column = WHOLE if self.function else name if self.column is None else self.column
        columns = self.columns or (() if self.turns else (column,))
        turns = tuple(item for turn in self.turns or () for item in turn.items())
        used = {*columns, *(want.column for want in inputs_of([source for _, source in turns]))}
        keys = {key: getattr(self, key) for key in ("history", "tools", "functions", "system", "documents")}
        if not (self.columns or self.turns):  # a whole conversation has its earlier turns
            used.add("history")
        if self.tools is not True:  # `functions` is an older name for the same
            used.add("functions")
        named = {key: column for key, column in keys.items() if not isinstance(column, bool | None)}
        usual = {key: key for key, column in keys.items() if column is True and key not in used}
        return ChatComposer(
            columns=columns, whole=self.columns is None, turns=turns, beside=named | usual, named=tuple(named)
        )

    def frame(self, tokenizer: Tokenizer, position: Position) -> Frame:
        for source in (source for turn in self.turns or () for source in turn.values() if not self.parse_special):
            refuse_hidden_tokens(source, [token.content for token in tokenizer.specials])
        return Frame()

    def masked(self, text: Text, mask: LossMask, longest: int | None) -> Text:
        if self.loss is False:
            return text
        cut = self.max_length and min(self.max_length, longest or self.max_length)
        rule = {"learnt": "spans" if self.loss == "assistant" else self.loss, "cut": cut}
        return text.model_copy(update={"mask": mask.model_copy(update=rule), "whole": True})

    def settings(self, base: str) -> "ChatSettings":
        """A file that it names starts at the folder `base`."""
        return ChatSettings(
            template=self.chat_template and read_template(resolve(self.chat_template, base)),
            variables=self.variables,
            stop=self.stop,
            parse_special=self.parse_special,
            finds_turns=self.loss not in ("all", False) or self.max_length is not None,
        )


def read_template(url: str) -> str:
    folder, _, name = url.rpartition("/")
    try:
        source = str(Folder.at(folder or "/").read(name), "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {redact(url)[:200]}: {error.strerror}. Give the path of a Jinja file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{redact(url)} is not UTF-8. Save it as UTF-8.") from None
    environment().tree_of(source)
    return source


class ChatSettings(Frozen):
    """What a chat field's ids depend on, beside its conversations and its tokenizer."""

    template: str | None
    variables: dict[str, JsonValue]
    stop: tuple[str, ...] | None
    parse_special: bool
    finds_turns: bool

    def rules(self, files: Files) -> Rules:
        if DEFINITION not in files:
            raise InputError(f"a chat field needs a tokenizer that has a {DEFINITION}. Set `tokenizer` to one.")
        config = Config(json.loads(files.get(CONFIG, b"{}")))
        named = (
            {"default": self.template}
            if self.template is not None
            else chat_templates_in(with_chat_template(files, None))
        )
        if "default" not in named:
            raise InputError(
                f"the tokenizer has no {'default ' * bool(named)}chat template. Set chat_template to a Jinja file, or "
                "use an instruction-tuned model's tokenizer. One that was pinned without its template needs --refit."
            )
        self._refuse_words_for_switches(named.values())
        keys, tokens = config.special_token_keys(), added_tokens(files[DEFINITION])
        extra = keys.pop("extra_special_tokens", None)
        return Rules(
            template=named["default"],
            tool_template=named.get("tool_use"),
            variables=keys | (extra if isinstance(extra, dict) else {}) | self._variables(),
            special=tuple(token.content for token in tokens if token.special),
            added=tuple(token.content for token in tokens if not token.special),
            control=tuple(sorted(control_tokens(tokens, named.values()))),
            **self.model_dump(include={"stop", "parse_special", "finds_turns"}),
        )

    def template_for_release(self, files: Files) -> str | None:
        """A template with which transformers renders as this field does, unless the tokenizer's own will do."""
        own = chat_templates_in(files)
        source = self.template if self.template is not None else own.get("default") if len(own) == 1 else None
        variables = {name: value for name, value in self._variables().items() if name != TODAY and name.isidentifier()}
        if source is None or not variables:
            return self.template
        return "".join(map(_default_for, variables.items())) + source

    def _variables(self) -> dict[str, JsonValue]:
        """A token that is null prints as nothing, as one does that the tokenizer lacks."""
        return {
            name: "" if value is None and name.endswith("_token") else value for name, value in self.variables.items()
        }

    def _refuse_words_for_switches(self, templates: Collection[str]) -> None:
        for name, value in self.variables.items():
            if isinstance(value, str) and value.lower() in _SWITCH_WORDS:
                quoted = re.compile(f"['\"]{value}['\"]")
                if not any(map(quoted.search, templates)):
                    raise InputError(
                        f"variables.{name} is the text {value!r}, which the template would take as true. "
                        "Write true or false, without quotes."
                    )


def _default_for(variable: tuple[str, JsonValue]) -> str:
    """A line of Jinja. transformers always defines the tokens, so those are overruled."""
    name, value = variable
    assignment = f"{{% set {name} = {value!r} %}}"
    return (
        f"{assignment}\n" if name.endswith("_token") else f"{{% if {name} is not defined %}}{assignment}{{% endif %}}\n"
    )
