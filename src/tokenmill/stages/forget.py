"""Forgetting records for good, in an order that a kill cannot spoil.

1. They go on the output's list, which every build obeys from then on.
2. A build publishes a release without them. The caller runs it, within `listed`.
3. `sweep` removes the releases that held them, manifests first, and then every file that no other release needs.
4. `search` looks for them in what is left.

The current release is never removed, and each move finds what is still to do. So a second run finishes a first.
"""

import html
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np

from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage.folder import Folder, LocalFolder
from tokenmill.core.storage.store import OBJECTS
from tokenmill.core.storage.texts import decompressed
from tokenmill.core.threads import in_threads
from tokenmill.releases import gc
from tokenmill.releases.holdings import Holdings, spellings_of
from tokenmill.releases.leases import leases
from tokenmill.releases.listing import read_published
from tokenmill.releases.output import TRAINED
from tokenmill.releases.publish import flush
from tokenmill.releases.stores import real_url, sharing_with
from tokenmill.shards.ledger import FORGOTTEN
from tokenmill.shards.manifest import RELEASES, Manifest, find_manifest, read_manifest, stored_releases
from tokenmill.stages.build import Build
from tokenmill.stages.survey import Doomed, Request, Survey

_LINKED = re.compile(rf"{RELEASES}/\w+/\w[\w.-]*/")
"""The files that are only links to those in `shards/`."""


@dataclass(frozen=True)
class Searched:
    """So many `releases` and `files` were searched, and each of `left` says where something was still found."""

    releases: int
    files: int
    left: list[str]


