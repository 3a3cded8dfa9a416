"""Our agent keeps its promises in each scenario.

By default only those marked for CI run, and with --all-scenarios the whole list.
`python -m tests.scenarios` also sets the figures beside stock's.
"""

import pytest

from tests.scenarios import registry, results
from tests.scenarios.stage import Stage


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-scenarios")
    chosen = [
        pytest.param(scenario, id=name)
        for name, scenario in registry.load().items()
        if scenario.applies("openvswitch") and (everything or scenario.ci)
    ]
    metafunc.parametrize("scenario", chosen)


@pytest.fixture(scope="module")
def stage(cloud):
    stage = Stage(cloud)
    yield stage
    stage.close()


def assert_holds(stage, scenario, kind):
    result = stage.run(scenario, kind)
    print(result)
    story = "\n".join([str(result), *result.details()])
    assert results.broken(scenario, result) == [], story


def test_scenario(stage, kind, scenario):
    assert_holds(stage, scenario, kind)
