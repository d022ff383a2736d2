"""The stages of a build as Prefect tasks: each stage's module has a task of its own name."""

import tokenmill.service  # noqa: F401 - turns telemetry off