class Forgetting:
    """One request to forget. Making it changes nothing, and refuses all that can be refused."""

    def __init__(self, build: Build, request: Request) -> None:
        self.build, self.request, self.output = build, request, build.store.output
        read_manifest(self.output)
        own = gc.own_stores(self.output, stored_releases(self.output))
        self.stores = list({real_url(store): store for store in (*own, build.store.folder)}.values())
        self._survey = Survey(build, self.stores)
        self.doomed: Doomed = self._survey.doomed(request)
        self._text = request.text and self._survey.current.search.as_loaded(request.text)
        self._sharing = sharing_with(self.output, self.stores)
        others = [(other, release) for other in self._sharing for release in stored_releases(other)]
        self._spared = [one for one in others if self._is_known_to_lack(*one)]
        self.others = list(
            dict.fromkeys(str(other) for other, release in others if (other, release) not in self._spared)
        )
        """The outputs that share a store, and may hold the records. They lose those steps, but keep their releases."""

    def _is_known_to_lack(self, output: Folder, release: str) -> bool:
        """A release's steps stay in a shared store only if all that it loaded is there to be looked through."""
        manifest, listed = read_manifest(output, release), self.doomed.listed
        stored = self._survey.stored(output, release)
        if not stored.is_searchable or stored.count < manifest.ledger.records.read:
            return False
        return not stored.has_any(listed, self._text) and not Holdings(output, manifest).has_any(listed)

    @property
    def replaces_current(self) -> bool:
        return self._survey.current.release in self.doomed.releases

    @property
    def may_move_a_cut(self) -> bool:
        """Whether the recipe keeps a share or a count of the records, which it will choose again among the rest."""
        ranks = any(one.operator.ranking() for one in self.build.schema.operations)
        return ranks or any(source.take for source in self.build.recipe.sources)

    def others_moved(self, release: str) -> tuple[int, int]:
        """How many records that were not forgotten the new release newly drops, and newly keeps. Ask before `sweep`."""
        new = Holdings(self.output, read_manifest(self.output, release))
        before, after = self._survey.current.kept_places(), new.kept_places()
        return len(set(np.setdiff1d(before, after).tolist()) - new.forgotten.keys()), len(np.setdiff1d(after, before))

    @contextmanager
    def listed(self) -> Iterator[None]:
        """Put the records on the list, for a build. If that is refused as bad input, they come off it again."""
        with gc.all_locked(self.output):
            self._require_unchanged(self._survey.current.release)
            path = self.doomed.traces and self.doomed.traces.save(self.output)
            if path and isinstance(self.output, LocalFolder):
                flush([self.output.locate(path), self.output.locate(FORGOTTEN)])
        try:
            yield
        except InputError:
            if path and read_manifest(self.output).release == self._survey.current.release:
                self.output.delete(path)
            raise

    def sweep(self, release: str) -> list[str]:
        """Remove what was listed, once this release has been published without the records. Gives the releases."""
        with gc.all_locked(self.output):
            self._require_unchanged(release)
            self._require_without(current := read_manifest(self.output))
            entries, whole = gc.release_entries(self.output), set(stored_releases(self.output))
            kept = [*((self.output, name) for name in whole - set(self.doomed.releases)), *self._spared]
            manifests = [current, *filter(None, starmap(find_manifest, kept))]
            # The new release was built without the records. Another's steps stay only if they were looked through.
            clean = (one for one in kept if one == (self.output, release) or self._survey.stored(*one).is_searchable)
            steps = {key for one in clean for key in read_published(*one).steps}
            garbage = list(gc.unneeded(self.output, self.stores, manifests, steps, math.inf, math.inf, alone=True))
            # A folder without a manifest is what a killed run has left.
            going = {
                name: files for name, files in entries.items() if name in self.doomed.releases or name not in whole
            }
            gc.remove(self.output, going, garbage, current)
        return [name for name in self.doomed.releases if name in whole]

    def _require_unchanged(self, current: str) -> None:
        """A build that began earlier has not seen the list, and a release that came meanwhile was not searched."""
        for output in (self.output, *self._sharing):
            if any(lease.held for lease in leases(output)):
                raise TokenmillError(
                    f"{output}: a build is running here, or was killed in the last half hour on object storage. "
                    "No release was removed: run forget again afterwards."
                )
        surveyed = {one.release for one in (self._survey.current, *self._survey.earlier)}
        if read_manifest(self.output).release != current or set(stored_releases(self.output)) - {current} - surveyed:
            raise TokenmillError(f"{self.output}: its releases have changed meanwhile. None was removed: run again.")

    def _require_without(self, manifest: Manifest) -> None:
        before = self._survey.current.manifest
        is_as_listed = manifest.ledger.records.dropped.get(FORGOTTEN, 0) == self.doomed.records_read
        is_same_data = Holdings(self.output, manifest).files == self._survey.current.files
        if manifest.release in self.doomed.releases or not (is_as_listed and is_same_data):
            raise TokenmillError(
                f"{self.output}: release {manifest.release} is not {before.release} without the listed records. The "
                "recipe or a source may have changed meanwhile. No release was removed: run forget again."
            )

    def search(self) -> Searched:
        """Look in each release's records and its parts in the store, and for a text in the bytes of every file."""
        survey, listed, text = Survey(self.build, self.stores), self.doomed.listed, self._text
        left, releases = [], [survey.current, *survey.earlier]
        for one in releases:
            is_in_rows = one.has_any(listed) or (text and one.holding(text))
            if is_in_rows or survey.stored(self.output, one.release).has_any(listed, text):
                left.append(f"the records of release {one.release}")
        files = list(self._files([one.manifest for one in releases])) if text else []
        found = in_threads(lambda file: self.is_in(_content(*file)), files)
        left += [f"{folder}/{path}" for (folder, path), is_in in zip(files, found, strict=True) if is_in]
        return Searched(len(releases), len(files), left)

    @cached_property
    def _spellings(self) -> set[bytes]:
        texts = [text for text in (self.request.text, self._text) if text]
        in_pages = {html.escape(text, quote=False).replace("'", "&#39;").replace('"', "&#34;") for text in texts}
        return {spelling for text in {*texts, *in_pages} for spelling in spellings_of(text)}

    def is_in(self, content: bytes) -> bool:
        """Whether some bytes spell the text that is to be forgotten."""
        return any(spelling in content for spelling in self._spellings)

    def _files(self, manifests: Sequence[Manifest]) -> Iterator[tuple[Folder, str]]:
        """All but those of tokenizers, whose vocabulary the receipt names as out of reach."""
        saved = [
            file for one in manifests for tokenizer in one.tokenizers.values() for file in tokenizer.files.values()
        ]
        names = {name for file in saved for name in (file.path.rpartition("/")[2], file.digest)}
        outside = [store for store in self.stores if not store.url.startswith(f"{self.output.url}/")]
        for folder in (self.output, *outside):
            for path in (entry.path for entry in folder.walk("")):
                if not (_LINKED.match(path) or path.startswith(f"{TRAINED}/") or path.rpartition("/")[2] in names):
                    yield folder, path


def _content(folder: Folder, path: str) -> bytes:
    content = folder.read(path)
    return bytes(decompressed(content) if f"{OBJECTS}/" in path else content)
