"""The flow `annotate`: a build's child on the GPU pool. It runs the jobs that its parent has listed."""

import pickle
from dataclasses import replace
from importlib import metadata
from typing import Any

from prefect import Flow

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage.faults import retry_transient
from tokenmill.core.storage.folder import File, Folder
from tokenmill.core.storage.store import Store
from tokenmill.service.executor import threads
from tokenmill.service.pools import CHILD_FLOW
from tokenmill.service.served_flow import reporting_errors


def annotate_parts(store: str, output: str, steps: dict[str, Any], version: str) -> dict[str, Any]:
    """Run a model over some parts of a dataset, and leave the results in its store."""
    if (ours := metadata.version("tokenmill")) != version:
        raise TokenmillError(f"This worker has tokenmill {ours}, and the build has {version}. Install the same here.")
    shared, order = Store(Folder.at(store), Folder.at(output)), File.model_validate(steps)
    if not retry_transient(lambda: shared.has(order)):
        raise TokenmillError(
            f"This worker cannot see the store, {store}. "
            "Use a URL or a shared disk that has the same path here, and give it the same credentials."
        )
    # Reading checks the file against the digest that the parent has given.
    jobs = pickle.loads(retry_transient(lambda: bytes(shared.read(order))))
    with threads(1, on_gpu=True) as executor:
        try:
            for wait in executor.submit([replace(job, after=frozenset()) for job in jobs], shared):
                wait()
        finally:
            executor.cancel()
    return {"steps": len(jobs)}


annotate: Flow[..., Any] = Flow(reporting_errors(annotate_parts), name=CHILD_FLOW, persist_result=False)
