"""Start training whenever a dataset has a new release: python train_on_release.py NAME

NAME is the name of the dataset's folder. PREFECT_API_URL and PREFECT_API_AUTH_STRING name the server.
"""

import sys

from prefect import flow
from prefect.events import DeploymentEventTrigger

import tokenmill


@flow(log_prints=True)
def train(output: str, release: str) -> None:
    dataset = tokenmill.open(output, release=release)
    tokens = sum(int(batch["length"].sum()) for batch in dataset.batches(batch_size=8))  # your training loop
    print(f"Trained on {tokens} tokens of release {release}.")


if __name__ == "__main__":
    on_release = DeploymentEventTrigger(
        expect={"tokenmill.release.published"},
        match={"prefect.resource.id": "tokenmill.dataset.*", "prefect.resource.name": sys.argv[1]},
        parameters={"output": "{{ event.payload.output }}", "release": "{{ event.payload.release }}"},
    )
    train.serve(name="on-release", triggers=[on_release])
