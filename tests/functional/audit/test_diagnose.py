"""Break a port on the real switch in one way after another, and ask why it is dark."""

import contextlib
import re
import shlex
from typing import Callable, NamedTuple

import pytest

from tests.sandbox.audit import audit, diagnose
from tests.sandbox.processes import run, wait_for


class Way(NamedTuple):
    #: Given the guest, it breaks the port, yields, and mends what others would meet.
    steps: Callable
    #: The first check to fail, words of the cause, and the audit's kind of finding.
    check: str
    words: str
    kind: str
    network: str
    #: The agent runs meanwhile. Otherwise it is held, or it might mend the port.
    by_api: bool


WAYS = {}


def way(check, words, kind="", network="vxlan", by_api=False):
    def add(steps):
        manager = contextlib.contextmanager(steps)
        WAYS[steps.__name__] = Way(manager, check, words, kind, network, by_api)

    return add


def ofctl(guest, *words, **options):
    return guest.host.switch.run("ovs-ofctl", "-O", "OpenFlow13", *words, **options)


@contextlib.contextmanager
def without_flows(guest, bridge, *match):
    flows = guest.host.switch.dump(bridge, *match)
    assert flows
    ofctl(guest, "del-flows", bridge, *match)
    yield
    ofctl(guest, "add-flows", bridge, "-", input="\n".join(flows))


def tag_of(guest):
    return int(guest.host.switch.vsctl("get", "Port", guest.name, "tag"))


@way("status", "is disabled", by_api=True)
def disabled(guest):
    guest.host.api.update_port(guest.id, admin_state_up=False)
    guest.wait_for_status("DOWN")
    yield


@way("status", "no such port", "deleted_port", by_api=True)
def deleted(guest):
    guest.host.api.call("DELETE", f"ports/{guest.id}")
    wait_for(lambda: tag_of(guest) == 4095, "the dead VLAN")
    yield


@way("binding", "bound to no host", "unbound_port", by_api=True)
def unbound(guest):
    guest.host.api.update_port(guest.id, **{"binding:host_id": ""})
    wait_for(lambda: tag_of(guest) == 4095, "the dead VLAN")
    yield


@way("binding", "is bound to host", "unbound_port", by_api=True)
def bound_elsewhere(guest):
    elsewhere = guest.host.cloud.paper_host(guest.host)
    guest.host.api.update_port(guest.id, **{"binding:host_id": elsewhere})
    guest.host.agent.settle()
    guest.unplug()
    guest.host.agent.settle()
    guest.plug()
    yield


@way("binding", "failed to bind", "failed_binding", by_api=True)
def binding_failed(guest):
    api = guest.host.api
    api.update_port(guest.id, **{"binding:host_id": ""})
    wait_for(lambda: tag_of(guest) == 4095, "the dead VLAN")
    request = {"binding:host_id": guest.host.name, "binding:vnic_type": "baremetal"}
    assert api.update_port(guest.id, **request)["binding:vif_type"] == "binding_failed"
    yield


@way("filter", "No rule of a security group", by_api=True)
def no_security_group(guest):
    guest.host.api.update_port(guest.id, security_groups=[])
    rules = f"table=82,icmp,reg5={guest.ofport}"
    wait_for(lambda: not guest.host.switch.dump("br-int", rules), "the rules to go")
    guest.host.agent.settle()
    yield


@way("row", "on no bridge", "missing_row")
def row_deleted(guest):
    guest.delete_row()
    yield


@way("row", "no external_ids:iface-id", by_api=True)
def row_without_an_id(guest):
    guest.unplug()
    guest.wait_for_status("DOWN")
    guest.add_device()
    guest.host.switch.vsctl("add-port", "br-int", guest.name, "tag=4095")
    yield


@way("row", "has attached-mac 02:", by_api=True)
def row_with_another_mac(guest):
    guest.unplug()
    guest.wait_for_status("DOWN")
    guest.attached_mac = "02:00:00:00:00:07"
    guest.plug().wait_for_status("ACTIVE")
    yield


@way("row", "is on br-phys")
def row_on_another_bridge(guest):
    guest.delete_row()
    guest.bridge = "br-phys"
    guest.add_row()
    yield


@way("ofport", "has no device")
def device_lost(guest):
    guest.lose_device()
    yield


@way("ofport", "link of")
def link_down(guest):
    switch = guest.host.switch
    guest.host.ip(f"link set {guest.name} down")
    state = "get", "Interface", guest.name, "link_state"
    wait_for(lambda: switch.vsctl(*state) == "down", "the link to be down")
    yield


@way("tag", "dead VLAN", "dead_vlan")
def dead_vlan(guest):
    guest.host.switch.vsctl("set", "Port", guest.name, "tag=4095")
    yield


@way("tag", "has tag 77", "wrong_tag")
def another_tag(guest):
    guest.host.switch.vsctl("set", "Port", guest.name, "tag=77")
    yield


@way("tag", "No agent has ever wired it", "wrong_tag")
def plugged_while_the_agent_hangs(guest):
    guest.unplug()
    guest.plug()
    yield


