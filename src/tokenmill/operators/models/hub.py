"""A model on the Hugging Face hub, through its client and that client's cache."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, model_info

from tokenmill.core.errors import TokenmillError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import home
from tokenmill.core.storage.hub import TIMEOUT, Refused, asking
from tokenmill.core.storage.store import digest_of_json
from tokenmill.operators.models.copies import Copy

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
        with asking(self.location, self.commit):
            return Path(hf_hub_download(self.location, name, revision=self.commit))

    def sha256(self, name: str) -> str:
        return self.hashes.get(name) or super().sha256(name)


def current(name: str, revision: str | None) -> HubCopy:
    """What a name stands for now, or when the hub last answered. Its digest needs no download of the weights."""
    try:
        listing = _list(name, revision)
    except Refused:
        raise
    except TokenmillError:
        if (remembered := _recall(name, revision)) is None:
            raise
        listing = remembered
    return HubCopy(name, frozenset(listing.files), listing.commit, listing.files)


def pinned(name: str, commit: str) -> HubCopy:
    """The model at a commit. Its digest is that of the files on this machine, whatever the hub says."""
    listing = _recall(name, commit) or _list(name, commit)
    return HubCopy(name, frozenset(listing.files), commit, {})


def _list(name: str, revision: str | None) -> Listing:
    with asking(name, revision):
        info = model_info(name, revision=revision, files_metadata=True, timeout=TIMEOUT)
        files = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in info.siblings or ()}
        for file in [file for file, known in files.items() if file.endswith(".safetensors") and not known]:
            # Some mirrors list no hashes, but give them as ETags.
            tag = get_hf_file_metadata(hf_hub_url(name, file, revision=info.sha), timeout=TIMEOUT).etag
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
