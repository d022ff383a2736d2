"""Telling URLs from paths, and keeping their credentials out of anything that is shown or stored."""

import os
import re
from urllib.parse import unquote

# People paste secret keys with their slashes unescaped, so all from a colon that starts no port up to an @ is secret.
_USER = r"://(?:[^/\s:\[]*:(?!:|\d*/)[^\s@]*@)?(?:[^/\s]*@)?"
# Azure's URLs have the container where others have the user: abfs://box@account.dfs.core.windows.net/path.
_CONTAINER = r"\b(?:abfss?|wasbs?|az)://[a-z0-9$-]{3,63}@(?=[\w.-]+(?:[/\s'\"?]|:\s|$))"
_CREDENTIALS = re.compile(f"({_CONTAINER})|{_USER}")
# Only on the web is every question mark a query's. In object storage it may be a glob's.
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]+|(://[^\s?]*)\?[^\s=]*=[^\s'\"]*")
_FILE = re.compile(r"file://(localhost(?=/))?")


def is_url(path: str) -> bool:
    return "://" in path


def is_on_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def is_on_hub(path: str) -> bool:
    return path.startswith("hf://")


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1\2", _CREDENTIALS.sub(lambda found: found[1] or "://", text))


def without_file_scheme(path: str) -> str:
    """`file:///my%20data` is `/my data`, unless `/my%20data` exists. Any other path or URL stays as it is."""
    if not (scheme := _FILE.match(path)):
        return path
    path = path[scheme.end() :]
    return path if os.path.lexists(re.split(r"/[^/]*[*?\[]", path)[0]) else unquote(path)


def resolve(path: str, base: str) -> str:
    """A recipe's path as a URL or an absolute path. Relative ones start at the folder `base`."""
    path = without_file_scheme(path)
    return path if is_url(path) else os.path.normpath(os.path.join(base, os.path.expanduser(path)))
