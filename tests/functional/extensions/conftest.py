"""Each test runs on stock too, which shows that it asks no more than stock gives."""

import pytest

from tests.functional.agent.conftest import pytest_runtest_call  # noqa: F401
from tests.sandbox import oracle
from tests.sandbox.bench import Bench
from tests.sandbox.cloud import Cloud

SERVER = {
    "DEFAULT": {"service_plugins": "qos,trunk,router,log,local_ip,flow_classifier,sfc"},
    "sfc": {"drivers": "ovs"},
    "flowclassifier": {"drivers": "ovs"},
}
AGENT = {
    "agent": {"extensions": "qos,log,local_ip,dhcp,sfc"},
    "local_ip": {"static_nat": True},
    "ovs_fix": oracle.COMPARING,
}


@pytest.fixture(scope="session")
def cloud():
    return Cloud(l2population=False, settings=SERVER)


@pytest.fixture(scope="session", params=["stock", "fix"])
def session_bench(cloud, request):
    host = cloud.host(AGENT)
    yield Bench(host.start(request.param))
    host.stop()


@pytest.fixture
def bench(session_bench):
    """Ours must also never take an extension's flows for somebody's tampering."""
    agent = session_bench.host.agent
    since = agent.mark()
    yield session_bench
    if agent.kind == "fix":
        oracle.wait_for_comparison(agent)
        assert oracle.drift(agent, since) == []
