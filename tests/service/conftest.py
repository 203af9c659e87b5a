import pytest

from warptune.service.store import Store


@pytest.fixture
def store(database):
    store = Store(database)
    yield store
    store.database.close()
