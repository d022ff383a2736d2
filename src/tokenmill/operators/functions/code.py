"""A user's function as a value: the source of its module, and of the local modules that this imports.

It is found by reading, and none of it runs. That very source is what a worker then runs, so the cache's key always
describes the code behind a result, and a worker needs no copy of the files.

A module is local unless it is part of Python, of tokenmill, or of an installed library.
"""

import ast
import os
import re
import site
import symtable
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib import metadata, util
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from tokenmill.core.errors import InputError, nearest
from tokenmill.core.frozen import Frozen
from tokenmill.core.storage.folder import digest_of
from tokenmill.core.storage.store import digest_of_json

_FUNCTION = re.compile(r"([^\0]+\.py|\w+(\.\w+)*):\w+")
_IMPORTERS = ("import_module", "__import__")


class Module(Frozen):
    """A local module. `path` is a folder for a package that has no `__init__.py`."""

    path: str
    source: str
    is_package: bool = False

    def file_name(self, name: str) -> str:
        """Its path from the folder that it is imported from, where it has this `name`."""
        return "/".join(Path(self.path).parts[-name.count(".") - 1 - self.is_package :])


class Code(Frozen):
    """The function `name` of `module`, with the local `modules` by name, and the `folders` that imports search first.

    `library` identifies a `module` that is installed. `unfound` are the modules that are imported and were not found.
    """

    module: str
    name: str
    modules: dict[str, Module]
    folders: tuple[str, ...]
    library: str | None = None
    unfound: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        """It has no path, so a project that is moved keeps its cache."""
        sources = sorted((name, module.source) for name, module in self.modules.items())
        return digest_of_json([self.module, self.name, self.library, sources])


def checked_name(function: str) -> str:
    if not _FUNCTION.fullmatch(function):
        raise ValueError(f"{function!r} names no function. Write file.py:name, or package.module:name")
    return function


def find_code(function: str, base: str) -> Code:
    """`function` is `file.py:name` or `package.module:name`. The recipe is in the folder `base`."""
    where, _, name = function.rpartition(":")
    if where.endswith(".py"):
        path = Path(os.path.abspath(Path(base, os.path.expanduser(where))))
        root, module = _name_of(path)
        search = _Search([str(root), str(path.parent), base])
        search.follow(module.rpartition(".")[0])
        search.add(module, Module(path=str(path), source=_source(path), is_package=path.stem == "__init__"))
    else:
        search, module = _Search([base]), where
        search.follow(module)
    library = None
    if found := search.modules.get(module):
        _require_name(found, name, where)
    else:
        library = _identify(module, search.folders)
    keys = {"module": module, "name": name, "library": library, "unfound": sorted(search.unfound)}
    return Code.model_validate({**keys, "modules": search.modules, "folders": search.folders})


def _name_of(path: Path) -> tuple[Path, str]:
    """The folder from which a file can be imported, and under which name. It hides no module of Python's own."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    *packages, stem = path.relative_to(root).with_suffix("").parts
    names = packages if stem == "__init__" and packages else [*packages, stem.replace(".", "_")]
    return (path.parent, f"user_{names[-1]}") if _is_reserved(names[0]) else (root, ".".join(names))


def _is_reserved(top: str) -> bool:
    return top in sys.stdlib_module_names or top in ("tokenmill", "__main__")


@cache
def _library_folders() -> tuple[str, ...]:
    own = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in own)


def is_installed(path: str) -> bool:
    real = os.path.realpath(path)
    return real.startswith(_library_folders()) or not {"site-packages", "dist-packages"}.isdisjoint(Path(real).parts)


def _source(path: Path) -> str:
    try:
        return util.decode_source(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). A function's path starts at the recipe") from None
    except (SyntaxError, UnicodeError):
        raise InputError(f"{path}: not valid in its encoding. Save it as UTF-8") from None


def _parse(module: Module) -> tuple[ast.Module, symtable.SymbolTable]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(module.source, module.path), symtable.symtable(module.source, module.path, "exec")
    except (SyntaxError, ValueError) as error:
        line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{module.path}{line}: not valid Python: {error.args[0]}. Correct it") from None


def _specs(name: str, folders: Sequence[str]) -> Iterator[ModuleSpec]:
    """Those of `a`, `a.b` and `a.b.c`, as far as they are found. No package is imported to find its modules."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, [*folders, *sys.path])
    if spec is None or spec.origin is None:  # a project that is installed for editing can have a finder of its own
        with suppress(ImportError, ValueError):
            spec = util.find_spec(top) or spec
    while spec:
        yield spec
        inside = _folders_of(spec, folders)
        spec = PathFinder.find_spec(rest.pop(0), inside) if rest and inside else None
        folders = inside


