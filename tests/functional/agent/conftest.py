import pytest

from tests.sandbox import logs, lossy
from tests.sandbox.bench import Bench
from tests.sandbox.cloud import Cloud


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    """Not every CI keeps logs/, so a failure prints how they end."""
    since = logs.marks()
    outcome = yield
    if outcome.excinfo:
        for name, tail in logs.tails(since):
            item.add_report_section("call", name, tail)


@pytest.fixture(scope="session")
def cloud():
    return Cloud(settings=lossy.SETTINGS)


@pytest.fixture(scope="session")
def kind(request):
    """The agent under test: "fix", or "stock" with --agent=stock."""
    return request.config.getoption("--agent")


@pytest.fixture
def new_host(cloud):
    """Makes hosts that are stopped after the test."""
    hosts = []

    def make(config=None):
        hosts.append(cloud.host(config))
        return hosts[-1]

    yield make
    for host in hosts:
        host.stop()


@pytest.fixture(scope="module")
def module_bench(cloud, kind):
    host = cloud.host()
    yield Bench(host.start(kind))
    host.stop()


@pytest.fixture
def bench(module_bench):
    """A host that the tests of one module share."""
    module_bench.host.agent.settle()
    return module_bench
