"""A run as the UI has it: the fields of its form, what the server may show of them, and its name."""

import os
import re
from collections.abc import Mapping
from typing import Any

from prefect.context import FlowRunContext
from pydantic import BaseModel

from tokenmill.core.display import literal
from tokenmill.core.errors import InputError
from tokenmill.core.storage.urls import is_url, redact
from tokenmill.recipe.reading import read_recipe
from tokenmill.service.pools import BUILD_FLOW

_MOST_SHOWN = 100
_HIDDEN = "***"
_SETS_ARGS = re.compile(r"(\s*process[^=:]*\.args\b[^=:]*[=:]|\s*process[^=:]*[=:](?=.*\bargs\b)).*", re.DOTALL)
_OPTION = re.compile(r"(?<![\w-])--(set|force|refit|rehash|store|cluster|workers|device)(?![\w-])")


def in_form_terms(message: str) -> str:
    """A message for a run's page, where each option of the command line is followed by its field of the form."""
    context = FlowRunContext.get()
    if not (context and context.flow and context.flow.name == BUILD_FLOW):
        return message
    return _OPTION.sub(lambda found: f"{found[0]} ({_title(found[1])} in the run form)", message)


def _title(option: str) -> str:
    return "Overrides" if option == "set" else option.title()


def refuse_relative_folders(parameters: Mapping[str, Any]) -> None:
    """For a deployed run. Its worker starts it in a temporary folder, and deletes that afterwards."""
    folders = {"Store": parameters.get("store") or os.environ.get("TOKENMILL_STORE")}
    if isinstance(keys := parameters.get("recipe"), Mapping):
        folders["output"] = os.path.expanduser(read_recipe(keys, parameters.get("overrides", ())).recipe.output)
    for name, folder in folders.items():
        if folder and not is_url(folder) and not os.path.isabs(folder):
            raise InputError(
                f"{name}: {folder} is a relative path, and a deployed run starts in a temporary folder, which is then "
                "deleted. Give an absolute path, or a URL."
            )


def plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def without_secrets(text: str) -> str:
    """Without a URL's credentials, or the value of an override that sets a function's `args`."""
    sets_args = _SETS_ARGS.fullmatch(text)
    return redact(sets_args[1] + _HIDDEN if sets_args else text)


def shown(value: object) -> object:
    """Without secrets, and with long lists cut, since a server takes only 512 KiB."""
    match plain(value):
        case str(text):
            return literal(without_secrets(text), lines=True)
        case BaseModel() as model:
            return shown(model.model_dump(mode="json"))
        case dict(keys):
            return {str(key): _HIDDEN if key == "args" and item else shown(item) for key, item in keys.items()}
        case [*items]:
            more = [f"and {len(items) - _MOST_SHOWN:,} more"] if len(items) > _MOST_SHOWN else []
            return [*map(shown, items[:_MOST_SHOWN]), *more]
        case None | bool() | int() | float():
            return value
    return f"<{type(value).__name__}>"
