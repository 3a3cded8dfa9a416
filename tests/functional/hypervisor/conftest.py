import pytest

from tests.functional.agent.conftest import pytest_runtest_call
from tests.functional.hypervisor.site import Site
from tests.sandbox.machine.outside import INSIDE

__all__ = ["pytest_runtest_call"]


@pytest.fixture(scope="session")
def site():
    assert INSIDE, "these tests need the virtual machine: use tox"
    return Site()
