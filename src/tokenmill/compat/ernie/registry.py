"""The classes that a config can name. A name is only ever looked up, never imported."""

from collections.abc import Callable, KeysView
from functools import partial
from typing import Any, TypeVar, overload

from tokenmill.core.errors import InputError

C = TypeVar("C", bound=Callable[..., Any])


class _Unregistered(InputError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes


class Registry:
    def __init__(self, role: str) -> None:
        self._role = role
        self._classes: dict[str, Any] = {}

    @overload
    def register(self, param: str) -> Callable[[C], C]: ...
    @overload
    def register(self, param: C) -> C: ...
    def register(self, param: Any) -> Any:
        """`@register` uses the class's name, and `@register("name")` another. The last class given a name has it."""
        return partial(self._add, param) if isinstance(param, str) else self._add(param.__name__, param)

    def _add(self, name: str, made: C) -> C:
        self._classes[name] = made
        return made

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._classes:
            raise _Unregistered(
                f"No {self._role} is registered as {name!r}. Choose from {', '.join(sorted(self._classes))}, "
                f"or register your own with @RegisterSet.{self._role}.register."
            )
        return self._classes[name]

    def __contains__(self, name: object) -> bool:
        return name in self._classes

    def keys(self) -> KeysView[str]:
        return self._classes.keys()


class RegisterSet:
    tokenizer = Registry("tokenizer")
    field_reader = Registry("field_reader")
    data_set_reader = Registry("data_set_reader")
