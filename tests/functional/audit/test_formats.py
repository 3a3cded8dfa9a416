"""Every form in which Open vSwitch's own programs print their rows."""

import itertools
import signal

import pytest

from neutron_ovs_fix.commands.audit.read import saved
from tests.unit.commands.audit.hosts import audited
from tests.unit.commands.audit.test_saved import in_a_mail, in_a_terminal

TABLES = ("Interface", "Port", "Bridge", "QoS", "Queue")
BRIDGES = ("br-int", "br-tun", "br-phys")
FORMS = [
    *(
        f"--format={form} --data={data}"
        for form, data in itertools.product(
            ("list", "table", "csv", "html"), ("string", "bare", "json")
        )
    ),
    "--format=json",
    "--format=json --pretty",
]
FEW = "--columns=name,ofport,external_ids list Interface"


@pytest.fixture(scope="module")
def findings(stock, tmp_path_factory):
    """Runs commands on a host that has a fault of each kind, and audits the output."""
    host, path = stock.host, tmp_path_factory.mktemp("formats") / "ticket"
    gone = host.boot(host.api.network(), qos_policy_id=host.api.qos_policy())
    stuck, retagged = host.boot(stock.network), host.boot(stock.network)
    host.agent.stop(signal.SIGKILL)
    gone.unplug()
    stuck.lose_device()
    host.switch.vsctl("set", "Port", retagged.name, "tag=77")

    def of(*commands, wrap=str):
        commands = [*(f"ovs-ofctl dump-flows {name}" for name in BRIDGES), *commands]
        shell = "\n".join(f"echo '$ {line}'; {line}" for line in commands)
        path.write_text(wrap(host.switch.run("sh", "-ec", shell) + "\n"))
        snapshot = saved.read([str(path)])
        assert snapshot.damage == []
        return [(f.name, f.kinds, len(f.flows), len(f.rows)) for f in audited(snapshot)]

    of.expected = of(*(f"ovs-vsctl list {table}" for table in TABLES))
    kinds = {kind for row in of.expected for kind in row[1]}
    assert kinds == {"port_flow", "vlan_flow", "qos_row", "stuck_row", "wrong_tag"}
    return of


def commands(program, form):
    if program == "ovsdb-client":
        return [f"ovsdb-client {form} dump"]
    return [f"ovs-vsctl {form} list {table}" for table in TABLES]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("program", ["ovs-vsctl", "ovsdb-client"])
def test_each_format(findings, program, form):
    assert findings(*commands(program, form)) == findings.expected


@pytest.mark.parametrize("wrap", [in_a_terminal, in_a_mail])
@pytest.mark.parametrize("form", ["list", "table", "csv", "json"])
@pytest.mark.parametrize("program", ["ovs-vsctl", "ovsdb-client"])
def test_each_format_wrapped(findings, program, form, wrap):
    asked = commands(program, f"--format={form}")
    for width in (72, 80, 120):
        assert findings(*asked, wrap=lambda t, w=width: wrap(t, w)) == findings.expected


@pytest.mark.parametrize("form", [*FORMS, "--bare", "--format=csv --no-headings"])
def test_a_few_columns(findings, form):
    assert findings(f"ovs-vsctl {form} {FEW}") == findings(f"ovs-vsctl {FEW}") != []


@pytest.mark.parametrize("version", ["OpenFlow10", "OpenFlow13"])
def test_the_two_show_commands(findings, version):
    found = findings("ovs-vsctl show", f"ovs-ofctl -O {version} show br-int")
    with_flows = [row for row in findings.expected if not row[3]]
    assert sum(row[2] for row in found) == sum(row[2] for row in with_flows)
    assert {row[0] for row in found} == {row[0] for row in with_flows}
