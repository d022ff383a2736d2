"""Where an output's store is by default.

That is `.store` inside the output. But a store holds the text as it was loaded, so that of a recipe with `pii` lies
beside the output, as `<output>.store`. Copying or sharing the output then gives no unmasked text away.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage.folder import PARTIAL, Folder, LocalFolder
from tokenmill.core.storage.store import DEFAULT_STORE
from tokenmill.releases.leases import leases
from tokenmill.releases.output import locked

_REMEDY = "Give --store a folder or URL outside the output."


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
        if any(lease.held for lease in leases(output)):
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
