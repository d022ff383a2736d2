"""The errors that reach users as one message. Anything else is a bug, and keeps its traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class TokenmillError(Exception):
    """A failure whose message is all a user needs. The command line exits with status 1."""


class InputError(TokenmillError, ValueError):
    """A bad recipe or bad input: `file:line: cause. Remedy.` Never retried; exit status 2."""


class RecordError(InputError):
    """Bad input in one row of a column, raised where files and lines are unknown. The step names its origin."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"document {self.row}: {self.cause}"


class TransientError(TokenmillError):
    """A fault that can pass, such as an unreachable hub. Tasks retry it."""


class DamagedError(TokenmillError):
    """A stored file is missing, or no longer has the content that was recorded for it."""


class MissingError(DamagedError):
    """A stored file is missing, or has another size. That can be found out about others without reading them."""


def require(extra: str, *modules: str, purpose: str) -> None:
    """Fail, without importing anything, unless the modules of an extra are installed."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"{purpose} needs {module}, which is missing. Install tokenmill again with the extra {extra}: "
                f'pip install ".[{extra}]" in a clone, or "tokenmill[{extra}] @ URL" with a git or wheel URL.'
            )


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that a mistyped word most likely meant."""
    return next(iter(get_close_matches(word, list(choices), n=1, cutoff=0.6)), None)
