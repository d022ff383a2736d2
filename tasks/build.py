"""Starting a build: what a flow does before its first task."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tokenmill.core.runtime import Runtime
from tokenmill.core.storage.faults import retry_transient
from tokenmill.recipe.reading import read_recipe
from tokenmill.releases.leases import running
from tokenmill.releases.output import require_links
from tokenmill.stages.build import Build
from tokenmill.tasks.handles import Part

__all__ = ["Part", "open_build"]


@contextmanager
def open_build(
    recipe: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    refit: bool = False,
    store: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Iterator[Build]:
    """Read a recipe and find its files. This gives the first argument of every stage's task.

    The arguments are those of `prepare`. While the block lasts, `gc` spares what the build makes.
    """
    origin = read_recipe(recipe if isinstance(recipe, Mapping) else os.fspath(recipe), overrides)
    runtime = Runtime.of(store=None if store is None else os.fspath(store))
    build = retry_transient(lambda: Build.of(origin, runtime, refit, force=force))
    require_links(build.store.output)
    with running(build.store.output):
        yield build
