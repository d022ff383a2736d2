"""Which preview some arguments ask for. That of files must be quick, so only that of a recipe imports the stages."""

import os
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tokenmill.core.errors import InputError
from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import as_user_error

if TYPE_CHECKING:
    from tokenmill.report.sample import Sample


def is_recipe(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def preview_of(
    what: Sequence[str] | Mapping[str, Any],
    count: int,
    overrides: Sequence[str] = (),
    format: str | None = None,
    *,
    with_records: bool = False,
) -> "Sample":
    """`what` is a recipe's keys, its path, or the paths of files. A recipe's records cost a second reading."""
    if not isinstance(count, int) or count < 1:
        raise InputError(f"--records {count}: a preview needs a record. Give 1 or more.")
    if not isinstance(what, Mapping) and not any(map(is_recipe, what)):
        from tokenmill.report.files import preview_files

        if overrides or not what:
            raise InputError("--set changes a recipe, and these are files." if what else "Give files, or a recipe.")
        with as_user_error():
            return preview_files(what, count, format)
    if not isinstance(what, Mapping) and len(what) > 1:
        raise InputError(f"{next(filter(is_recipe, what))}: give one recipe, or files; not both.")
    if format:
        raise InputError("--format is for files without a recipe. Set a source's `format` in the recipe.")
    from tokenmill.recipe.reading import read_recipe
    from tokenmill.report.preview import preview_recipe

    nowhere = os.path.join(tempfile.gettempdir(), uuid.uuid4().hex)  # a preview writes no output
    origin = read_recipe({"output": nowhere, **what} if isinstance(what, Mapping) else what[0], overrides)
    with as_user_error():
        return preview_recipe(origin, Runtime.of(), count, with_records=with_records)
