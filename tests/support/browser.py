"""A page in the Chromium on PATH, which talks to nothing that the test does not ask for."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium_page(**options):
    """The options are those of Playwright's `new_context`, such as `viewport` or `http_credentials`."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "chromium is not on PATH. Install it with the system's package manager."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_QUIET)
        try:
            yield browser.new_context(**options).new_page()
        finally:
            browser.close()
