import pytest

from tests.functional.agent.conftest import cloud, kind, pytest_runtest_call
from tests.sandbox.switch import DATAPATH

__all__ = ["cloud", "kind", "pytest_runtest_call"]


@pytest.fixture(scope="session", autouse=True)
def _in_the_machine():
    assert DATAPATH == "system", "these tests need the virtual machine: use tox"
