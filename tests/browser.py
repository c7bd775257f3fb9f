"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support import HANG_SECONDS

MARKUP = "<img src=x onerror=\"document.title='sprung'\"></script></svg>${{1+1}}$"


@contextmanager
def opened(address, width=1280, refusals=False):
    """A page that must log no error, and ask for nothing but its own address and its server.

    With `refusals`, its server may refuse requests or be gone.
    """
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    faults = []
    server = address.partition("?")[0]
    own = (server, f"blob:{server}", "data:")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.set_default_timeout(1000 * HANG_SECONDS)
        expect.set_options(timeout=1000 * HANG_SECONDS)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        page.goto(address)
        yield page
        assert page.title() != "sprung"
        browser.close()
    assert [own for own in faults if not (refusals and "Failed to load" in str(own))] == []
