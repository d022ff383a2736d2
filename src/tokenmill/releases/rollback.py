"""Making an earlier release the current one again, by the same atomic act as publishing."""

import time
from dataclasses import dataclass
from uuid import uuid4

from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.listing import read_published
from tokenmill.releases.output import REPORT, REPORT_MARK, claim, locked, read_marks
from tokenmill.releases.publish import is_whole, make_current
from tokenmill.releases.timeline import Timeline
from tokenmill.shards.manifest import NAME, RELEASES, Manifest, read_manifest
from tokenmill.shards.release_folders import PUBLISHED


@dataclass(frozen=True)
class RolledBack:
    """The release that is current now, and the one that was. They are one if there was nothing to do."""

    release: str
    previous: str | None


def roll_back(output: Folder, release: str | None) -> RolledBack:
    """By default, to the release that the current one replaced. Its event is left to be sent."""
    claim(output)
    Timeline.at(output.url)  # before the lock, which would leave a file in a folder that is no dataset
    with locked(output):
        timeline = Timeline.at(output.url)
        manifest = read_manifest(output, release or timeline.before(timeline.current))
        if manifest.release != timeline.current:
            _require_whole(output, manifest)
            folder = f"{RELEASES}/{manifest.release}"
            announcement = timeline.announcements[manifest.release]
            announcement.model_copy(update={"event": uuid4(), "sent": False}).save(output)
            published = read_published(output, manifest.release).model_copy(update={"time": time.time()})
            output.write(f"{folder}/{PUBLISHED}", [published.model_dump_json().encode()])
            durable = [announcement.path, f"{folder}/{PUBLISHED}", f"{folder}/{NAME}"]
            make_current(output, manifest, [bytes(output.read(f"{folder}/{NAME}"))], durable)
            _put_report_back(output, manifest.release)
    return RolledBack(manifest.release, timeline.current)


def _require_whole(output: Folder, manifest: Manifest) -> None:
    marks = read_marks(output)
    if not is_whole(manifest, output) or any(path in marks for path, _ in manifest.every_path()):
        raise InputError(
            f"{output}: release {manifest.release} has missing or damaged files, so it was not made current. "
            f"`tokenmill verify --release {manifest.release}` names them. Choose another, or build it again."
        )


def _put_report_back(output: Folder, release: str) -> None:
    """The page must not go on describing the other release."""
    try:
        page = bytes(output.read(f"{RELEASES}/{release}/{REPORT}"))
    except FileNotFoundError:
        text = f"Release {release} was made current by a rollback, and has no report. `tokenmill inspect` describes it."
        page = f'<!doctype html>\n<meta charset="utf-8">{REPORT_MARK}<title>{release}</title><p>{text}\n'.encode()
    output.write(REPORT, [page])
