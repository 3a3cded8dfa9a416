"""Whatever is cut out of a healthy host's dumps, nothing on it is accused."""

import re
import uuid

import pytest

from neutron_ovs_fix.commands.audit.faults.survey import survey
from neutron_ovs_fix.commands.audit.read import saved
from neutron_ovs_fix.commands.output.status import Failure
from tests.unit.commands.audit.hosts import (
    BR_INT,
    BR_TUN,
    HEALTHY,
    INTERFACES,
    LEAKING,
    PORTS,
    SHOW,
    read,
    summary,
)

HOST = HEALTHY[0]
healthy = pytest.mark.parametrize("host", HEALTHY, ids=lambda path: path.name)


def ticket(host, *names, prompt="$ "):
    commands = (name.replace("_", " ") for name in names)
    outputs = ((host / name).read_text() for name in names)
    return "".join(f"{prompt}{c}\n{output}" for c, output in zip(commands, outputs))


@pytest.fixture
def save(tmp_path):
    def write(text, name="ticket"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@healthy
@pytest.mark.parametrize("name", [BR_INT, BR_TUN])
def test_flows_that_have_lost_their_start_or_their_end(save, host, name):
    rest = ticket(host, SHOW, INTERFACES, PORTS, *{BR_INT, BR_TUN} - {name})
    flows, command = (host / name).read_text().splitlines(True), name.replace("_", " ")
    doubts = set()
    # Nothing shows that some of the first table's flows are missing from the start.
    first_table = sum("table=0," in flow for flow in flows)
    for cut in range(2, len(flows), len(flows) // 15):
        for part in (flows[:cut], flows[max(cut, first_table + 1) :]):
            snapshot = read(save(f"{rest}$ {command}\n{''.join(part)}"))
            assert not survey(snapshot), part[-1]
            doubts.update(re.findall(r"truncated, as (\w+ \w+)", str(snapshot.damage)))
    assert doubts == {"its start", "it ends"}


@healthy
@pytest.mark.parametrize(
    "word", ["02:00:00:00:00:aa", "dl_dst", "dl_src", "in_port", "conj", "table=2"]
)
def test_flows_that_grep_has_picked(save, host, word):
    flows = [f for f in (host / BR_INT).read_text().splitlines(True) if word in f]
    command = f"$ ovs-ofctl dump-flows br-int | grep {word}\n"
    text = ticket(host, SHOW, INTERFACES, PORTS) + command + "".join(flows)
    assert not flows or not survey(read(save(text)))


def test_a_few_flows_without_cookies_may_be_an_excerpt(save):
    default = "table=0, priority=0 actions=NORMAL\n"
    start = ticket(HOST, INTERFACES) + "$ ovs-ofctl dump-flows br-int\n"
    flow = "table=0, priority=10,arp,in_port=3 actions=resubmit(,24)\n"
    snapshot = read(save(start + flow + default))
    assert "2 flows without cookies or counters may be an excerpt" in snapshot.damage[0]
    assert not survey(snapshot)
    (problem,) = survey(read(save(start + default))).problems
    assert problem.kind == "lost_flows"


def listings():
    """The same ports in each form: the command, the heading and each port's lines."""
    rows = [r for r in read(HOST).interfaces if r.place.bridge == "br-int"]
    rows.sort(key=lambda row: row.name != "br-int")
    few = "ovs-vsctl --columns=name,ofport list Interface"
    forms = {
        "list": (few, "", "name   : {0}\nofport : {1}\n\n"),
        "csv": (few, "name,ofport\n", "{0},{1}\n"),
        "table": (few, f"{'name':20} ofport\n{'-' * 20} ------\n", "{0:20} {1}\n"),
        "show": ("ovs-vsctl show", "Bridge br-int\n", " Port {0}\n  Interface {0}\n"),
        "numbers": ("ovs-ofctl show br-int", "", " {1}({0}): addr:02:00:00:00:00:01\n"),
    }
    return {
        form: (command, head, [each.format(row.name, row.ofport) for row in rows])
        for form, (command, head, each) in forms.items()
    }


LISTINGS = listings()


@pytest.mark.parametrize("mark", ["...", "  [...]", "\u2026", "<snip>", "[9 omitted]"])
@pytest.mark.parametrize("form", LISTINGS)
def test_ports_that_their_author_has_left_out(save, form, mark):
    command, head, ports = LISTINGS[form]
    text = f"$ {command}\n{head}{''.join(ports[:2])}{mark}\n{ports[-1]}"
    found = survey(read(save(text + ticket(HOST, BR_INT))))
    line = text.splitlines().index(mark) + 1
    assert f"ticket:{line}: rows are left out here" in found.snapshot.damage[0]
    assert any(gap.startswith("Not checked: leftovers") for gap in found.gaps)
    assert not found


@pytest.mark.parametrize("pipe", ["head -9", "grep -A3 br-int"])
def test_ports_that_a_command_has_picked(save, pipe):
    command, head, ports = LISTINGS["list"]
    text = f"$ {command} | {pipe}\n{head}{''.join(ports[:2])}{ticket(HOST, BR_INT)}"
    snapshot = read(save(text))
    assert "has picked only some" in snapshot.damage[0]
    assert not survey(snapshot)


@pytest.mark.parametrize("form", ["list", "csv", "table"])
def test_a_bad_ofport_is_named_with_its_line(save, form):
    command, head, ports = LISTINGS[form]
    damaged = re.sub(r"(?<=[ ,])\d+\n", "-\n", ports[-1])
    text = f"$ {command}\n{head}{''.join(ports[:-1])}{damaged}"
    snapshot = read(save(text + ticket(HOST, BR_INT)))
    line = len(text.rstrip().splitlines())
    assert f"ticket:{line}: the ofport is not a number" in snapshot.damage[0]
    assert not survey(snapshot)


@pytest.mark.parametrize(
    "table",
    [
        "_uuid,name,ofport,external_ids\n,,-,\n{0},br-int,65534,{{}}\n{0},a,3,{1}\n",
        "name,ofport,external_ids\nbr-int,65534,{{}}\na, 3, {1}\n",
        "name   ofport external_ids\n------ ------ ---\n"
        "br-int 65534  {{}}\n\na      3      {1}\n",
    ],
    ids=["a row of units", "spaces", "an empty line"],
)
def test_no_port_drops_out_of_a_table_unnoticed(save, table):
    rows = table.format(uuid.UUID(int=1), "{attached-mac=a}")
    snapshot = read(save(rows + ticket(HOST, BR_INT)))
    assert "not all of this table's rows fit" in snapshot.damage[-1]
    assert not survey(snapshot)


def test_a_command_that_cuts_columns_is_no_mark_of_an_author(save):
    command = "[root@elm ~]# ovs-ofctl dump-flows br-int | cut -d, -f3-\n"
    flows = re.sub(r".*duration=[^,]*,", "", (HOST / BR_INT).read_text())
    snapshot = read(save(ticket(HOST, INTERFACES) + command + flows))
    assert not (snapshot.damage or survey(snapshot))


def test_service_chaining_has_a_table_10_on_the_integration_bridge(save):
    flow = " cookie=0x5fc, table=10, priority=0 actions=drop\n"
    text = ticket(HOST, INTERFACES, BR_INT)
    snapshot = read(save(re.sub(r"(?m)^(?=.*table=23)", flow, text)))
    assert not (snapshot.damage or survey(snapshot))


@pytest.mark.parametrize(
    "prompt", ["root@{}:~# ", "[stack@{}.example.org ~]$ sudo ", "(ovs)[root@{} /]# "]
)
def test_two_prompts_are_two_hosts(save, prompt):
    hosts, names = {"elm": LEAKING, "oak": HOST}, (SHOW, BR_INT, BR_TUN)
    text = "me@laptop:~$ ssh elm\n" + "".join(
        ticket(host, name, prompt=prompt.format(called))
        for name in names
        for called, host in hosts.items()
    )
    assert {name: summary(s) for name, s in saved.hosts([str(save(text))])} == {
        called: summary(read(*(host / name for name in names)))
        for called, host in hosts.items()
    }


def test_files_with_the_prompts_of_two_hosts_are_not_joined(save):
    flows = save(ticket(HOST, BR_INT, prompt="root@elm:~# "), "flows")
    rows = save(ticket(HOST, SHOW, prompt="root@oak:~# "), "rows")
    with pytest.raises(Failure, match="different hosts: elm, oak"):
        read(flows, rows)


def test_two_hosts_below_one_prompt_are_told_by_their_cookies(save):
    with pytest.raises(Failure, match="dumped on two hosts"):
        read(save(ticket(LEAKING, SHOW, BR_INT) + ticket(HOST, SHOW, BR_INT)))
