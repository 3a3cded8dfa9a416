import json
from pathlib import Path

import pytest
from oslo_config import cfg

from neutron_ovs_fix.agent import options
from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import stock
from neutron_ovs_fix.commands.check.simulation.host import Host
from tests.unit.agent.steps import load_foreign_extension, nearest_release

VERDICTS = Path(__file__).parents[2] / "recordings" / "stock.json"


@pytest.fixture
def host():
    """A simulated host with our agent, past its first sync and its sweep."""
    with Host(Agent) as host:
        host.settle()
        yield host


@pytest.fixture
def bare_host():
    """A simulated host on which no agent has run yet."""
    with Host() as host:
        yield host


@pytest.fixture
def configure(bare_host):
    """Sets an option for the agents that the test starts on `bare_host`."""
    cfg.CONF.register_opts(options.OPTIONS, options.GROUP)

    def set_option(group, name, value):
        cfg.CONF.set_override(name, value, group)
        bare_host.callback(cfg.CONF.clear_override, name, group)

    return set_option


@pytest.fixture(params=["replay", "full recovery"])
def any_host(request):
    """A host for each way in which the agent recovers from a restart of the switch."""
    host = request.getfixturevalue("host")
    if request.param == "full recovery":
        load_foreign_extension(host)
    return host


@pytest.fixture
def stock_verdict(request):
    """Holds what stock gets wrong in a case to what is on record for this release.

    A release without a record is held to that of the nearest one.
    """

    def check(case, problems):
        verdicts, release = json.loads(VERDICTS.read_text()), stock.release()
        found = ", ".join(sorted(problems))
        if request.config.getoption("--record-stock"):
            verdicts.setdefault(release, {})[case] = found
            VERDICTS.write_text(json.dumps(verdicts, indent=1, sort_keys=True) + "\n")
            return
        recorded = nearest_release(verdicts, release)
        assert found == verdicts[recorded].get(case), (
            f"Stock {release} differs from the record for {recorded}. If that is "
            "right, keep the new verdict with --record-stock."
        )

    return check
