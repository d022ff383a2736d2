"""A Prefect flow that does nothing, on Prefect's own temporary server."""

from prefect import flow


@flow
def empty():
    pass


if __name__ == "__main__":
    empty()
