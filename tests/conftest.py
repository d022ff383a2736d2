"""Fixtures that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    TF_CPP_MIN_LOG_LEVEL="2",
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "public" in item.fixturenames:
            item.add_marker(pytest.mark.public_data)


@pytest.fixture(scope="session")
def public():
    """The folder of public files: `data/` and `reference/golden/`."""
    folder = os.environ.get("TOKENMILL_TEST_DATA")
    if not folder:
        pytest.skip("TOKENMILL_TEST_DATA does not name the folder of public test data")
    return Path(folder)
