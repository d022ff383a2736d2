"""A recipe's own templates: Jinja over a record's columns, for a text field or for each turn of a conversation.

Rendering gives *pieces*, written in turn by the corpus and by the recipe, the corpus first. With the title "Owls",
`<s>{{ title }}` gives `["", "<s>", "Owls"]`. Only what the recipe has written may spell a special token.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Annotated, Any, NoReturn

from jinja2 import ChainableUndefined, TemplateError, Undefined, nodes
from jinja2.exceptions import SecurityError
from pydantic import AfterValidator, Field

from tokenmill.core.errors import InputError
from tokenmill.fields.composing import Compose, Composer, Edit
from tokenmill.fields.sandbox import RenderError, Sandbox, render, timed, to_json
from tokenmill.sources import Wanted
from tokenmill.sources.readers.batch import BadRecord, missing_column
from tokenmill.sources.readers.paths import ABSENT, find, paths_in

# Lone surrogates, which no input can hold.
_OPEN, _CLOSE = "\ud800", "\ud801"
_MARKS = re.compile(f"([{_OPEN}{_CLOSE}])")
_PRINT_THEIR_ARGUMENTS = ("join", "default", "d")


class _Absent(ChainableUndefined):
    """A column that is absent or null. It is false in a test, and an error wherever its value would be used."""

    __slots__ = ()

    def _fail(self, *_: object) -> NoReturn:
        name, parent = self._undefined_name, self._undefined_obj
        if self._undefined_exception is SecurityError:
            self._fail_with_undefined_error()
        if isinstance(parent, dict | list):
            raise TemplateError(missing_column(str(name), paths_in(parent)).partition(". Set")[0])
        raise TemplateError(f"{name or 'a value that it uses'} is absent or null")

    __str__ = __repr__ = __iter__ = __len__ = _fail


def _with_absent(value: object, name: str) -> object:
    if isinstance(value, dict):
        return {key: _with_absent(item, f"{name}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_with_absent(item, f"{name}.{at}") for at, item in enumerate(value)]
    return _Absent(name=name) if value is None else value


def _printable(value: object) -> object:
    if value is None:
        raise TemplateError("a value that it prints is null")
    if isinstance(value, dict | list):
        kind = "a list" if isinstance(value, list) else "an object"
        raise TemplateError(f"it prints {kind}, which would have Python's brackets and quotes. Use | join or | tojson")
    return str(value).lower() if isinstance(value, bool) else value


def _join(items: Iterable[Any], separator: str = "", attribute: str | int | None = None) -> str:
    """Jinja's filter, for values as a template prints them."""
    values = items if attribute is None else (find(item, attribute) for item in items)
    return separator.join(str(_printable(None if value is ABSENT else value)) for value in values)


class _Environment(Sandbox):
    """Every bit of whitespace is kept, and a record's key wins over a method of dict, such as `items`."""

    def __init__(self) -> None:
        super().__init__(keep_trailing_newline=True, undefined=_Absent, finalize=_printable)
        self.filters["tojson"] = partial(to_json, default=lambda _: None)
        self.filters["join"] = _join
        self.filters["string"] = lambda value: str(_printable(value))
        self.tests["none"] = lambda value: value is None or isinstance(value, Undefined)

    def getattr(self, obj: Any, attribute: str) -> Any:
        return obj[attribute] if type(obj) is dict and attribute in obj else super().getattr(obj, attribute)


def _uses_a_column(source: str) -> str:
    if not inputs_of([source]):
        raise ValueError("the template uses no column. Write one like {{ text }}")
    return source


def _parses(source: str) -> str:
    _Environment().tree_of(source)
    return source


TemplateSource = Annotated[str, Field(max_length=100_000), AfterValidator(_uses_a_column)]
TurnSource = Annotated[str, Field(max_length=100_000, coerce_numbers_to_str=True), AfterValidator(_parses)]


def inputs_of(sources: Sequence[str]) -> list[Wanted]:
    """The columns that templates may use. Those always printed are required, for the reader's fuller message."""
    environment, used, required = _Environment(), dict[str, None](), set[str]()
    for tree in map(environment.tree_of, sources):
        names = list(tree.find_all(nodes.Name))
        own = {name.name for name in names if name.ctx != "load"} | {macro.name for macro in tree.find_all(nodes.Macro)}
        used |= dict.fromkeys(name.name for name in names if name.ctx == "load")
        for node in (node for output in tree.body if isinstance(output, nodes.Output) for node in output.nodes):
            while isinstance(node, nodes.Getattr | nodes.Getitem):
                node = node.node
            if isinstance(node, nodes.Name) and node.name not in own:
                required.add(node.name)
    return [Wanted.any_value(name, required=name in required) for name in used if name != "loop"]


