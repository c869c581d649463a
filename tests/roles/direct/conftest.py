import pytest

from tests.roles.direct.ledger_app import Depot


@pytest.fixture
def depot(app_name, journal_url):
    return Depot(app_name, journal_url)
