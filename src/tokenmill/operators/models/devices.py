"""Finding out whether there is a GPU to use, without importing PyTorch where there plainly is none."""

import ctypes
import os
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from tokenmill.core.runtime import cores

_NO_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED|can't allocate memory|NOT_INITIALIZED when calling `\w+Create")


def is_out_of_memory(error: Exception) -> bool:
    """Only PyTorch's allocator for the GPU has an error for that. The driver, cuBLAS and cuDNN say it in words."""
    if isinstance(error, MemoryError | import_torch().OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)) is not None


def local_gpu() -> bool:
    """Whether PyTorch can compute on a GPU here. It also lists cards that are too old or too new for its kernels."""
    if not _has_driver() or not import_torch().cuda.is_available():
        return False
    try:
        return bool(import_torch().ones(2, device="cuda").sum().item() == 2)
    except RuntimeError as error:
        return is_out_of_memory(error)  # a full card is still a card, and the step says what is wrong


def gpu_for_children() -> bool:
    """`local_gpu` for a process that only starts others, and so should hold none of the card's memory."""
    code = "from tokenmill.operators.models import local_gpu; raise SystemExit(not local_gpu())"
    return _has_driver() and subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0


def _has_driver() -> bool:
    if find_spec("torch") is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")  # AMD's driver, whose GPUs PyTorch also calls cuda
    return True


def import_torch() -> ModuleType:
    """Its threads would spin while they wait for each other, which is ruinous when other steps share the cores."""
    if "torch" in sys.modules:
        return import_module("torch")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # read once, when torch is imported
    torch = import_module("torch")
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > cores():  # it knows nothing of quotas
        torch.set_num_threads(cores())
    return torch
