"""What users stored with a released version still opens, and what it offered them still works."""

import subprocess
import sys

import pytest


@pytest.mark.services
def test_every_released_archive_holds(public, prefect_server):
    archives = sorted(public.glob("released/*"))
    assert archives
    done = subprocess.run(
        [sys.executable, public / "tools/released.py", "check", *archives], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
