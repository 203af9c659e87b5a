from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.processes import ROOT
from tests.service.dashboard import browsing
from warptune.service.exchange.importing import Choice, import_file

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    if browsing.CHROMIUM is None:
        pytest.skip("needs chromium, which .ci/run installs")
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. Whatever it then logs as an error, or asks of another origin, fails the test."""
    faults = []

    def start(url, **options):
        page, own = browsing.watched(stack.enter_context(browser.new_context(**options)), url)
        faults.append(own)
        page.set_default_timeout(60_000)
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield start
    assert not any(faults), faults


@pytest.fixture
def recorded(catalog, url):
    """The page of a search on a real H100."""
    import_file(catalog, ROOT / "tests/data/spaces/scan-rows_h100.json.gz", Choice())
    return f"{url}/search?kernel=scan&problem=shape%3D2048x8192"
