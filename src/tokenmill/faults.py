"""Which faults can pass and are retried, and how the others are told to users."""

import errno
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tokenmill.errors import TokenmillError, TransientError
from tokenmill.storage.urls import redact

T = TypeVar("T")

RETRY_DELAYS = (1.0, 3.0, 7.0, 15.0)
RETRY_JITTER = 0.3

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LASTING = (PermissionError, FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "botocore", "fsspec", "httpcore", "httpx", "httpx2")


@contextmanager
def as_user_error() -> Iterator[None]:
    """Turn a fault of storage or the network into one sentence without credentials: a TransientError if it can pass."""
    try:
        yield
    except OSError as error:
        cause = redact(str(error))
        if error.errno in _NO_ROOM:
            raise TokenmillError(
                f"The disk is full ({cause}). The last release is whole. "
                "Make room, for instance with `tokenmill gc`, and run again: finished steps are kept."
            ) from None
        if isinstance(error, _LASTING) or error.errno == errno.EROFS:
            raise TokenmillError(f"Cannot use a file: {cause}. Check that it is there, and its permissions.") from None
        raise TransientError(f"Storage or the network failed: {cause}. Run again once it is back.") from None
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _NETWORK_LIBRARIES:
            raise
        cause = redact(str(error) or type(error).__name__)
        if type(error).__name__ == "NoCredentialsError":
            raise TokenmillError(f"{cause}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.") from None
        raise TransientError(f"Storage or the network failed: {cause}. Run again once it is back.") from None


def retry_transient(work: Callable[[], T]) -> T:
    """Retry what a flow does between its tasks, as the tasks themselves are retried."""
    for delay in RETRY_DELAYS:
        try:
            with as_user_error():
                return work()
        except TransientError:
            time.sleep(delay * random.uniform(1 - RETRY_JITTER, 1 + RETRY_JITTER))
    with retried_already(), as_user_error():
        return work()


@contextmanager
def retried_already() -> Iterator[None]:
    """A fault that has outlasted one series of retries is not given another."""
    try:
        yield
    except TransientError as error:
        raise TokenmillError(str(error)) from None
