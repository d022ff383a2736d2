"""An output's releases in the order that they were published, and which one came before which."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tokenmill.core.display import aligned
from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.announcement import Announcement, find_announcement
from tokenmill.releases.listing import read_published
from tokenmill.shards.manifest import DamagedManifestError, find_manifest, read_manifest, stored_releases
from tokenmill.shards.release_folders import locate


@dataclass(frozen=True)
class Timeline:
    """The announcement of each release that an output still has, newest first."""

    output: Folder
    current: str | None
    announcements: dict[str, Announcement]

    @classmethod
    def at(cls, path: str) -> "Timeline":
        """`path` is an output, or one of its releases' folders."""
        output = Folder.at(path)
        if not stored_releases(output):
            output, _, is_copy = locate(path)
            if is_copy:
                raise InputError(f"{output}: this is a copy of one release. Give the output that it was copied from.")
        times = {release: read_published(output, release).time for release in stored_releases(output)}
        found, before = [], None
        for release in sorted(times, key=times.__getitem__):
            # An older version left no announcement, and could only ever replace the newest release.
            made_up = Announcement(release=release, replaces=before, changes=(), time=times[release], sent=True)
            found.append(find_announcement(output, release) or made_up)
            before = release
        current = None
        with suppress(DamagedManifestError):
            current = manifest.release if (manifest := find_manifest(output)) else None
        return cls(output, current, {one.release: one for one in sorted(found, key=lambda one: -one.time)})

    def before(self, release: str | None) -> str:
        """The release that this one replaced. If `gc` has removed that, the newest of those that are older."""
        release = release or read_manifest(self.output).release
        own = self.announcements.get(release)
        if own and own.replaces in self.announcements and own.replaces != release:
            return str(own.replaces)
        if older := [name for name, other in self.announcements.items() if own and other.time < own.time]:
            return older[0]
        others = ", ".join(name for name in self.announcements if name != release)
        remedy = f"Name one of {others}." if others else "`gc --keep` says how many releases stay."
        raise InputError(f"{self.output}: there is no release from before {release}. {remedy}")

    def entries(self) -> list[dict[str, Any]]:
        """What `releases --json` prints. One whose manifest is damaged has no counts."""
        entries = []
        for release, announcement in self.announcements.items():
            ledger = None
            with suppress(DamagedManifestError):
                ledger = read_manifest(self.output, release).ledger
            entries.append(
                {
                    "release": release,
                    "current": release == self.current,
                    "time": datetime.fromtimestamp(announcement.time, UTC).isoformat(timespec="seconds"),
                    "records": ledger and ledger.records.kept,
                    "tokens": ledger and ledger.tokens.written,
                    "replaces": announcement.replaces,
                    "changes": list(announcement.changes),
                }
            )
        return entries


def entry_lines(entries: list[dict[str, Any]]) -> list[str]:
    rows: list[tuple[object, ...]] = [("", "release", "published (UTC)", "records", "tokens", "what changed")]
    for entry in entries:
        first, *others = entry["changes"] or ["see `tokenmill diff`" if entry["replaces"] else "the first"]
        counts = ["damaged" if entry[name] is None else entry[name] for name in ("records", "tokens")]
        rows.append(("*" * entry["current"], entry["release"], entry["time"][:19].replace("T", " "), *counts, first))
        rows += [("", "", "", "", "", change) for change in others]
    return aligned(rows)
