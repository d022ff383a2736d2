"""Where an output's store is by default.

That is `.store` inside the output. But a store holds the text as it was loaded, so that of a recipe with `pii` lies
beside the output, as `<output>.store`. Copying or sharing the output then gives no unmasked text away.

A variant shares the store of its base. The store then lists it among its *users*, and it has a file that names the
store, so that `gc` on either knows of the other. On a disk both are relative paths, so the two can be moved together.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import PARTIAL, Folder, LocalFolder, digest_of
from tokenmill.core.storage.store import DEFAULT_STORE
from tokenmill.core.storage.urls import resolve
from tokenmill.releases.leases import leases
from tokenmill.releases.output import locked

_REMEDY = "Give --store a folder or URL outside the output."
_USERS = "users/v1"
_SHARED = ".shared.json"


class _Link(Frozen):
    """Another folder: its URL, or its path from an output."""

    version: int = 1
    to: str

    @classmethod
    def between(cls, output: Folder, other: Folder) -> "_Link":
        if not isinstance(other, LocalFolder):
            return cls(to=str(other))
        return cls(to=os.path.relpath(os.path.realpath(other.url), os.path.realpath(output.url)))

    def followed_from(self, output: Folder) -> Folder:
        return Folder.at(resolve(self.to, os.path.realpath(output.url)))


def masked_kinds(recipe: Mapping[str, Any]) -> set[str]:
    """The kinds of address that a stored recipe's `pii` masks."""
    return {kind for step in recipe.get("process") or () if step["kind"] == "pii" for kind in step["kinds"]}


def store_inside(output: Folder) -> Folder:
    return Folder.at(output.locate(DEFAULT_STORE))


def store_beside(output: Folder) -> Folder:
    if "/" not in output.url.rpartition("://")[2].rstrip("/"):  # that would be the name of another bucket
        raise InputError(
            f"{output}: with `pii` the store lies beside the output, but this is a whole bucket. {_REMEDY}"
        )
    return Folder.at(output.url.rstrip("/") + DEFAULT_STORE)


def is_empty(store: Folder) -> bool:
    return next(store.walk(""), None) is None


def store_in_use(output: Folder, *, has_pii: bool) -> Folder | None:
    """The store that an output has of its own, or will have. None if it cannot have one."""
    inside = store_inside(output)
    try:
        beside = store_beside(output)
    except InputError:
        return None if has_pii else inside
    return beside if has_pii or (is_empty(inside) and not is_empty(beside)) else inside


def can_share(store: Folder | None, output: Folder, *, has_pii: bool) -> bool:
    """An output that has a store keeps it. Workers that reach a URL may not reach a disk, so the two do not mix."""
    if store is None or isinstance(store, LocalFolder) != isinstance(output, LocalFolder):
        return False
    if has_pii and store.url == store_inside(_owner_of(store)).url:
        return False
    if isinstance(store, LocalFolder):
        nearest = next(path for path in (Path(store.url), *Path(store.url).parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            return False
    own = store_in_use(output, has_pii=has_pii)
    return is_empty(store_inside(output)) and (own is None or is_empty(own))


def _owner_of(store: Folder) -> Folder:
    return Folder.at(store.url.removesuffix(DEFAULT_STORE).rstrip("/") or "/")


def name_in(store: Folder, output: Folder) -> str:
    """What a store calls an output that shares it."""
    return digest_of(_Link.between(_owner_of(store), output).to.encode(errors="replace"))


def share(store: Folder, output: Folder) -> None:
    """Note on both sides that an output uses another's store."""
    owner = _owner_of(store)
    with locked(owner):  # a `gc` that has not seen this user ends first
        store.write(f"{_USERS}/{name_in(store, output)}", [_Link.between(owner, output).model_dump_json().encode()])
    output.write(_SHARED, [_Link.between(output, store).model_dump_json().encode()])


def _read_links(folder: Folder, paths: Iterable[str]) -> Iterator[_Link]:
    for path in paths:
        with suppress(FileNotFoundError, ValidationError):  # the next build of that user writes it again
            yield _Link.model_validate_json(bytes(folder.read(path)))


def shared_by(output: Folder) -> list[Folder]:
    """The other output's store that this one was last built with, if any."""
    return [link.followed_from(output) for link in _read_links(output, [_SHARED])]


def users_of(store: Folder) -> list[Folder]:
    """The outputs that are built with a store: the one that it belongs to, and its variants, as far as they exist."""
    if not store.url.endswith(DEFAULT_STORE):
        return []
    owner = _owner_of(store)
    links = _read_links(store, [entry.path for entry in store.walk(_USERS)])
    users = [owner, *(link.followed_from(owner) for link in links)]
    return [user for user in users if not isinstance(user, LocalFolder) or os.path.isdir(user.url)]


def sharing_with(output: Folder, stores: Iterable[Folder]) -> list[Folder]:
    """The other outputs that use any of these stores."""
    users = {real_url(user): user for store in stores for user in users_of(store)}
    return [user for url, user in users.items() if url != real_url(output)]


def real_url(folder: Folder) -> str:
    return os.path.realpath(folder.url) if isinstance(folder, LocalFolder) else str(folder)


def move_out(output: Folder, store: Folder) -> None:
    """Make sure that a store can be written, and move to it whatever the store inside the output holds."""
    try:
        store.write(trial := f"{PARTIAL}{'0' * 32}", [b""])
        store.delete(trial)
    except (OSError, InputError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{store}: with `pii` the store lies here, but it cannot be written ({cause}). {_REMEDY}"
        ) from None
    if is_empty(old := store_inside(output)) or old.url == store.url:
        return
    with locked(output):
        if any(lease.held for user in users_of(old) for lease in leases(user)):
            raise TokenmillError(f"{output}: its store must move out, but a build is using it. Run again afterwards.")
        if isinstance(old, LocalFolder) and isinstance(store, LocalFolder):
            with suppress(OSError):  # the other is in use, or on another disk
                os.rename(old.url, store.url)
                return
        entries = list(old.walk(""))
        for entry in entries:
            if store.size(entry.path) != entry.size and PARTIAL not in entry.path:
                store.write(entry.path, [old.read(entry.path)])
        for entry in entries:
            old.delete(entry.path)
        if isinstance(old, LocalFolder) and not os.path.islink(old.url):
            shutil.rmtree(old.url)
