import httpx
import pytest

from tests.service.dashboard import world


@pytest.fixture
def furnished(store):
    world.furnish(store)


@pytest.fixture
def site(url):
    """Sends what a browser on one of the server's own pages would."""
    with httpx.Client(base_url=url, headers={"Origin": url}, follow_redirects=True, timeout=60) as session:
        yield session
