"""The commands that take a dataset: inspect, verify, trace, find, why, export and gc. None imports Prefect."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tokenmill.core.display import aligned, literal, plural, size
from tokenmill.core.errors import InputError
from tokenmill.core.storage.folder import Folder
from tokenmill.shards.ledger import TRACING_KEYS


def show(arguments: Namespace, result: object, lines: Iterable[str]) -> None:
    print(json.dumps(result) if arguments.json else "\n".join(lines))


def inspect(arguments: Namespace) -> None:
    from tokenmill.report.overview import facts, overview
    from tokenmill.shards.release_folders import locate

    folder, manifest, _ = locate(arguments.folder, arguments.release)
    show(arguments, facts(manifest), overview(folder, manifest, arguments.split, arguments.rows))


def trace(arguments: Namespace) -> None:
    from tokenmill.cli.steps import Steps, names_a_loader
    from tokenmill.loaders.dataset import Dataset

    if arguments.step is not None:
        steps = Steps(arguments, endless=True)
        dataset, spans, keys = steps.dataset, steps.trace(arguments.step), ["rank", "row"]
    elif names_a_loader(arguments):
        raise InputError("A row is the same for every loader. Leave out the loader's options, or give --step.")
    else:
        dataset, keys = Dataset(arguments.folder, arguments.split or "train", release=arguments.release), []
        try:
            spans = dataset.trace(arguments.row)
        except IndexError as error:
            raise InputError(str(error)) from None
    keys += ["start", "length"]
    carried = list(map(str, dataset.manifest.recipe.get("carry", ())))
    rows = [
        (f"{span['file']}:{span['line']}", *(span[key] for key in keys), *(_cell(span[key]) for key in carried))
        for span in spans
    ]
    table = aligned([("record", *keys, *carried), *rows])
    nothing = "This row has no tokens: it only keeps a lane in place."
    show(arguments, spans, table if rows else [nothing if arguments.step is None else "No record is read then."])


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def find(arguments: Namespace) -> None:
    from tokenmill.cli.steps import Steps, names_a_loader
    from tokenmill.core.storage.faults import retry_transient
    from tokenmill.loaders.search import Search
    from tokenmill.shards.release_folders import locate

    if odd := [one for one in arguments.where if "=" not in one]:
        raise InputError(f"--where {odd[0]}: it has no value. Give COLUMN=VALUE, such as language=en.")
    where = dict(one.split("=", 1) for one in arguments.where)
    if len(where) < len(arguments.where):
        raise InputError("--where names a column twice, but a record has one value there. Give each column once.")
    steps = Steps(arguments, endless=False) if names_a_loader(arguments) else None
    search = Search(steps.release if steps else retry_transient(lambda: locate(arguments.folder, arguments.release)))
    found: Iterable[dict[str, Any]] = search.find(arguments.text, where)
    found = steps.added_to(list(found)) if steps else found
    for note in search.notes(arguments.text) if arguments.text else ():
        print(literal(f"note: {note}"), file=sys.stderr)
    if arguments.json:
        print(json.dumps(list(found)))
        return
    count = 0
    for record in found:
        count += 1
        place, rows = f"{record['file']}:{record['line']}", _numbered("row", record["rows"])
        read = f", read at {_numbered('step', record['steps'])}" if steps else ""
        print(literal(f"{place}  {rows} of {record['split']}{read}"))
        print(literal(f"  | {record['context']}"))
    print(f"Found {plural(count, 'record')} in release {search.manifest.release}.")


def _numbered(noun: str, numbers: list[int]) -> str:
    """Such as `row 4`, `rows 4 to 6` or `rows 4, 9`."""
    if len(numbers) < 2:
        return f"{noun} {numbers[0]}" if numbers else f"no {noun}"
    is_run = numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{noun}s " + (f"{numbers[0]} to {numbers[-1]}" if is_run else ", ".join(map(str, numbers)))


def why(arguments: Namespace) -> None:
    from tokenmill.releases.why import why

    found = why(arguments.folder, arguments.record, arguments.release)
    lines = [_told(fate) for fate in [found, *found.get("also", ())]]
    lines += [f"  {key}: {value}" for key, value in found.items() if key not in TRACING_KEYS]
    show(arguments, found, map(literal, lines))


def _told(fate: dict[str, Any]) -> str:
    if fate["kept"]:
        return f"Kept: it is in {_numbered('row', fate['rows'])} of {fate['split']}."
    value = f", with the value {fate['value']}" if "value" in fate else ""
    copy = f" It is a copy of {fate['of']['file']}:{fate['of']['line']}." if "of" in fate else ""
    return f"Dropped by {fate['reason']}{value}.{copy} {fate.get('detail', '')}".rstrip()


def verify(arguments: Namespace) -> int:
    from tokenmill.releases.verify import verify

    found = verify(Folder.at(arguments.folder), arguments.release)
    verdict = f"Release {found.release} is whole: {plural(found.files, 'file')}, {size(found.size)}."
    if found.problems:
        verdict = f"Release {found.release} has {plural(len(found.problems), 'problem')}. {found.remedy}"
    show(arguments, asdict(found), map(literal, [*found.problems, verdict]))
    return 1 if found.problems else 0


def _own_keys(stored: dict[str, Any]) -> dict[str, Any]:
    """For a dataset card. It runs in another process, since the recipe's modules import numba."""
    from tokenmill.recipe.own_keys import own_keys

    return own_keys(stored)


def export(arguments: Namespace) -> None:
    from tokenmill.core.processes import in_process
    from tokenmill.releases.exports.folder import export_release
    from tokenmill.shards.release_folders import locate

    release = locate(arguments.folder, arguments.release)
    recipe = in_process(_own_keys, release.manifest.recipe) if arguments.format in ("hf", "messages") else None
    made = export_release(release, arguments.format, arguments.to, force=arguments.force, recipe=recipe)
    for note in made.notes:
        print(literal(f"note: {note}"), file=sys.stderr)
    count = plural(sum(map(len, made.files.values())), "file")
    result = {
        "release": made.manifest.release,
        "files": made.files,
        **made.extra,
        "notes": made.notes,
        "usage": made.usage,
    }
    title = f"Release {made.manifest.release} is in {made.target}, as {count} of {arguments.format}."
    show(arguments, result, map(literal, [title, *(f"  {line}" for line in made.usage)]))


def gc(arguments: Namespace) -> None:
    from tokenmill.releases.gc import collect

    found = collect(Folder.at(arguments.folder), arguments.keep, dry_run=arguments.dry_run)
    verb = "Would remove" if arguments.dry_run else "Removed"
    lines = [
        *(f"{verb} release {release}" for release in found.removed),
        f"{verb} {plural(found.files, 'file')}, {size(found.size)}. Keeping {', '.join(found.kept)}.",
    ]
    if found.store:
        stages = aligned([("stage", "size"), *((stage, size(held)) for stage, held in found.store.items())])
        lines += ["", f"The store {'would hold' if arguments.dry_run else 'holds'} {size(sum(found.store.values()))}:"]
        lines += stages
    if found.postponed:
        lines = [
            "A build is running here, or was killed in the last half hour. Nothing was removed: run gc again later."
        ]
    show(arguments, asdict(found), lines)
