"""The reference programs' recorded cases, as test parameters."""

import json
import os
from pathlib import Path

import pytest


def golden(name):
    """A whole golden file, or None without the public test data."""
    folder = os.environ.get("TOKENMILL_TEST_DATA")
    return json.loads(Path(folder, "reference", "golden", f"{name}.json").read_bytes()) if folder else None


def cases(name, where=lambda case: True):
    """A decorator that runs a test once for each `case` of a golden file."""
    content = golden(name)
    if content is None:
        reason = "TOKENMILL_TEST_DATA does not name the folder of public test data"
        params = [pytest.param(None, marks=[pytest.mark.public_data, pytest.mark.skip(reason=reason)])]
    else:
        params = [pytest.param(c, id=c["name"], marks=pytest.mark.public_data) for c in content["cases"] if where(c)]
    return pytest.mark.parametrize("case", params)
