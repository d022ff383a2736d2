"""A chat template, rendered as transformers renders it, but on a fixed date."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import product
from typing import Any, NamedTuple, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension
from jinja2.parser import Parser

from tokenmill.fields.chat.messages import CALLS, PIECES, REASONING, Conversation, Message, parsed, with_function
from tokenmill.fields.sandbox import Sandbox, render, to_json

TODAY, DEFAULT_DATE = "today", "2025-01-01"
"""The variable that sets what `strftime_now` prints, and its default."""


class _Generation(Extension):
    """transformers takes its masks from `{% generation %}` blocks. Here such a block is only a scope."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _QuickKeys(CodeGenerator):
    """Compiles `message.role` and `message['role']` to a plain look-up, wherever that is a dict with such a key.

    The sandbox would give the same, but through a call, and such calls are much of a rendering's time.
    """

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        is_key = not hasattr(dict, node.attr) and getattr(node.node, "name", "loop") != "loop"
        self._look_up(node.node, node.attr if is_key else None, frame, partial(super().visit_Getattr, node, frame))

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        key = node.arg.value if isinstance(node.arg, nodes.Const) and type(node.arg.value) is str else None
        self._look_up(node.node, key, frame, partial(super().visit_Getitem, node, frame))

    def _look_up(self, owner: nodes.Expr, key: str | None, frame: Frame, write_usual: Callable[[], None]) -> None:
        if key is None or not isinstance(owner, nodes.Name):
            write_usual()
            return
        variable = frame.symbols.ref(owner.name)
        self.write(f"({variable}[{key!r}] if type({variable}) is dict and {key!r} in {variable} else ")
        write_usual()
        self.write(")")


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def environment() -> Sandbox:
    sandbox = Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation])
    sandbox.code_generator_class = _QuickKeys
    sandbox.globals["raise_exception"] = _refuse
    return sandbox


class Form(NamedTuple):
    """How a conversation is handed over. Templates disagree on each of these, and fail on the other way."""

    fill_content: bool = False
    wrap_tools: bool = False
    arguments_as_text: bool = False


USUAL_FORM = Form()


def other_forms_of(conversation: Conversation) -> Iterator[Form]:
    """Those that make a difference to this conversation."""
    matters = (
        any("content" not in message for message in conversation.messages),
        any("function" not in tool for tool in conversation.tools or ()),
        any(CALLS in message for message in conversation.messages),
    )
    ways = product(*((False, True) if it_does else (False,) for it_does in matters))
    yield from (Form(*way) for way in sorted(ways, key=sum)[1:])


class ChatTemplate:
    """A compiled template. Those of models that take images may need each content `as_parts`.

    One that `prints_arguments` as they are must be given a JSON string as that, or it would print Python's dict.
    """

    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        sandbox, today = environment(), datetime.fromisoformat(str(variables.get(TODAY, DEFAULT_DATE)))
        sandbox.globals["strftime_now"] = lambda format: today.strftime(format)
        self._template = sandbox.compiled(sandbox.tree_of(source))
        self._variables = {"documents": None, **variables}
        self.as_parts = self.prints_arguments = False

    def render(self, conversation: Conversation, form: Form, size: int, *, prompt: bool = False) -> str:
        """With `prompt`, the text ends where the assistant would start to write."""
        tools = conversation.tools
        if tools and form.wrap_tools:
            tools = [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]
        messages = [
            one if len(one) == 2 and "content" in one and not self.as_parts else self._handed_over(one, form)
            for one in conversation.messages
        ]
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
        if conversation.documents:
            given["documents"] = conversation.documents
        return render(self._template, {**self._variables, **conversation.variables, **given}, size)

    def _handed_over(self, message: Message, form: Form) -> Message:
        message = {key: value for key, value in message.items() if key != PIECES}
        if form.fill_content:
            message.setdefault("content", "")
        if self.as_parts and "content" in message:
            message["content"] = [{"type": "text", "text": message["content"]}]
        if REASONING in message:
            message["thinking"] = message["reasoning"] = message[REASONING]
        if CALLS in message and (form.arguments_as_text or not self.prints_arguments):
            convert = _as_text if form.arguments_as_text else parsed
            message[CALLS] = [with_function(c, arguments=convert(c["function"]["arguments"])) for c in message[CALLS]]
        return message


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else to_json(arguments)
