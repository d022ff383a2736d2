"""Asking the Hugging Face hub, through its client and that client's cache, and what each failure means."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    list_repo_tree,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from tokenmill.core.errors import InputError, TokenmillError, TransientError
from tokenmill.core.storage.faults import as_user_error
from tokenmill.core.storage.folder import home
from tokenmill.core.storage.store import digest_of_json
from tokenmill.core.storage.urls import redact

TIMEOUT = 30

_NOT_FOUND = 404
_TRY_LATER = (408, 425, 429)
_USUAL_FILES = ("tokenizer.json", "vocab.txt")


class Refused(InputError):
    """The hub's answer that it has no such thing for us. Unlike no answer, it overrules what a cache remembers."""


class _NoSuchFile(Refused):
    """The answer that a file is absent, which a mirror also gives for a model that is."""


@contextmanager
def asking(name: str, revision: str | None) -> Iterator[None]:
    """Word whatever the client raises about a model. Only a fault that can pass becomes a TransientError."""
    try:
        with as_user_error(), _refusals(name, revision):
            yield
    except InputError:
        raise
    except TokenmillError as error:
        kind = TransientError if isinstance(error, TransientError) else TokenmillError
        message = f"{name}: cannot get it from the Hugging Face hub. {' '.join(str(error).split())}"
        raise kind(f"{redact(message)} Or use a copy in a folder.") from None


@contextmanager
def _refusals(name: str, revision: str | None) -> Iterator[None]:
    try:
        try:
            yield
        except LocalEntryNotFoundError as error:  # it says only that the cache did not make up for its cause
            raise error.__cause__ or error from None
    except HFValidationError:
        raise Refused(f"{name}: neither a folder nor a model's name. Write owner/model, or give a path.") from None
    except OfflineModeIsEnabled:
        raise InputError(
            f"{name}: it is not in the hub's cache, and HF_HUB_OFFLINE is set. Unset it, or use a copy in a folder."
        ) from None
    except HfHubHTTPError as error:
        if (status := error.response.status_code) >= 500 or status in _TRY_LATER:
            raise
        of_file = status == _NOT_FOUND and not isinstance(error, RepositoryNotFoundError | RevisionNotFoundError)
        at = f" at the revision {revision}" if revision else ""
        raise (_NoSuchFile if of_file else Refused)(
            f"{name}: the Hugging Face hub shows no such model{at} (it answers {status}). Check the name. For a "
            "private or gated model, set HF_TOKEN to the token of an account that may read it."
        ) from None


def read_file(name: str, revision: str | None, file: str) -> bytes | None:
    """A file of a model, or None if it has none. When the hub does not answer, what it last said stands."""
    absence = _absence(name, revision, file)
    try:
        with asking(name, revision):
            # The download alone would retry an unreachable hub for half a minute, inside each of our own retries.
            get_hf_file_metadata(hf_hub_url(name, file, revision=revision), timeout=TIMEOUT)
            return Path(hf_hub_download(name, file, revision=revision)).read_bytes()
    except _NoSuchFile:
        _remember(absence)
        return None
    except Refused:
        raise
    except TokenmillError:
        if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
            return Path(cached).read_bytes()
        if cached is None and not absence.exists() and _offline_copy(name, revision) is None:
            raise
        return None


def list_folder(name: str, revision: str | None, folder: str) -> list[str]:
    """The paths in a folder of a model, which need not exist."""
    absence = _absence(name, revision, folder)
    try:
        with asking(name, revision):
            return [entry.path for entry in list_repo_tree(name, folder, revision=revision)]
    except _NoSuchFile:
        _remember(absence)
        return []
    except Refused:
        raise
    except TokenmillError:
        if copy := _offline_copy(name, revision):
            return [f"{folder}/{path.name}" for path in (copy / folder).glob("*")]
        if not absence.exists():
            raise
        return []


def _offline_copy(name: str, revision: str | None) -> Path | None:
    """Under HF_HUB_OFFLINE the files in the client's cache are all that a model has, as they are for transformers."""
    if not constants.HF_HUB_OFFLINE:
        return None
    cached = (try_to_load_from_cache(name, file, revision=revision) for file in _USUAL_FILES)
    return next((Path(path).parent for path in cached if isinstance(path, str)), None)


def _absence(name: str, revision: str | None, path: str) -> Path:
    """An empty file that records the hub's answer. The client's cache does not, for a mirror or a folder."""
    return home() / "models" / "absent" / digest_of_json([name, revision, path])


def _remember(absence: Path) -> None:
    with suppress(OSError):
        absence.parent.mkdir(parents=True, exist_ok=True)
        absence.touch()
