"""A model on the Hugging Face hub, through its client and that client's cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, model_info
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from tokenmill.errors import InputError, TransientError
from tokenmill.frozen import Frozen
from tokenmill.operators.models.copies import Copy
from tokenmill.storage.folder import home
from tokenmill.storage.store import digest_of_json
from tokenmill.storage.urls import redact

_PASSING = (408, 425, 429)
_TIMEOUT = 30
_SHA256 = re.compile(r"[0-9a-f]{64}")


class Listing(Frozen):
    """A commit's files, each with its hash if the hub tells it."""

    commit: str
    files: dict[str, str | None]


@dataclass
class HubCopy(Copy):
    commit: str
    hashes: dict[str, str | None]

    def path(self, name: str) -> Path:
        with _asking(self.location, self.commit):
            return Path(hf_hub_download(self.location, name, revision=self.commit))

    def sha256(self, name: str) -> str:
        return self.hashes.get(name) or super().sha256(name)


def current(name: str, revision: str | None) -> HubCopy:
    """What a name stands for now, or when the hub last answered. Its digest needs no download of the weights."""
    try:
        listing = _list(name, revision)
    except TransientError:
        if (remembered := _recall(name, revision)) is None:
            raise
        listing = remembered
    return HubCopy(name, frozenset(listing.files), listing.commit, listing.files)


def pinned(name: str, commit: str) -> HubCopy:
    """The model at a commit. Its digest is that of the files on this machine, whatever the hub says."""
    listing = _recall(name, commit) or _list(name, commit)
    return HubCopy(name, frozenset(listing.files), commit, {})


@contextmanager
def _asking(name: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except HFValidationError:
        raise InputError(f"{name} is neither a folder nor a model's name. Write owner/model, or a path.") from None
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else 500
        if status < 500 and status not in _PASSING:
            at = f" at the revision {revision}" if revision else ""
            raise InputError(
                f"{name} is not a folder, and the Hugging Face hub shows no such model{at}. "
                "Check the name. For a private or gated model, set HF_TOKEN."
            ) from None
        reason = redact(str(error).partition("\n")[0].rstrip("."))
        raise TransientError(
            f"{name}: cannot get it from the Hugging Face hub ({reason}). Check the network, or use a copy in a folder."
        ) from None


def _list(name: str, revision: str | None) -> Listing:
    with _asking(name, revision):
        info = model_info(name, revision=revision, files_metadata=True, timeout=_TIMEOUT)
        files = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in info.siblings or ()}
        for file in [file for file, known in files.items() if file.endswith(".safetensors") and not known]:
            # Some mirrors list no hashes, but give them as ETags.
            tag = get_hf_file_metadata(hf_hub_url(name, file, revision=info.sha), timeout=_TIMEOUT).etag
            files[file] = tag if tag and _SHA256.fullmatch(tag) else None
        listing = Listing.model_validate({"commit": info.sha, "files": files})
    for known_as in {revision, listing.commit}:
        with suppress(OSError):
            (path := _memory(name, known_as)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(listing.model_dump_json(), "utf-8")
    return listing


def _recall(name: str, revision: str | None) -> Listing | None:
    """The client's cache cannot stand in for a listing: it does not know which of a model's files it lacks."""
    with suppress(OSError, ValueError):
        return Listing.model_validate_json(_memory(name, revision).read_bytes())
    return None


def _memory(name: str, revision: str | None) -> Path:
    return home() / "models" / "v1" / digest_of_json([name, revision])
