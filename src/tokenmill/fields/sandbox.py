"""Running a Jinja template that may be anyone's: in Jinja's sandbox, with limits on its time, memory and output.

The limits rest on signals and on the process's own memory, so rendering is done through `in_process`.
"""

import json
import re
import resource
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import BuiltinMethodType
from typing import Any

import psutil
from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokenmill.core.errors import InputError

SECONDS = 5.0
"""The CPU time that one record gets, and once more for every megabyte of it."""
MEMORY = 1 << 30
_LEAST_OUTPUT, _OUTPUT_PER_BYTE = 1 << 20, 100

_OF_DICT = frozenset(dir(dict))
# The sandbox allows these too, but its checks take longer than all the rest of a rendering.
_HARMLESS: dict[type, set[str]] = {
    LoopContext: {"first", "last", "index", "index0", "length"},
    str: {"startswith", "endswith", "strip", "lstrip", "rstrip", "split"},
    dict: {"get", "items"},
}
_NOT_ASCII = re.compile("[^\0-\x7f\ud800-\udfff]")  # lone surrogates are our own marks, which no input can hold
_REPLACE = "Correct the template, or use another."


class LimitError(InputError):
    """A template has passed a limit or tried to leave the sandbox. That fails the run, whichever record it was on."""


class RenderError(Exception):
    """A template has refused a record, or failed on it."""


class _Late(BaseException):
    """It is no Exception, since Jinja swallows those while it works out constants."""


class _Namespace(Namespace):
    """Python looks some names with underscores up on the object, so a template must not set them."""

    def __init__(*arguments: Any, **names: Any) -> None:
        self, *given = arguments
        Namespace.__init__(self)
        for name, value in dict(*given, **names).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold {name!r}")
        Namespace.__setitem__(self, name, value)


class _Dict:
    """What `dict` does, without the class itself."""

    def __call__(*arguments: Any, **names: Any) -> dict[Any, Any]:
        return dict(*arguments[1:], **names)

    def fromkeys(self, keys: Any, value: object = None) -> dict[Any, Any]:
        return dict.fromkeys(keys, value)


def to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
    default: Callable[[object], object] | None = None,
) -> str:
    """Unlike Jinja's own `tojson`, it escapes no HTML and sorts no keys."""
    text = json.dumps(
        value, ensure_ascii=False, indent=indent, separators=separators, sort_keys=sort_keys, default=default
    )
    return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text) if ensure_ascii else text


class Sandbox(ImmutableSandboxedEnvironment):
    """An environment with nothing in it that is random, or that gives a template one of Python's classes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_extension("jinja2.ext.loopcontrols")
        self.filters["tojson"] = to_json
        self.globals.update(dict=_Dict(), namespace=_Namespace)
        del self.globals["lipsum"], self.filters["random"]

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _OF_DICT:  # most look-ups, which Jinja would try as attributes first
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if attribute in _HARMLESS.get(type(obj), ()):
            return getattr(obj, attribute)
        if (
            type(obj) is _Namespace
            and not attribute.startswith("_")
            and (held := getattr(obj, attribute, None)) is not None
        ):
            return held
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *arguments: Any, **names: Any) -> Any:
        if type(function) is BuiltinMethodType and function.__name__ in _HARMLESS.get(type(function.__self__), ()):
            names.pop("_loop_vars", None), names.pop("_block_vars", None)
            return function(*arguments, **names)
        return super().call(context, function, *arguments, **names)

    def tree_of(self, source: str) -> nodes.Template:
        """Parsing runs none of a template, so it needs no limits."""
        with _refusing_invalid():
            return self.parse(source)

    def compiled(self, tree: nodes.Template) -> Template:
        with _refusing_invalid(), timed(0):
            template = self.from_string(tree)
        template.globals = dict(template.globals)  # a ChainMap, which is slow to copy for each record
        return template


@contextmanager
def _refusing_invalid() -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as error:
        raise InputError(f"not a valid template: line {error.lineno}: {error.message} {_REPLACE}") from None
    except (RecursionError, SyntaxError):
        raise InputError(f"not a valid template: it is nested too deeply. {_REPLACE}") from None


@contextmanager
def limited() -> Iterator[None]:
    """The setting in which templates are compiled and rendered. Only Linux enforces the limit on memory."""

    def stop(*_: object) -> None:
        raise _Late

    soft, hard = before = resource.getrlimit(resource.RLIMIT_AS)
    most = psutil.Process().memory_info().vms + MEMORY
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))
    handler = signal.signal(signal.SIGPROF, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextmanager
def timed(size: int) -> Iterator[None]:
    """The work on one record of this many bytes."""
    seconds = SECONDS * (1 + size / 1e6)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _Late:
        raise LimitError(f"the template has not finished after {seconds:.0f} seconds. {_REPLACE}") from None
    except MemoryError:
        raise LimitError(f"the template takes more than {MEMORY >> 20:,} MiB of memory. {_REPLACE}") from None


def render(template: Template, variables: Mapping[str, Any], size: int) -> str:
    """The text for a record of this many bytes."""
    try:
        # Template.render would rewrite every traceback, which takes far longer than rendering.
        text = "".join(template.root_render_func(template.new_context({**template.globals, **variables}, shared=True)))
    except SecurityError as error:
        raise LimitError(f"the template does what the sandbox forbids: {error}. {_REPLACE}") from None
    except MemoryError:
        raise
    except Exception as error:  # a template can raise whatever Python's operators do
        cause = " ".join(str(error).encode(errors="ignore").decode().split()).rstrip(".")[:300]
        raise RenderError(cause if isinstance(error, TemplateError) else f"{type(error).__name__}: {cause}") from None
    if len(text) > (most := _LEAST_OUTPUT + _OUTPUT_PER_BYTE * size):
        raise LimitError(f"the template writes over {most:,} characters for a record of {size:,} bytes. {_REPLACE}")
    return text
