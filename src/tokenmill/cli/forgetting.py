"""The command `forget`: what it says beforehand, and its receipt."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from tokenmill.cli.building import connected, planned_build, recipe_and_overrides, runtime_options
from tokenmill.cli.reading import show
from tokenmill.core.display import literal, plural
from tokenmill.core.errors import InputError
from tokenmill.core.storage.faults import retry_transient
from tokenmill.stages.forget import Forgetting
from tokenmill.stages.survey import Request

_OUT_OF_REACH = (
    "the sources",
    "exports, and copies of a release",
    "other outputs, and any other store that a build was given",
    "readers' caches of remote shards",
    "the vocabulary of a tokenizer or label map that was fitted to them, and any model trained on them",
    "the logs of Prefect runs, of which a failed one can quote a bad record",
    "backups, a bucket's old versions, and the free blocks of a disk",
)
_OTHER_SERVER = "the Prefect server's events, which hold a copy of each artifact until they expire"


def forget(arguments: Namespace) -> int:
    request = Request(tuple(arguments.places), _text_in(arguments.text_file), tuple(arguments.domain))
    arguments.inputs, arguments.refit = [arguments.recipe], False
    forgetting = retry_transient(lambda: Forgetting(planned_build(arguments), request))
    doomed, listing = forgetting.doomed, list(map(literal, _listing(forgetting)))
    result = {"records": len(doomed.records), "places": doomed.records, "releases_removed": doomed.releases}
    if not arguments.yes:
        show(arguments, result | {"release": None}, [*listing, "Nothing has changed. To do it, add --yes."])
        return 0
    print(*listing, sep="\n", file=sys.stderr, flush=True)

    output = forgetting.output
    with connected(lambda: forgetting.build, arguments.verbose):
        from tokenmill.flows import prepare
        from tokenmill.service.erasure import artifacts_of, delete_artifacts, erase_from_history

        old = artifacts_of(output)
        with forgetting.listed():
            release = prepare(*recipe_and_overrides(arguments), force=True, **runtime_options(arguments))["release"]
        dropped, kept = retry_transient(lambda: forgetting.others_moved(release))
        removed = forgetting.sweep(release)
        delete_artifacts(old)
        new = artifacts_of(output)
    is_our_server, in_history = erase_from_history(output, new, forgetting.is_in)
    searched = retry_transient(forgetting.search)

    left, out_of_reach = [*searched.left, *in_history], [*_OUT_OF_REACH, *[_OTHER_SERVER] * (not is_our_server)]
    out_of_reach += [f"{other}, which shares a store: run forget with its recipe too" for other in forgetting.others]
    files = f", and the bytes of {plural(searched.files, 'file')}" if searched.files else ""
    receipt = [
        f"{'Not all is gone' if left else 'Forgotten'}: {plural(len(doomed.records), 'record')} of {output}",
        f"  current    release {release}",
        *[f"  others     the recipe now drops {plural(dropped, 'record')} that it kept"] * bool(dropped),
        *[f"  others     the recipe now keeps {plural(kept, 'record')} that it dropped"] * bool(kept),
        f"  removed    {', '.join(f'release {name}' for name in removed) or 'no release'}",
        *(f"  swept      {store}" for store in forgetting.stores),
        f"  deleted    {plural(len(old), 'Prefect artifact')}",
        f"  searched   the records of {plural(searched.releases, 'release')}{files}",
        *(f"  still in   {place}" for place in left),
        *["  found      nothing of them left: the removal is complete here"] * (not left),
        "This cannot reach:",
        *(f"  {place}" for place in out_of_reach),
    ]
    result |= {"releases_removed": removed, "release": release, "left": left, "out_of_reach": out_of_reach}
    result |= {"others_dropped": dropped, "others_kept": kept}
    show(arguments, result, map(literal, receipt))
    return 1 if left else 0


def _text_in(path: str | None) -> str | None:
    """A file keeps the text out of the shell's history. The line end that an editor adds is no part of it."""
    if path is None:
        return None
    try:
        return Path(path).read_text("utf-8-sig").strip("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not valid UTF-8. Save the text in that encoding.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file with the text that the records hold.") from None


def _listing(forgetting: Forgetting) -> Iterator[str]:
    doomed = forgetting.doomed
    if doomed.records:
        yield f"To forget, with their copies: {plural(len(doomed.records), 'record')}"
        yield from (f"  {name}" for name in doomed.records)
    else:
        yield "The records are on the list already, and no release holds them."
    if doomed.releases:
        yield f"To remove for good: {plural(len(doomed.releases), 'release')}"
        yield from (f"  {name}" for name in doomed.releases)
        yield "Warning: readers and loader states of these releases will stop working."
    if forgetting.replaces_current:
        yield "A new release, with the same ids and splits, will replace the current one."
        if forgetting.may_move_a_cut:
            yield "Its take, top or bottom chooses again, so other records may drop out or come in. None is forgotten."
    yield "Also to remove: this dataset's Prefect artifacts, and the files that no remaining release needs in"
    yield from (f"  {folder}" for folder in (forgetting.output, *forgetting.stores))
    if forgetting.build.runtime.store:
        yield "Any other dataset that was given that store loses its cached steps, though none of its releases."
    for other in forgetting.others:
        yield f"{other} shares a store, and may hold them too. Its releases stay, but its next build redoes some steps."
