"""Kernels run on machines as they are."""

import os
import subprocess
import sys

import pytest

KERNEL = """
import numpy
from tokenmill.core.kernels import get, kernel

@kernel
def second(array):
    return get(array, 1)

print(second(numpy.array([3, 4])))
"""
FAULTS = {
    "nowhere to write the cache": (
        "import tempfile\ndef refuse(**_): raise PermissionError\ntempfile.TemporaryFile = refuse"
    ),
    "no room for the cache": (
        "from numba.core.caching import IndexDataCacheFile\n"
        "def refuse(*_): raise OSError(28, 'No space left on device')\nIndexDataCacheFile.save = refuse"
    ),
    "a private option is gone": "from numba.core.options import DefaultOptions\ndel DefaultOptions._nrt",
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_kernel_runs(fault, tmp_path):
    (tmp_path / "script.py").write_text(FAULTS[fault] + KERNEL)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("4\n", "")
    assert bool(list(tmp_path.rglob("*.nbi"))) == (fault == "a private option is gone")


@pytest.mark.slow
def test_cached_kernels_load_without_the_compiler(tmp_path):
    script = (
        f"{KERNEL}import sys\nfrom tokenmill.core.kernels import allocating_kernel\n"
        "print(allocating_kernel(lambda size: len(numpy.zeros(size)))(2), 'numba.np.arraymath' in sys.modules)"
    )
    (tmp_path / "script.py").write_text(script)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for compiles in (True, False):
        printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True)
        assert printed == f"4\n2 {compiles}\n"


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_a_module_that_it_imports_changes(tmp_path):
    (package := tmp_path / "own").mkdir()
    (package / "middle.py").write_text("from own import constants\nSTEP = constants.STEP")
    (package / "adding.py").write_text(
        "from own.middle import STEP\nfrom tokenmill.core.kernels import kernel\nadd = kernel(lambda n: n + STEP)"
    )
    script = "from own.adding import add; print(add(1), len(add.stats.cache_hits))"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    for step, printed in ((1, "2 0\n"), (1, "2 1\n"), (20, "21 0\n")):
        (package / "constants.py").write_text(f"STEP = {step}")
        assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == printed
