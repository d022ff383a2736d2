"""The names under which tokenmill appears on a Prefect server. Users' scripts and automations depend on them."""

CPU_POOL = "tokenmill-cpu"
GPU_POOL = "tokenmill-gpu"

BUILD_TAG = "tokenmill"
"""A run with this tag is picked up again when it crashes."""
CHILD_TAG = "tokenmill-child"
"""A run with this tag is only marked as crashed: its parent decides what is left to do."""

BUILD_FLOW = "prepare"
CHILD_FLOW = "annotate"
CHILD_DEPLOYMENT = f"{CHILD_FLOW}/{GPU_POOL}"
