"""A fault that can pass is retried, one that cannot is never called passing, and each says what to do."""

import errno
import os
import resource
import signal
import socket
import ssl
import tempfile

import aiohttp
import botocore.exceptions
import pytest

from tokenmill.core.errors import TokenmillError
from tokenmill.core.storage import faults
from tokenmill.core.storage.faults import as_user_error, retry_transient
from tokenmill.core.storage.folder import Folder


def os_error(number, *path):
    return OSError(number, os.strerror(number), *path)


def from_library(module, name, **attributes):
    """An error as a library raises it that is not installed here."""
    error = type(name, (Exception,), {"__module__": module})("failed")
    vars(error).update(attributes)
    return error


def from_s3(status):
    return botocore.exceptions.ClientError({"ResponseMetadata": {"HTTPStatusCode": status}}, "GetObject")


def outcome(error, monkeypatch):
    """The number of attempts, and the last message."""
    attempts = []

    def work():
        attempts.append(None)
        raise error

    monkeypatch.setattr(faults, "RETRY_DELAYS", (0, 0))
    with pytest.raises(TokenmillError) as raised:
        retry_transient(work)
    return len(attempts), str(raised.value)


@pytest.mark.parametrize(
    "error",
    [
        *map(os_error, (errno.ESTALE, errno.EIO, errno.ECONNRESET, errno.ETIMEDOUT)),
        TimeoutError(),
        socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution"),
        aiohttp.ServerDisconnectedError(),
        botocore.exceptions.EndpointConnectionError(endpoint_url="http://127.0.0.1"),
        from_s3(503),
        from_library("gcsfs.retry", "HttpError", code=429),
        from_library("azure.core.exceptions", "HttpResponseError", status_code=503),
        from_library("azure.core.exceptions", "ServiceRequestError"),
    ],
    ids=repr,
)
def test_a_fault_that_can_pass_is_retried(error, monkeypatch):
    attempts, message = outcome(error, monkeypatch)
    assert attempts == 3
    assert message.endswith("Run again once it is back.")


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (os_error(errno.EACCES, "/a"), "permissions"),
        (os_error(errno.EMFILE), "ulimit -n"),
        (os_error(errno.ENAMETOOLONG), "shorter name"),
        (os_error(errno.EROFS), "can be written to"),
        (os_error(errno.EOPNOTSUPP), "file system cannot"),
        (ssl.SSLCertVerificationError("self-signed certificate"), "SSL_CERT_FILE"),
        (socket.gaierror(socket.EAI_NONAME, "Name or service not known"), "Check the URL"),
        (botocore.exceptions.NoCredentialsError(), "AWS_ACCESS_KEY_ID"),
        (from_s3(403), "403.*credentials"),
        (OSError("Forbidden: b/box/o"), "credentials"),
        (from_library("azure.core.exceptions", "ClientAuthenticationError", status_code=401), "401.*credentials"),
    ],
    ids=repr,
)
def test_one_that_cannot_is_refused_at_once_with_its_own_remedy(error, remedy, monkeypatch):
    attempts, message = outcome(error, monkeypatch)
    assert attempts == 1
    assert "once it is back" not in message
    with pytest.raises(TokenmillError, match=remedy), as_user_error():
        raise error


def test_a_bug_keeps_its_traceback():
    with pytest.raises(KeyError):
        retry_transient(lambda: {}["key"])


def test_a_write_that_finds_no_room_names_its_file_and_leaves_nothing(tmp_path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(TokenmillError, match=f"^The disk is full at {tmp_path}/shards/a ") as error:
            retry_transient(lambda: Folder.at(str(tmp_path)).write("shards/a", [bytes(5000)]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "tokenmill gc" not in str(error.value)
    assert not list((tmp_path / "shards").iterdir())


@pytest.mark.parametrize("path", [[], ["/scratch/tokenmill-dropped-1"]])
def test_a_full_temporary_folder_is_named(monkeypatch, path):
    monkeypatch.setattr(tempfile, "tempdir", "/scratch")
    attempts, message = outcome(os_error(errno.ENOSPC, *path), monkeypatch)
    assert attempts == 1
    assert "/scratch, or set TMPDIR" in message
