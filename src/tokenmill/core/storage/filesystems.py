"""The fsspec file system behind a URL."""

import os
import re
from contextlib import suppress
from typing import Any

from tokenmill.core.errors import InputError, require
from tokenmill.core.storage.urls import is_on_hub, is_on_web, redact

_ON_HUB = re.compile(r"hf://(datasets/|(?!datasets\b))[\w.-]+/[\w.-]+([@/]|$)")
_S3_ATTEMPTS = 2


def filesystem(url: str) -> tuple[Any, str]:
    """The file system of a URL, and the path within it. Listings are never cached: other machines write too."""
    from fsspec.core import url_to_fs

    if is_on_web(url):
        from tokenmill.core.storage.web import WebFileSystem

        return WebFileSystem.configured(), url
    options: dict[str, Any] = {}
    if url.startswith("s3://"):
        require("s3", "s3fs", purpose=redact(url))
        options["config_kwargs"] = _s3_config()
    elif is_on_hub(url):
        options["skip_instance_cache"] = True  # the hub's keeps its listings, whatever it is told
    if is_on_hub(url) and not _ON_HUB.match(url):
        raise InputError(f"{redact(url)}: names no dataset. Write hf://datasets/OWNER/NAME, and then any path in it.")
    try:
        fs, path = url_to_fs(url, use_listings_cache=False, **options)
    except (ImportError, ValueError) as error:
        # fsspec's ImportError says which package to install.
        remedy = "Install that where tokenmill is installed" if isinstance(error, ImportError) else "Check the URL"
        raise InputError(f"{redact(url)}: cannot be opened ({redact(str(error)).rstrip('.')}). {remedy}.") from None
    if url.startswith("s3://"):
        fs.retries = 1
    return fs, path


def _s3_config() -> dict[str, Any]:
    """Few attempts, unless the user has set more. Those of botocore, s3fs and our tasks multiply, to many minutes."""
    from fsspec.config import conf

    ours = {} if "AWS_MAX_ATTEMPTS" in os.environ else {"retries": {"total_max_attempts": _S3_ATTEMPTS}}
    return {**ours, **conf.get("s3", {}).get("config_kwargs", {})}


def require_bucket(url: str) -> None:
    """Refuse a URL on S3 whose bucket does not exist. Only its own prefix is asked for: keys may be limited to that."""
    fs, key = filesystem(url)
    if url.startswith("s3://"):
        bucket, _, prefix = key.partition("/")
        try:
            with suppress(PermissionError):  # keys that may not list can still read and write
                fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix and f"{prefix}/", MaxKeys=1)
        except FileNotFoundError:
            raise InputError(
                f"{redact(url)}: there is no bucket {bucket!r}. Check its name and the storage's address, or make it."
            ) from None
