"""Keeping the traffic to a Prefect server away from a web proxy, which would be sent the server's password."""

import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 3


def reach_directly(api_url: str) -> None:
    """Add the server to `no_proxy`, for this process and its children. Its port is named, so web sources are spared.

    A server on another machine is left to the proxy if it speaks TLS, or if there is no other way to it.
    """
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return
    url = urlsplit(api_url)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    # httpx takes no port after an IPv6 address, and matches a default port only if it is left out.
    entry = host if ":" in host or port in (80, 443) else f"{host}:{port}"
    entries = [known.strip() for known in os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).split(",")]
    if entry in entries or "*" in entries:
        return
    if host in _LOOPBACK or (url.scheme == "http" and _accepts(host, port)):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [*entries, entry]))


def _accepts(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), _CONNECT_SECONDS):
        return True
    return False
