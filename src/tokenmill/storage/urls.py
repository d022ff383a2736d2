"""Telling URLs from paths, and keeping their credentials out of anything that is shown or stored."""

import os
import re

# People paste secret keys with their slashes unescaped, so all from a colon that starts no port up to an @ is secret.
_USER = re.compile(r"://(?:[^/\s:\[]*:(?!:|\d*/)[^\s@]*@)?(?:[^/\s]*@)?")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s=]*=[^\s'\"]*")


def is_url(path: str) -> bool:
    return "://" in path


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub("://", text))


def resolve(path: str, base: str) -> str:
    """A recipe's path as a URL or an absolute path. Relative ones start at the folder `base`."""
    return path if is_url(path) else os.path.normpath(os.path.join(base, os.path.expanduser(path)))