@way("filter", "has no firewall", "no_filter")
def way_into_the_filter_lost(guest):
    with without_flows(guest, "br-int", f"table=60,in_port={guest.ofport}"):
        yield


@way("filter", "table 71, which lets it send", "no_forwarding")
def egress_flows_lost(guest):
    with without_flows(guest, "br-int", f"table=71,dl_src={guest.mac}"):
        yield


@way("filter", "let it send ARP", "no_forwarding")
def arp_flow_lost(guest):
    guest.ip("neighbour flush dev eth0")
    with without_flows(guest, "br-int", f"table=71,arp,dl_src={guest.mac}"):
        yield


@way("filter", "table 81", "no_forwarding")
def ingress_flows_lost(guest):
    with without_flows(guest, "br-int", f"table=81,reg5={guest.ofport}"):
        yield


@way("filter", "br-int has lost its flows", "lost_flows")
def all_flows_lost(guest):
    with without_flows(guest, "br-int"):
        yield


@way("filter", "This flow drops its traffic")
def dropped_by_another_program(guest):
    match = f"priority=500,dl_src={guest.mac}"
    ofctl(guest, "add-flow", "br-int", f"{match},actions=drop")
    yield
    cure = diagnose(guest.host, guest.id).rows[-1]["Cure"]
    guest.host.switch.run(*shlex.split(re.search("ovs-ofctl .*", cure)[0]))
    assert diagnose(guest.host, guest.id).status == 0


@way("network", "no flow that leads vxlan", "no_forwarding")
def tunnel_flow_lost(guest):
    with without_flows(guest, "br-tun", "table=4"):
        yield


@way("network", "br-tun has lost its flows", "lost_flows")
def tunnel_bridge_emptied(guest):
    with without_flows(guest, "br-tun"):
        yield


@way("network", "br-phys has no flow", "no_forwarding", network="vlan")
def physical_flow_lost(guest):
    with without_flows(guest, "br-phys", f"dl_vlan={tag_of(guest)}"):
        yield


@way("network", "uplink of br-phys is down", network="vlan")
def uplink_down(guest):
    def link(state):
        guest.host.ip(f"link set physnet {state}")
        asked = "get", "Interface", "physnet", "link_state"
        wait_for(lambda: guest.host.switch.vsctl(*asked) == state, f"the link {state}")

    link("down")
    yield
    link("up")


@pytest.fixture(scope="module")
def peers(stock, cloud):
    """By the type of its network: a guest on another host."""
    far = cloud.host().start("stock")
    networks = {"vxlan": stock.network, "vlan": cloud.api.network("vlan")}
    yield {
        kind: far.boot(network, fixed_ips=[{"ip_address": f"198.18.254.{number}"}])
        for number, (kind, network) in enumerate(networks.items(), 1)
    }
    far.stop()


@pytest.mark.parametrize("name", WAYS)
def test_it_names_the_cause(stock, peers, name):
    host, broken = stock.host, WAYS[name]
    peer = peers[broken.network]
    guest = host.boot(peer.network)
    wait_for(lambda: guest.reaches(peer), "the guest to reach another host")
    held = contextlib.nullcontext() if broken.by_api else host.agent.paused()
    try:
        with held, broken.steps(guest):
            host.switch.run("ovs-appctl", "revalidator/purge")
            answers = run(*guest.ping(peer, "-c2", "-i0.2", "-W0.5"), check=False)
            found = diagnose(host, guest.id, cloud=True)
            audited = audit(host, "--wait", 0, cloud=True) if broken.kind else None
    finally:
        guest.discard()
        with contextlib.suppress(RuntimeError):
            host.api.call("DELETE", f"ports/{guest.id}")

    print(found.rows[-1], found.stderr)
    assert found.status == 1
    failed = next(row for row in found.rows if row["Result"] == "failed")
    assert (failed["Check"], failed["Detail"]) == (
        broken.check,
        found.rows[-1]["Detail"],
    )
    assert broken.words in failed["Detail"]
    assert failed["Cure"]
    if audited:
        own = [
            r for r in audited.rows if r["Port ID"] == guest.id or "br-" in r["Port"]
        ]
        assert broken.kind in ",".join(row["Kind"] for row in own), audited
    assert "bytes from" not in answers


@pytest.mark.parametrize("cloud_is_asked", [False, True])
def test_a_healthy_port_by_each_of_its_names(stock, peers, cloud_is_asked):
    guest = peers["vlan"]
    for name in (guest.id, guest.id[:8], guest.name, guest.mac.upper(), guest.address):
        found = diagnose(guest.host, name, cloud=cloud_is_asked)
        assert found.status == 0, found
        results = [row["Result"] for row in found.rows]
        assert results == ["ok" if cloud_is_asked else "not checked"] * 2 + [
            *["ok"] * 5,
            "ok" if cloud_is_asked else "not checked",
            "none",
        ]
        assert guest.name in found.rows[2]["Detail"]
