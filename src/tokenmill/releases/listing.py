"""The releases that an output holds, and the one that a build goes on from."""

from contextlib import suppress

from pydantic import ValidationError

from tokenmill.core.errors import InputError
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import Folder, digest_of
from tokenmill.shards.manifest import RELEASES, DamagedManifestError, Manifest, find_manifest, stored_releases
from tokenmill.shards.release_folders import CURRENT, PUBLISHED


class Published(Frozen):
    """A release's `published.json`: when it was last made current, and the keys of its steps, which `gc` keeps."""

    version: int = 1
    time: float
    steps: tuple[str, ...]


def read_published(output: Folder, release: str) -> Published:
    with suppress(FileNotFoundError, ValidationError):
        return Published.model_validate_json(bytes(output.read(f"{RELEASES}/{release}/{PUBLISHED}")))
    return Published(time=0, steps=())


def previous_release(output: Folder, *, refit: bool) -> tuple[Manifest | None, bool]:
    """The current release. If its manifest is lost or damaged, the newest whole one and True, so that the ids stay.

    A build that cannot keep the ids of a release that was current is refused, unless it was asked to `refit`.
    """
    fault = f"{output}: the last release has lost its manifest. Put it back from a backup."
    try:
        if current := find_manifest(output):
            return current, False
    except DamagedManifestError as error:
        if not stored_releases(output):
            raise  # perhaps someone else's file
        fault = str(error)
    newest = _newest_whole(output)
    if output.size(f"{CURRENT}/{PUBLISHED}") is None:  # on object storage, or in a copy without links
        can_keep_ids = newest is not None or not stored_releases(output)
    else:
        can_keep_ids = newest is not None and _has_current_tokenizers(output, newest)
    if can_keep_ids or refit:
        return newest, True
    raise InputError(
        f"{fault} Or keep its ids in another output, with `tokenizer: {{path: {output}/{CURRENT}/tokenizer}}`."
    )


def _newest_whole(output: Folder) -> Manifest | None:
    for release in sorted(stored_releases(output), key=lambda release: -read_published(output, release).time):
        with suppress(DamagedManifestError):
            return find_manifest(output, release)
    return None


def _has_current_tokenizers(output: Folder, manifest: Manifest) -> bool:
    """Whether a release's tokenizers are the ones in `current/`, whose manifest cannot tell."""
    files = {
        f"{name}/{suffix}": file for name, one in manifest.tokenizers.items() for suffix, file in one.files.items()
    }
    try:
        return all(digest_of(output.read(f"{CURRENT}/{name}")) == file.digest for name, file in files.items())
    except FileNotFoundError:
        return False
