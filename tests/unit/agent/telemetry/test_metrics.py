import pytest
from prometheus_client import parser

from neutron_ovs_fix.agent.agent import Agent
from tests.unit.agent.steps import id_of, plug, running, set_ofport


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.prom"


@pytest.fixture
def host(bare_host, configure, path):
    configure("ovs_fix", "metrics_file", str(path))
    bare_host.start_agent(Agent)
    bare_host.settle()
    return bare_host


def read(path):
    return {
        (
            sample.name[len("neutron_ovs_fix_agent_") :],
            *sample.labels.values(),
        ): sample.value
        for family in parser.text_string_to_metric_families(path.read_text())
        for sample in family.samples
    }


def test_ports_by_state_repairs_and_latency(host, path):
    rows = [running(host, ofport) for ofport in (5, 6, 7)]
    set_ofport(host, rows[0], -1)
    host.ovsdb.update_port(rows[1], tag=9)
    host.table.rejected.add("reg5=8")
    plug(host, 8)
    host.settle(30)
    found = read(path)
    states = ("wired", "parked", "waiting", "failing")
    assert [found["ports", state] for state in states] == [2, 1, 0, 1]
    assert found["repairs_total", "tag_changed"] == 1
    assert found["wiring_seconds_count",] == 3
    assert found["unsent_reports",] == found["reading_age_seconds",] == 0


def test_an_outage_shows(host, path):
    row = running(host, 5)
    host.server.away = True
    stranger = plug(host, 6)
    set_ofport(host, row, -1)
    host.settle(4)
    host.ovsdb.connected = False
    host.settle(40)
    found = read(path)
    assert id_of(stranger) in host.dark()
    assert found["unsent_reports",] == found["ports", "waiting"] == 1
    assert found["reading_age_seconds",] >= 28


def test_a_file_that_cannot_be_written_is_named_once_and_harms_no_port(
    bare_host, configure, tmp_path, caplog
):
    configure("ovs_fix", "metrics_file", str(tmp_path / "missing" / "agent.prom"))
    bare_host.start_agent(Agent)
    running(bare_host, 5)
    bare_host.settle(40)
    assert caplog.text.count("Cannot write metrics to") == 1
    assert bare_host.problems() == set()


def test_the_time_since_the_host_agreed_with_the_server(host, path):
    running(host, 5)
    host.settle(200)
    assert read(path)["agreement_age_seconds",] < 80
    host.server.away = True
    host.settle(200)
    assert read(path)["agreement_age_seconds",] > 190
