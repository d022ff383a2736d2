"""Faults of storage and the network: which can pass and are retried, and how each is worded."""

import errno
import io
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import sleep
from typing import TypeVar

from tokenmill.core.errors import TokenmillError, TransientError
from tokenmill.core.storage.urls import redact

T = TypeVar("T")

RETRY_DELAYS = (1.0, 3.0, 8.0, 18.0)
"""In seconds. At the least they add up to 21, which outlasts a server's restart."""
RETRY_JITTER = 0.3

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# By name, since not every system has them all.
_PASSING_ERRNOS = {
    *("EAGAIN", "EBUSY", "EHOSTDOWN", "EHOSTUNREACH", "EINTR", "EIO", "ENETDOWN", "ENETRESET", "ENETUNREACH"),
    *("ECONNABORTED", "ECONNREFUSED", "ECONNRESET", "EADDRNOTAVAIL", "ENFILE", "ENOBUFS", "ENOMEM", "ENOTCONN"),
    *("EPIPE", "EREMOTEIO", "ESTALE", "ETIMEDOUT"),
}
_NETWORK_LIBRARIES = (
    *("adlfs", "aiobotocore", "aiohttp", "azure", "botocore", "fsspec", "gcsfs", "google.auth"),
    *("httpcore", "httpx", "urllib3"),
)
# Those libraries' base classes for a connection that failed or broke. By name, since most of them are optional.
_PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError"),
    *("IncompleteRead", "IncompleteReadError", "ResponseParserError", "CredentialRetrievalError", "ChecksumError"),
    *("NetworkError", "ProtocolError", "TimeoutException", "TransportError"),
    *("ServiceRequestError", "ServiceResponseError"),
}
_MISUSE = (PermissionError, FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)

_CHECK_ACCESS = "Check the path and its permissions, or the credentials for a URL."
_OTHER_FILE_SYSTEM = "This file system cannot do that. Use a folder on another."
_REMEDIES = {
    errno.EMFILE: "Raise the limit with `ulimit -n`, or use fewer workers.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.EROFS: "Use a folder that can be written to.",
    errno.ELOOP: "Correct the link.",
    **dict.fromkeys((errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EXDEV), _OTHER_FILE_SYSTEM),
}
_S3_REMEDIES = {
    **dict.fromkeys(("ListObjectsV2", "HeadBucket"), "They need the permission s3:ListBucket for this prefix."),
    **dict.fromkeys(
        ("GetObject", "HeadObject"),
        "They need the permissions s3:GetObject and s3:ListBucket: without the second, S3 denies an absent object.",
    ),
    **dict.fromkeys(("PutObject", "CreateMultipartUpload", "UploadPart"), "They need the permission s3:PutObject."),
    **dict.fromkeys(("DeleteObject", "DeleteObjects"), "They need the permission s3:DeleteObject."),
}


@dataclass(frozen=True)
class Fault:
    """A failure of storage or the network, in words that hold no credentials."""

    cause: str
    remedy: str
    can_pass: bool = False


