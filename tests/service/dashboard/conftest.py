import httpx
import pytest

from tests.service.dashboard import world
from warptune.service.lookup.catalog import Catalog
from warptune.service.shipped import shipments


@pytest.fixture
def catalog(store):
    return Catalog(store, shipments(), serving=True)


@pytest.fixture
def furnished(store):
    world.furnish(store)


@pytest.fixture
def site(url):
    """Sends what a browser on one of the server's own pages would."""
    with httpx.Client(base_url=url, headers={"Origin": url}, follow_redirects=True, timeout=60) as session:
        yield session
