"""The Prefect flows. They are imported on first use, so that commands which need no Prefect start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import tokenmill.tasks  # noqa: F401 - turns telemetry off

if TYPE_CHECKING:
    from tokenmill.flows.compat_windows import build_tfrecord
    from tokenmill.flows.preparing import prepare

__all__ = ["build_tfrecord", "prepare"]

_MODULES = {"build_tfrecord": "compat_windows", "prepare": "preparing"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
