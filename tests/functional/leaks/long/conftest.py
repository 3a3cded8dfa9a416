import pytest

from tests.sandbox.compute import settings


@pytest.fixture(scope="session")
def overrides():
    return {"neutron": settings.ALL_PORT_FIELDS}
