"""The Prefect server, its workers, deployments and automations, and Dask.

Importing this package turns telemetry off, before anything can import Prefect, unless the program has chosen otherwise.
"""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}

for _name, _value in NO_TELEMETRY.items():
    os.environ.setdefault(_name, _value)
