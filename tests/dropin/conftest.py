import pytest

from tests import fake_cards
from tests.service.conftest import serve, url  # noqa: F401 (fixtures)


@pytest.fixture
def card(monkeypatch):
    """Lets the interpreter's results be stored, as those of a made-up device. A GPU is used as it is."""
    fake_cards.add(monkeypatch.setattr)