def _folders_of(spec: ModuleSpec, searched: Sequence[str]) -> list[str]:
    if spec.origin is not None or spec.submodule_search_locations is None:
        return list(spec.submodule_search_locations or ())
    # A namespace package would look for its folders again, and only on sys.path.
    beside = [path for folder in searched if os.path.isdir(path := os.path.join(folder, spec.name))]
    return beside or list(spec.submodule_search_locations)


class _Search:
    """The local modules that some imports lead to."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = list(dict.fromkeys(folders))
        self.modules: dict[str, Module] = {}
        self.unfound: set[str] = set()
        PathFinder.invalidate_caches()

    def follow(self, name: str) -> None:
        steps = name.split(".")
        if not steps[0] or _is_reserved(steps[0]) or name in self.modules:
            return
        searched, depth = self.folders, 0
        for depth, spec in enumerate(_specs(name, self.folders), 1):
            known_as, searched = ".".join(steps[:depth]), _folders_of(spec, searched)
            if (path := spec.origin or next(iter(searched), None)) is None or is_installed(path):
                return
            if known_as not in self.modules and (spec.origin is None or path.endswith(".py")):
                source = _source(Path(path)) if spec.origin else ""
                self.add(known_as, Module(path=path, source=source, is_package=bool(searched)))
        if not depth:
            self.unfound.add(steps[0])

    def add(self, name: str, module: Module) -> None:
        self.modules[name] = module
        package = name if module.is_package else name.rpartition(".")[0]
        for imported in _imports(_parse(module)[0]):
            with suppress(ImportError):  # a relative import that leads nowhere fails when it runs
                self.follow(util.resolve_name(imported, package))


def _imports(tree: ast.Module) -> Iterator[str]:
    """All that may name a module, inside functions too. `from a import b` gives `a.b`, which leads through `a`."""
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                start = "." * node.level + (f"{node.module}." if node.module else "")
                yield from (start + alias.name for alias in node.names)
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(name)), *_]):
                yield from [name] * (called in _IMPORTERS)


def _require_name(module: Module, name: str, where: str) -> None:
    """A module with `import *` or `__getattr__` may have any name."""
    tree, table = _parse(module)
    names = [symbol.get_name() for symbol in table.get_symbols() if symbol.is_local() or symbol.is_imported()]
    has_star = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    if name not in names and "__getattr__" not in names and not has_star:
        guess = nearest(name, names)
        raise InputError(f"{where} has no function {name!r}. " + (f"Did you mean {guess}?" if guess else "Define it"))


def _identify(module: str, folders: Sequence[str]) -> str:
    """An installed module's own bytes, and the version of its library."""
    specs, top = list(_specs(module, folders)), module.partition(".")[0]
    if len(specs) <= module.count("."):
        raise InputError(f"there is no module {module!r} beside the recipe, or installed. A file is given as file.py")
    origin = Path(specs[-1].origin or "")
    versions = sorted(f"{name} {metadata.version(name)}" for name in metadata.packages_distributions().get(top, ()))
    return " ".join([*versions, digest_of(origin.read_bytes()) if origin.is_file() else sys.version])
