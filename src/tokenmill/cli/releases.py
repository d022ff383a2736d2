"""The commands that concern several releases of a dataset: releases, diff and rollback."""

import os
import re
import sys
from argparse import Namespace

from tokenmill.cli.reading import show
from tokenmill.core.display import literal
from tokenmill.core.errors import InputError, TokenmillError
from tokenmill.core.storage.faults import as_user_error, retry_transient
from tokenmill.core.storage.folder import Folder
from tokenmill.releases.timeline import Timeline, entry_lines
from tokenmill.shards.manifest import read_manifest
from tokenmill.shards.release_folders import Located, locate


def releases(arguments: Namespace) -> None:
    entries = retry_transient(lambda: Timeline.at(arguments.folder).entries())
    show(arguments, entries, entry_lines(entries))


def diff(arguments: Namespace) -> None:
    from tokenmill.releases.comparison import Comparison

    def compare() -> Comparison:
        if _is_dataset(arguments.old):
            if arguments.new or arguments.release:
                raise InputError("Give two datasets, or one with its releases. Another release is DIR/releases/NAME.")
            return Comparison.of(locate(arguments.folder), locate(arguments.old))
        timeline = Timeline.at(arguments.folder)
        new = locate(arguments.folder, _one_of(arguments.new, arguments.release))
        old = read_manifest(timeline.output, arguments.old or timeline.before(new.manifest.release))
        return Comparison.of(Located(timeline.output, old), new)

    found = retry_transient(compare)
    show(arguments, found.model_dump(mode="json"), found.lines())


def _is_dataset(word: str | None) -> bool:
    """Whether it is a folder or a URL, and not a release's name."""
    if word is None or re.fullmatch("[0-9a-f]{16}", word):
        return False
    return not word.isalnum() or os.path.isdir(word)


def rollback(arguments: Namespace) -> None:
    from tokenmill.releases.rollback import roll_back

    output = Folder.at(arguments.folder)
    done = roll_back(output, _one_of(arguments.earlier, arguments.release))
    warnings = []
    if done.previous not in (None, done.release):
        warnings.append(
            f"The inputs and recipe that made release {done.previous} would publish it again. Before the next run, "
            "which may be a scheduled one, put them right, or add `checks` that it fails."
        )
    if fault := _announce(output, done.release):
        warnings.append(
            "The release event was not sent, and is left to the next run. That matters only if a Prefect automation "
            f"waits for it. {fault}"
        )
    for warning in warnings:
        print(literal(f"warning: {warning}"), file=sys.stderr)
    outcome = "was current already" if done.previous == done.release else "is current again"
    result = {"release": done.release, "previous": done.previous, "warnings": warnings}
    show(arguments, result, [literal(f"Release {done.release} {outcome} in {output}.")])


def _one_of(by_position: str | None, by_option: str | None) -> str | None:
    if by_position and by_option and by_position != by_option:
        raise InputError(f"Both {by_position} and --release {by_option} name the release. Give one of them.")
    return by_position or by_option


def _announce(output: Folder, release: str) -> str | None:
    """Send the event, or say why that could not be done. Nobody would be listening to an embedded server."""
    from tokenmill.releases.announcement import find_announcement
    from tokenmill.service.connection import Connection

    if not (announcement := find_announcement(output, release)) or announcement.sent:
        return None
    try:
        with as_user_error(), Connection(embed=False) as connection, connection.settings():
            from tokenmill.service.events import announce

            return None if announce(output, release) else "The server has not stored it."
    except TokenmillError as error:
        return str(error)