class Denied(PermissionError):
    """A refusal whose remedy is known where it is raised."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return self.cause


def status_can_pass(status: int) -> bool:
    """Whether the same HTTP request may succeed later."""
    return status in (408, 425, 429) or (status >= 500 and status not in (501, 505))


def diagnose(error: BaseException) -> Fault | None:
    """None for an error that comes from neither storage nor the network."""
    if not isinstance(error, OSError) and not type(error).__module__.startswith(_NETWORK_LIBRARIES):
        return None
    if isinstance(error, Denied):
        return Fault(redact(error.cause), error.remedy)
    import socket  # these two would slow every command's start
    import ssl

    cause = redact(" ".join(str(error).split()).rstrip(".") or type(error).__name__)
    for origin in _origins(error):
        if isinstance(origin, ssl.SSLCertVerificationError):
            remedy = "If you trust its issuer, name the issuer's certificate in SSL_CERT_FILE, or AWS_CA_BUNDLE for S3."
            return Fault(f"the server's certificate is not accepted: {cause}", remedy)
        if isinstance(origin, ssl.SSLError) and "WRONG_VERSION_NUMBER" in str(origin):
            return Fault(f"the server does not speak TLS: {cause}", "Check the URL's scheme and port.")
        if isinstance(origin, socket.gaierror):
            if origin.errno != socket.EAI_NONAME:
                return _passing(cause)
            return Fault(f"no host has this name: {cause}", "Check the URL. Behind a proxy, set https_proxy.")
    if type(error).__name__ == "NoCredentialsError":
        return Fault(cause, "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    status = _status_of(error) or _status_of(error.__cause__)
    if status and str(status) not in cause:
        cause = f"the server answered {status}: {cause}"
    if _can_pass(error, status):
        return _passing(cause)
    if status == 403 and (operation := getattr(error.__cause__, "operation_name", None)) in _S3_REMEDIES:
        return Fault(cause, f"Check the credentials. {_S3_REMEDIES[operation]}")
    return Fault(cause, _REMEDIES.get(getattr(error, "errno", 0), _CHECK_ACCESS))


def _passing(cause: str) -> Fault:
    return Fault(cause, "Run again once it is back.", can_pass=True)


def _origins(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those that led to it. Each library wraps the one below."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _status_of(error: BaseException | None) -> int | None:
    """The HTTP status of a failure, wherever its library keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        found = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        found = [getattr(owner, name, None) for owner in (error, response) for name in ("status", "status_code")]
        found.append(vars(error).get("code") if error else None)
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _can_pass(error: BaseException, status: int | None) -> bool:
    classes = {kind.__name__ for kind in type(error).__mro__}
    number = getattr(error, "errno", None)
    if isinstance(error, (*_MISUSE, io.UnsupportedOperation)) or "UnsupportedProtocol" in classes:
        return False
    # S3 says "try again" with 400 and 409 too, which s3fs has made a time-out and EBUSY.
    if classes & _PASSING_CLASSES or number == errno.EBUSY:
        return True
    if status:
        return status_can_pass(status)
    if isinstance(error, OSError) and number is None:
        return not str(error).startswith("Forbidden")  # all that gcsfs keeps of a 403
    return isinstance(error, OSError) and errno.errorcode.get(number or 0) in _PASSING_ERRNOS


def _full_disk(error: OSError) -> str:
    temporary = tempfile.gettempdir()
    path = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes | os.PathLike) else None
    if path is None:
        where, remedy = "", f"Make room for the output, the store and the temporary folder ({temporary}, or set TMPDIR)"
    elif path.startswith((f"{temporary}/tmp", f"{temporary}/tokenmill")):
        where, remedy = f" at {path}", f"Make room in {temporary}, or set TMPDIR to a folder on a larger disk"
    else:
        where, remedy = f" at {path}", "Make room there"
    return (
        f"The disk is full{redact(where)} ({error.strerror}). {remedy}, and run again: "
        "the last release is whole, and finished steps are kept."
    )


@contextmanager
def as_user_error() -> Iterator[None]:
    """Turn a fault of storage or the network into one sentence without credentials: a TransientError if it can pass."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise TokenmillError(_full_disk(error)) from None
        if (fault := diagnose(error)) is None:
            raise
        if fault.can_pass:
            raise TransientError(f"Storage or the network failed: {fault.cause}. {fault.remedy}") from None
        raise TokenmillError(f"Cannot use a file or URL: {fault.cause}. {fault.remedy}") from None


def retry_transient(work: Callable[[], T]) -> T:
    """Retry work that is no task, such as a flow's own or a loader's, as tasks are retried."""
    for delay in RETRY_DELAYS:
        try:
            with as_user_error():
                return work()
        except TransientError:
            sleep(delay * random.uniform(1 - RETRY_JITTER, 1 + RETRY_JITTER))
    with retried_already(), as_user_error():
        return work()


@contextmanager
def retried_already() -> Iterator[None]:
    """A fault that has outlasted one series of retries is not given another."""
    try:
        yield
    except TransientError as error:
        raise TokenmillError(str(error)) from None
