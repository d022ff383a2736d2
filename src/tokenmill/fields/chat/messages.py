"""Conversations in the shapes that people have, as the one shape that chat templates take.

A message has a `role`, and may have `content`, `reasoning_content` and `tool_calls`. Its other keys are passed on.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from tokenmill.fields.sandbox import to_json
from tokenmill.shards.ledger import ROLES
from tokenmill.sources.readers.batch import BadRecord

Message: TypeAlias = dict[str, Any]

SYSTEM, USER, ASSISTANT, TOOL = ROLES
REASONING, CALLS = "reasoning_content", "tool_calls"
PIECES = "@pieces"
"""In a message that one of `turns` has made, the pieces of its content."""

# A template may tell a developer's message from a system's, so that role is passed on as it is.
_DEVELOPER, _CALLER = "developer", "function_call"
_ROLE_NAMES = {
    **{role: role for role in (*ROLES, _DEVELOPER)},
    "human": USER,
    **dict.fromkeys(("gpt", _CALLER), ASSISTANT),
    **dict.fromkeys(("observation", "function_response", "function", "ipython"), TOOL),
}
_REASONING_KEYS = (REASONING, "thinking", "reasoning")
_MEDIA_KEYS = ("image", "images", "image_url", "audio", "audios", "video", "videos")

WEIGHT = "weight"
"""An assistant's message that has this key, whose value is then 0, is not trained."""
# How OpenAI, ms-swift, LLaMA-Factory, axolotl, torchtune, slime and Tinker mark a message: True if 1 means "train".
_MARKS = {
    **dict.fromkeys((WEIGHT, "loss", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask"), True),
    **dict.fromkeys(("train", "training", "trainable"), True),
    "masked": False,
}
_MARK_VALUES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_LIKE_A_MARK = re.compile(
    r"(?:^|_|(?<=[a-z])(?=[A-Z]))(?i:loss|train(?:ed|ing|able)?|weights?|mask(?:ed)?|ignore)(?![a-z])"
)
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>(.*)|((?:(?!</?think>).)*)\n</think>(.*)", re.DOTALL)


class Conversation(msgspec.Struct, omit_defaults=True):
    """A chat field's detail. `variables` are the record's own, for the chat template."""

    messages: list[Message] = []
    tools: list[dict[str, Any]] | None = None
    variables: dict[str, Any] = {}
    documents: list[dict[str, Any]] | None = None

    def text(self) -> str:
        """What the messages say, with nothing of the template's."""
        texts: list[str] = []
        for message in self.messages:
            if len(message) == 2 and "content" in message:
                texts.append(message["content"])
                continue
            texts += message.get(REASONING, ""), message.get("content", "")
            for call in message.get(CALLS, ()):
                texts += call["function"]["name"], to_json(parsed(call["function"]["arguments"]))
        return "\n".join(filter(None, texts))

    def having(self, messages: list[Message]) -> "Conversation":
        return msgspec.structs.replace(self, messages=messages)

    def edited(self, edit: Callable[[str], str]) -> "Conversation":
        """With every text of its messages edited, each apart: content, reasoning, and the strings in arguments."""
        return self.having([edited_message(message, edit) for message in self.messages])


def role_of(message: Message) -> str:
    """One of ROLES."""
    return SYSTEM if message["role"] == _DEVELOPER else str(message["role"])


def usual_role(name: object) -> str | None:
    """The role that a dataset's name for one stands for."""
    return _ROLE_NAMES.get(str(name).strip().lower())


def count_unprompted(messages: list[Message]) -> int:
    """How many messages of the assistant's open a conversation. Nothing asks for them, so they are not trained."""
    return next((at for at, message in enumerate(messages) if message["role"] != ASSISTANT), len(messages))


def thought_and_answer(message: Message) -> tuple[str | None, str]:
    """An assistant's reasoning, if it has any, and the rest of its text.

    The reasoning may be a `<think>` block that starts the content. Its opening tag may be missing, if the closing one
    starts a line. Any other mention of those tags is just text.
    """
    content = message.get("content", "")
    if REASONING in message:
        return message[REASONING], content
    if "</think>" in content and (found := _THOUGHT.match(content)):
        thought, answer = (group for group in found.groups() if group is not None)
        return thought.strip("\n"), answer.lstrip("\n")
    return None, content


def parsed(value: Any) -> Any:
    """What a string holds, if that is a JSON object or list. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):  # msgspec would refuse the surrogates that mark a text
            return json.loads(value)
    return value


def edited_strings(value: Any, edit: Callable[[str], str]) -> Any:
    """A JSON value with its strings and keys edited. Keys that come out alike are numbered, so no entry is lost."""
    if isinstance(value, dict):
        edited: dict[str, Any] = {}
        for key, item in value.items():
            new_key = edit(key)
            edited[f"{new_key} ({len(edited) + 1})" if new_key in edited else new_key] = edited_strings(item, edit)
        return edited
    if isinstance(value, list):
        return [edited_strings(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value


def with_function(call: Message, **keys: Any) -> Message:
    return call | {"function": call["function"] | keys}


def edited_message(message: Message, edit: Callable[[str], str]) -> Message:
    def edited_call(call: Message) -> Message:
        given = call["function"]["arguments"]
        if (after := edited_strings(before := parsed(given), edit)) == before:
            return call
        return with_function(call, arguments=to_json(after) if isinstance(given, str) else after)

    changes = {key: edit(message[key]) for key in ("content", REASONING) if key in message}
    return message | changes | ({CALLS: list(map(edited_call, message[CALLS]))} if CALLS in message else {})


def append_messages(messages: list[Message], value: Any) -> None:
    """Add a column's message or messages. A plain string is in the role whose turn it is."""
    if isinstance(value, list):
        for item in value:
            if type(item) is dict and len(item) == 2 and item.get("role") in ROLES and type(item.get("content")) is str:
                messages.append(item)  # most are in the right shape already
            else:
                append_messages(messages, item)
    elif isinstance(value, str):
        is_asked = bool(messages) and messages[-1]["role"] in (USER, TOOL)
        messages.append({"role": ASSISTANT if is_asked else USER, "content": value})
    else:
        try:
            messages.append(_message_of(value))
        except BadRecord as error:
            raise BadRecord(f"message {len(messages) + 1} {error}") from None


def _message_of(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadRecord(f"is {to_json(given):.40}, not a string or an object with a role. Correct it")
    message = {key: value for key, value in given.items() if value is not None and key != PIECES}
    if "role" not in message and "from" in message:
        message["role"] = message.pop("from")
    if "content" not in message and "value" in message:
        message["content"] = message.pop("value")
    if "role" not in message:
        raise BadRecord(f"has no `role` or `from`, but {', '.join(map(repr, message))[:80] or 'no key'}. Correct it")
    if (role := _ROLE_NAMES.get(name := str(message["role"]).strip().lower())) is None:
        raise BadRecord(f"has the unknown role {message['role']!r:.40}. Make it one of {', '.join(ROLES)}")
    message["role"] = role
    if len(message) == 2 and isinstance(message.get("content"), str) and name != _CALLER:
        return message
    if medium := next((key for key in _MEDIA_KEYS if message.get(key)), None):
        raise BadRecord(f"has {medium!r}, and only text is read. Leave such conversations out")
    if name == _CALLER:
        message[CALLS], message["content"] = message.get("content"), ""
    _take_apart(message)
    _read_marks(message)
    if not any(key in message for key in ("content", REASONING, CALLS)):
        if nulls := [key for key in ("content", "value") if key in given]:
            raise BadRecord(f"has a null `{nulls[0]}`, and no tool call. Fill it in")
        raise BadRecord(f"has no `content` or `value`, but {', '.join(map(repr, given))[:80]}. Correct it")
    if role != ASSISTANT and (REASONING in message or CALLS in message):
        raise BadRecord(f"has reasoning or tool calls, and the role {role}. Only an assistant's may")
    return message


def _read_marks(message: Message) -> None:
    """Replace the marks that say whether to train a message with WEIGHT. Only an assistant's are heeded."""
    marks = {key: message.pop(key) for key in list(message) if key.lower() in _MARKS}
    if message["role"] != ASSISTANT:
        return
    if unknown := next(filter(_LIKE_A_MARK.search, message), None):
        raise BadRecord(f"has the key {unknown!r:.40}, which may say what to train. Use `weight`, 0 or 1, or remove it")
    for key, value in marks.items():
        is_on = bool(value) if value in (0, 1) else _MARK_VALUES.get(str(value).strip().lower())
        if is_on is None:
            raise BadRecord(f"has {key}: {to_json(value):.40}, but a message is trained or not. Make it 0 or 1")
        if is_on != _MARKS[key.lower()]:
            message[WEIGHT] = 0


def _take_apart(message: Message) -> None:
    """Leave content and reasoning as one string each, and all the calls in one list."""
    reasoning = [message.pop(key) for key in _REASONING_KEYS if key in message][:1]
    calls = [*_calls_of(message.pop(CALLS, [])), *_calls_of(message.pop(_CALLER, []))]
    if isinstance(parts := message.get("content", ""), list):
        texts = []
        for part in parts:
            kind, value = _part_of(part)
            if kind == "text":
                texts.append(value)
            elif kind == "tool_call":
                calls += _calls_of(value)
            else:
                reasoning.append(value)
    else:
        texts = [parts]
        if message["role"] == TOOL and isinstance(parts, dict):
            texts = [to_json(parts)]
    if wrong := [text for text in (*texts, *reasoning) if not isinstance(text, str)]:
        raise BadRecord(f"holds {to_json(wrong[0]):.40} where text is due. Store it as a string")
    if "content" in message:
        message["content"] = "".join(texts)
    message.update({key: value for key, value in ((REASONING, "".join(reasoning)), (CALLS, calls)) if value})


def _part_of(part: Any) -> tuple[str, Any]:
    if not isinstance(part, dict):
        return "text", part
    kind = part.get("type") or ("text" if part.get("text") is not None else next(iter(part), "nothing"))
    if kind in ("text", "input_text", "output_text"):
        kind = "text"
    elif kind not in ("reasoning", "thinking", "tool_call"):
        raise BadRecord(f"has a part of the type {kind!r:.40}, and only text is read. Leave such conversations out")
    return kind, next((part[key] for key in ("text", "value", kind, "content") if part.get(key) is not None), None)


def _calls_of(value: Any) -> list[Message]:
    calls = []
    for call in listed if isinstance(listed := parsed(value), list) else [listed]:
        call = {key: item for key, item in call.items() if item is not None} if isinstance(call, dict) else {}
        if "function" not in call:
            call = {"type": "function", **({"id": call.pop("id")} if "id" in call else {}), "function": call}
        if not (isinstance(function := call["function"], dict) and isinstance(function.get("name"), str)):
            raise BadRecord(f"has the tool call {to_json(value):.60}, which is no JSON with a `name`. Correct it")
        given = [function[key] for key in ("arguments", "parameters") if function.get(key) is not None]
        calls.append(with_function(call, arguments=_checked_arguments(given[0] if given else {})))
    return calls


def _checked_arguments(arguments: Any) -> Any:
    """A JSON string stays one, since some templates print it as it is."""
    if not isinstance(arguments, str):
        return arguments
    if arguments.strip() in ("", "null"):
        return "{}"
    if isinstance(parsed(arguments), str):
        raise BadRecord(f"has a tool call whose arguments {arguments!r:.60} are no JSON object. Correct them")
    return arguments


def objects_in(value: Any) -> list[dict[str, Any]] | None:
    """The tools or documents that a cell holds, as objects or as their JSON. None if it has another shape."""
    if not (value := parsed(value)):
        return []
    listed = list(map(parsed, value)) if isinstance(value, list) else [value]
    return listed if all(isinstance(item, dict) for item in listed) else None