def _printed_literals(node: nodes.Node) -> Iterator[nodes.TemplateData | nodes.Const]:
    """The strings in an expression that go to the output as they are."""
    inner: list[nodes.Node | None] = []
    if isinstance(node, nodes.TemplateData) or (isinstance(node, nodes.Const) and isinstance(node.value, str)):
        yield node
    elif isinstance(node, nodes.CondExpr):
        inner = [node.expr1, node.expr2]
    elif isinstance(node, nodes.Concat | nodes.Add):
        inner = list(node.iter_child_nodes())
    elif isinstance(node, nodes.Or):
        inner = [node.right]
    elif isinstance(node, nodes.Filter) and node.name in _PRINT_THEIR_ARGUMENTS:
        inner = list(node.args[:1])
    elif isinstance(node, nodes.Filter) and node.name == "replace":
        inner = list(node.args[1:2])
    for child in filter(None, inner):
        yield from _printed_literals(child)


def _own_literals(tree: nodes.Template) -> list[nodes.TemplateData | nodes.Const]:
    return [
        found for output in tree.find_all(nodes.Output) for node in output.nodes for found in _printed_literals(node)
    ]


def refuse_hidden_tokens(source: str, specials: Sequence[str]) -> None:
    """A string that is kept in a variable cannot be told from the corpus's, so a special token in it would be text."""
    for statement in _Environment().tree_of(source).find_all((nodes.Assign, nodes.For, nodes.Macro, nodes.With)):
        expressions = [child for child in statement.iter_child_nodes() if isinstance(child, nodes.Expr)]
        for expression in expressions:
            for literal in _kept_strings(expression):
                if token := next((token for token in specials if token in literal), None):
                    raise InputError(
                        f"the template keeps {token} in a variable, where it would stay ordinary text. "
                        "Write it outside of {{ }} and {% %}."
                    )


def _kept_strings(expression: nodes.Node) -> Iterator[str]:
    if isinstance(expression, nodes.List | nodes.Tuple | nodes.Dict | nodes.Pair):
        for child in expression.iter_child_nodes():
            yield from _kept_strings(child)
    yield from (literal.value for literal in _printed_literals(expression) if isinstance(literal, nodes.Const))


class RecordTemplate:
    """A compiled template. It is made and used where the sandbox's limits hold."""

    def __init__(self, source: str) -> None:
        environment = _Environment()
        tree = environment.tree_of(source)
        for literal in _own_literals(tree):
            key = "data" if isinstance(literal, nodes.TemplateData) else "value"
            if core := (text := getattr(literal, key)).strip():  # the marks go inside, so that trimming still works
                setattr(literal, key, text.replace(core, f"{_OPEN}{core}{_CLOSE}"))
        for joined in list(tree.find_all(nodes.Concat)):  # `a ~ b` prints its values too
            joined.nodes = [nodes.Filter(node, "string", [], [], None, None) for node in joined.nodes]
        self._template = environment.compiled(tree)

    def pieces(self, columns: Mapping[str, object], size: int) -> list[str]:
        variables = {name: _with_absent(value, name) for name, value in columns.items() if value is not None}
        try:
            with timed(size):
                first, *rest = _MARKS.split(render(self._template, variables, size))
        except RenderError as error:
            raise BadRecord(f"the template fails: {error}. Correct it, or the record") from None
        if rest[::2] != [_OPEN, _CLOSE] * (len(rest) // 4):
            raise BadRecord("the template cuts or copies its own text with a filter. Apply that to a column alone")
        return [first, *rest[1::2]]


def own_tokens(text: bytes, pieces: Sequence[str], tokens: re.Pattern[bytes]) -> list[tuple[int, int]]:
    """The spans of the tokens that the recipe has written. `text` may have been edited since `pieces` were made."""
    encoded = [piece.encode() for piece in pieces]
    bounds = list(accumulate(map(len, encoded)))
    written = list(zip(bounds[::2], bounds[1::2], strict=False))
    before = list(tokens.finditer(b"".join(encoded)))
    is_own = [any(start <= found.start() and found.end() <= stop for start, stop in written) for found in before]
    if not any(is_own):
        return []
    after = list(tokens.finditer(text))
    spelt = [found[0] for found in after]
    if spelt == [found[0] for found in before]:
        return [found.span() for found, own in zip(after, is_own, strict=True) if own]
    if spelt == [found[0] for found, own in zip(before, is_own, strict=True) if own]:
        return [found.span() for found in after]
    raise BadRecord(
        "`process` has changed the special tokens that the template wrote. "
        "Leave the field out of that operator's `fields`, or write the tokens in prefix and suffix."
    )


class TemplateComposer(Composer):
    """A text field's `template`. The detail is the text's pieces."""

    template: str

    def inputs(self) -> list[Wanted]:
        return inputs_of([self.template])

    def start(self, normalize: Edit) -> Compose:
        template, names = RecordTemplate(self.template), [str(want.column) for want in self.inputs()]

        def one(values: list[Any], size: int) -> tuple[str, object]:
            pieces = template.pieces(dict(zip(names, values, strict=True)), size)
            return normalize("".join(pieces)), pieces

        return one
