"""The Prefect flows. `prepare` builds a recipe, and is the place to start reading."""

import tokenmill.service  # noqa: F401 - turns telemetry off
from tokenmill.flows.compat_windows import build_tfrecord
from tokenmill.flows.prepare import prepare

__all__ = ["build_tfrecord", "prepare"]
