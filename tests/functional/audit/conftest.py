import pytest

from tests.functional.agent.conftest import cloud, new_host, pytest_runtest_call
from tests.sandbox.bench import Bench

__all__ = ["cloud", "new_host", "pytest_runtest_call"]


@pytest.fixture(scope="module")
def stock(cloud):
    """A host that one module shares. Our agent would mend what the tests break."""
    host = cloud.host()
    yield Bench(host.start("stock"))
    host.stop()
