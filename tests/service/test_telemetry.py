import json
import subprocess
import sys

import pytest

from tests.support.running import environment
from tokenmill.service import NO_TELEMETRY

pytestmark = pytest.mark.slow


def test_importing_the_flows_turns_telemetry_off_only_where_the_program_has_not_chosen():
    code = "import json, os; from tokenmill.flows import prepare; print(json.dumps(dict(os.environ)))"
    chosen = {"HF_HUB_DISABLE_TELEMETRY": "0"}  # nothing here calls the hub
    env = environment(**dict.fromkeys(NO_TELEMETRY) | chosen)
    found = json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))
    assert {name: found[name] for name in NO_TELEMETRY} == NO_TELEMETRY | chosen
