"""Our agent keeps its promises in each scenario.

By default only those marked for CI run, and with --all-scenarios the whole list.
No guest may be dark for longer than stock's record says. `python -m tests.scenarios`
runs both agents, and sets their figures side by side.
"""

import pytest

from tests.scenarios import recorded, registry, results
from tests.scenarios.stage import Stage


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-scenarios")
    # Each change of the configuration costs a host.
    scenarios = sorted(registry.load().items(), key=lambda item: str(item[1].config))
    chosen = [
        pytest.param(scenario, id=name)
        for name, scenario in scenarios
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
    return result


def test_scenario(stage, kind, scenario):
    stock = recorded.stock(scenario.name)
    assert stock or not scenario.ci, f"record stock first: {recorded.__doc__}"
    result = assert_holds(stage, scenario, kind)
    if results.worse(scenario, result, stock) == ["dark"]:
        # This machine may be slower than the record's, so let stock try it too.
        stock = stage.run(scenario, "stock")
        stage.close()
        assert not stock.error
    assert results.worse(scenario, result, stock) == [], (result.dark, stock.dark)
