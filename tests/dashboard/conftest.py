"""Fixtures last for a module, because Playwright keeps an event loop running that other tests must not inherit."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.visitor import KEY, Visitor
from tests.server.calls import connect
from tests.server.harness import ROOT, deployment


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    expect.set_options(timeout=120_000)  # only ends a test that would hang
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def examples():
    """The origin of a server of the examples' files."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=ROOT / "examples")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def servers(browser, examples, tmp_path_factory):
    """Two API processes on one database, by whether they need a key."""
    with deployment("embedded", tmp_path_factory.mktemp("dashboard")) as site:
        yield {False: site.serve(), True: site.api(api_key=KEY, cors_origins=examples)}


@pytest.fixture(scope="module")
def http(servers):
    with connect(servers[False]) as client:
        yield client


@pytest.fixture(scope="module")
def tab(browser, servers):
    """One for all tests, as loading plotly is most of a test's cost."""
    return Visitor(browser, servers[False].url)


@pytest.fixture
def user(tab):
    yield tab
    tab.open("datasets")
    tab.saw_no_error()


@pytest.fixture
def stranger(browser, servers):
    """At the server that needs a key."""
    visitor = Visitor(browser, servers[True].url)
    yield visitor
    visitor.page.context.close()
    visitor.saw_no_error()
