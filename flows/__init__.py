"""The Prefect flows. They are imported on first use, so that commands which need no Prefect start quickly."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import tokenmill.service  # noqa: F401 - turns telemetry off

if TYPE_CHECKING:
    from tokenmill.flows.compat_windows import build_tfrecord
    from tokenmill.flows.prepare import prepare

__all__ = ["build_tfrecord", "prepare"]

_MODULES = {"build_tfrecord": "compat_windows", "prepare": "prepare"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


class _Flows(ModuleType):
    """This package. Its `prepare` is the flow, which stored deployments name, and never the module of that name."""

    def __setattr__(self, name: str, value: object) -> None:
        if not (name in _MODULES and isinstance(value, ModuleType)):  # Python sets it when the module is imported
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Flows
