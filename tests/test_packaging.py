"""The package as users install it, and what importing it costs."""

import ast
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.building import build
from tests.support.corpora import small_parts

ROOT = Path(__file__).parents[1]
PLACES = {"src/tokenmill": "tokenmill", "flows": "tokenmill/flows", "tasks": "tokenmill/tasks"}
HEAVY = {"prefect", "numba", "torch", "tensorflow", "transformers", "dask"}


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, so that building leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    for name in PLACES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_nothing_at_the_top(source, wheel):
    expected = {
        f"{package}/{path.relative_to(source / place)}"
        for place, package in PLACES.items()
        for path in (source / place).rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def check_installed(requirement, folder):
    """The new environment borrows this one's dependencies, but not its tokenmill: `.pth` files are not followed."""
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    where = run(python, "-c", "import tokenmill.flows; print(tokenmill.flows.__file__)", cwd=folder)
    assert where.startswith(str(packages))
    assert "report.html" in run(python.with_name("tokenmill"), "run", small_parts(folder), cwd=folder)


def test_it_runs_from_the_wheel(prefect_server, wheel, tmp_path):
    check_installed(wheel, tmp_path)


@pytest.mark.services
def test_it_runs_from_a_git_url(prefect_server, source, tmp_path):
    run("git", "init", source)
    run("git", "add", "pyproject.toml", "README.md", *PLACES, cwd=source)
    run("git", "-c", "user.name=tests", "-c", "user.email=tests@localhost", "commit", "-m", "Everything", cwd=source)
    check_installed(f"git+{source.as_uri()}", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "import tokenmill; ds = tokenmill.open('wiki'); ds[0]; next(iter(ds.batches(2))); ds.trace(0)",
        "from tokenmill.cli.main import run_command; assert run_command(['inspect', 'wiki']) == 0",
    ],
)
def test_reading_imports_nothing_heavy(tmp_path, code):
    build(tmp_path, small_parts(tmp_path))
    imported = run(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)", cwd=tmp_path).splitlines()[-1]
    assert not HEAVY & set(imported.split())


def imports():
    """Every module of the source, with the dotted names that it imports anywhere."""
    for path in (path for place in PLACES for path in (ROOT / place).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.slow
def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        wanted
        for name, extra in project["optional-dependencies"].items()
        if name not in ("test", "dev")
        for wanted in extra
    ]
    declared = {canonicalize_name(Requirement(wanted).name) for wanted in project["dependencies"] + extras}
    providers = packages_distributions()
    imported = {name.partition(".")[0] for _, name in imports()} - sys.stdlib_module_names - {"tokenmill"}
    assert {
        name for name in imported if not declared & set(map(canonicalize_name, providers.get(name, [name])))
    } == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("private", "module"),
    [
        (r"prefect\.(server|task_engine|flow_engine|events\.worker|logging\.handlers|(.*\.)?_)", "prefect_private.py"),
        (r"(numba|llvmlite)\b", "kernels.py"),
    ],
)
def test_private_names_are_used_in_one_module(private, module):
    assert {path.name for path, name in imports() if re.match(private, name)} == {module}
