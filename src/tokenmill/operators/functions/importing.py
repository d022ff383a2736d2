"""Importing a user's code in a worker process, from the source that its key was made of.

A process serves many functions, and many versions of one. So local modules are in `sys.modules` only during a call.
Between calls they are kept aside, and what they have loaded, such as a model, stays loaded.
"""

import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from functools import lru_cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from tokenmill.core.errors import InputError
from tokenmill.operators.functions.code import Code, is_installed


class _Finder(MetaPathFinder, Loader):
    def __init__(self, code: Code) -> None:
        self._modules = code.modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (module := self._modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=module.path)
        spec.has_location = module.path.endswith(".py")
        if module.is_package:
            spec.submodule_search_locations = [os.path.dirname(module.path) if spec.has_location else module.path]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        found = self._modules[module.__name__]
        linecache.cache[found.path] = len(found.source), None, found.source.splitlines(keepends=True), found.path
        exec(compile(found.source, found.path, "exec", dont_inherit=True), vars(module))


@lru_cache(maxsize=8)
def _kept_modules(digest: str, folders: tuple[str, ...], version: str | None) -> dict[str, ModuleType]:
    return {}


@contextmanager
def importable(code: Code, base: str, version: str | None) -> Iterator[None]:
    """While this lasts, the code can be imported, and the working folder is the recipe's, if this machine has it."""
    kept, tops = _kept_modules(code.digest, code.folders, version), {name.partition(".")[0] for name in code.modules}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    before, path, finder = set(sys.modules), sys.path.copy(), _Finder(code)
    sys.modules.update(kept)
    sys.meta_path.insert(0, finder)
    sys.path += code.folders
    sys.dont_write_bytecode = True  # it goes by whole seconds, and would land among the user's files
    try:
        with chdir(base) if os.path.isdir(base) else nullcontext():
            yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = path
        loaded = sorted(sys.modules.keys() - before)
        unseen = {name: file for name in loaded if name not in code.modules and (file := _local_file(name, code))}
        kept.update(
            {name: sys.modules.pop(name) for name in loaded if name in unseen or name.partition(".")[0] in tops}
        )
        sys.modules.update(hidden)
    if unseen and version is None:
        raise InputError(
            f"it imports {min(unseen.values())} in a way that cannot be followed, so an edit there would go unseen. "
            "Use a plain import of a module beside the recipe, or give the operator a `version`, and raise that after "
            "each edit."
        )


def _local_file(name: str, code: Code) -> str | None:
    """Libraries import files from temporary folders too, so only those count that are near the user's code."""
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not os.path.isabs(file) or is_installed(file) or name.startswith("tokenmill."):
        return None
    is_near = any(file.startswith(os.path.join(folder, name.partition(".")[0])) for folder in code.folders)
    return file if is_near or name.partition(".")[0] in code.unfound else None
