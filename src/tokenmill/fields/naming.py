"""The templates of a source's `set`, which see `file`: a file's name, as `trace` gives it."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import StrictUndefined, nodes

from tokenmill.core.errors import InputError
from tokenmill.fields.sandbox import RenderError, Sandbox, limited, render, timed


def is_template(value: object) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def check_template(source: str) -> None:
    """It runs none of the template."""
    sandbox = Sandbox()
    names = list(sandbox.tree_of(source).find_all(nodes.Name))
    own = {name.name for name in names if name.ctx != "load"} | {"file", "loop", *sandbox.globals}
    if unknown := sorted({name.name for name in names} - own):
        raise InputError(f"such a template sees only `file`, not {unknown[0]!r}. Write one like {{{{ file }}}}")


def filled_in(values: Mapping[str, Any], files: Sequence[str]) -> list[dict[str, Any]]:
    """The values for each file. To be called through `in_process`."""
    filled = [dict(values) for _ in files]
    with limited():
        sandbox = Sandbox(undefined=StrictUndefined)
        for name in (name for name, value in values.items() if is_template(value)):
            template = sandbox.compiled(sandbox.tree_of(values[name]))
            for file, own in zip(files, filled, strict=True):
                try:
                    with timed(0):
                        own[name] = render(template, {"file": file}, 0)
                except (RenderError, InputError) as error:
                    cause = str(error).rstrip(".")
                    raise InputError(f"{file}: set.{name} fails on this name: {cause}. Correct it.") from None
    return filled
