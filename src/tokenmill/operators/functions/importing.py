"""Importing a user's code in a worker process, from the source that its key was made of.

A process serves many functions, and many versions of one. So local modules are in `sys.modules` only during a call.
Between calls they are kept aside, and what they have loaded, such as a model, stays loaded.
"""

import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from tokenmill.core.errors import InputError
from tokenmill.operators.functions.code import Code, is_installed

_TOKENMILL = tuple(os.path.join(folder, "") for folder in sys.modules["tokenmill"].__path__)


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


@dataclass
class _Loaded:
    """What some code has loaded in this process: its local `modules`, and the files that its key does not cover."""

    modules: dict[str, ModuleType] = field(default_factory=dict)
    unseen: set[str] = field(default_factory=set)


@lru_cache(maxsize=8)
def _loaded_by(digest: str, folders: tuple[str, ...], version: str | None) -> _Loaded:
    return _Loaded()


class _Audit:
    """Notes the Python files that the user's code runs or reads by their paths, which `sys.modules` need not show.

    That covers `spec_from_file_location`, `runpy` and `exec`. A file that the code has written itself does not count.
    """

    def __init__(self) -> None:
        self._own, self._written, self._unseen = set[str](), set[str](), set[str]()
        sys.addaudithook(self._hear)  # for good: there is no way to remove one

    @contextmanager
    def of(self, code: Code, unseen: set[str]) -> Iterator[None]:
        self._own, self._written, self._unseen = {module.path for module in code.modules.values()}, set(), unseen
        try:
            yield
        finally:
            self._own = set()

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "exec") or not self._own:
            return
        path = getattr(arguments[0], "co_filename", arguments[0])
        if not isinstance(path, str | os.PathLike) or not str(path).endswith(".py"):
            return
        path = os.path.abspath(path)
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        elif path not in self._own and path not in self._written and _is_local(path) and self._is_asked_by_user():
            self._unseen.add(path)

    def _is_asked_by_user(self) -> bool:
        """Libraries run files of their own making. Python's own modules only do what they are asked to."""
        frame: FrameType | None = sys._getframe(2)
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
            frame = frame.f_back
        return frame is not None and frame.f_code.co_filename in self._own


_audit = cache(_Audit)


def _is_local(path: str) -> bool:
    return os.path.isfile(path) and not is_installed(path) and not path.startswith(_TOKENMILL)


@contextmanager
def importable(code: Code, base: str, version: str | None) -> Iterator[None]:
    """While this lasts, the code can be imported, and the working folder is the recipe's, if this machine has it."""
    kept, tops = _loaded_by(code.digest, code.folders, version), {name.partition(".")[0] for name in code.modules}
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
    before, path, finder = set(sys.modules), sys.path.copy(), _Finder(code)
    sys.modules.update(kept.modules)
    sys.meta_path.insert(0, finder)
    sys.path += code.folders
    sys.dont_write_bytecode = True  # it goes by whole seconds, and would land among the user's files
    try:
        with chdir(base) if os.path.isdir(base) else nullcontext(), _audit().of(code, kept.unseen):
            yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = path
        for name in sorted(sys.modules.keys() - before):
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            is_unseen = isinstance(file, str) and (file in kept.unseen or _is_near(name, file, code))
            if is_unseen:
                kept.unseen.add(str(file))
            if is_unseen or name.partition(".")[0] in tops:
                kept.modules[name] = sys.modules.pop(name)
        sys.modules.update(hidden)
    if kept.unseen and version is None:
        raise InputError(
            f"it loads {min(kept.unseen)} in a way that cannot be followed, so an edit there would go unseen. "
            "Use a plain import of a module beside the recipe, or give the operator a `version`, and raise that after "
            "each edit."
        )


def _is_near(name: str, file: str, code: Code) -> bool:
    """Whether a module is the user's, whoever imported it. Libraries import files from temporary folders too."""
    if name in code.modules or not os.path.isabs(file) or not _is_local(file):
        return False
    top = name.partition(".")[0]
    return top in code.unfound or any(file.startswith(os.path.join(folder, top)) for folder in code.folders)
