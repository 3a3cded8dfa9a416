"""Two judges of a host's flows: the agent's own comparison, and a fresh agent."""

import contextlib
import re
import signal

from tests.sandbox import meaning
from tests.sandbox.processes import wait_for

#: The agent's configuration for wait_for_comparison().
COMPARING = {"heal_interval": 2}
_COMPARED = "Compared the desired flows"
_AGREED = re.compile(r"Compared with the server, and found (\d+)")
_DRIFT = re.compile(r"Something else has changed .*|\S+ has rejected the flows of .*")
_BRIDGES = ("br-int", "br-tun", "br-phys")


def wait_for_comparison(agent, timeout=60):
    """Wait until the agent has made a whole comparison that began after this call."""
    since = agent.mark()
    agent.wait_for(
        lambda: agent.output(since).count(_COMPARED) > 1, "a comparison", timeout
    )


def wait_for_agreement(agent, timeout=120):
    """The same, for a comparison with the server that has found nothing."""
    since = agent.mark()

    def agrees():
        return "0" in _AGREED.findall(agent.output(since))[1:]

    agent.wait_for(agrees, "the agent to agree with the server", timeout)


def drift(agent, since):
    """Where the agent has found its table and the switch to differ."""
    return _DRIFT.findall(agent.output(since))


def comparable_flows(switch):
    """Each run of an agent numbers the remote groups' conjunctions afresh."""
    return set(meaning.of(switch.flows()))


def differences_from_a_fresh_agent(host, kind=None):
    """Start the agent again on an empty switch. Returns the flows left, and those lost.

    A network whose ports are all parked keeps its flows, so that they can return
    without the server. A fresh agent only reserves its local VLAN.
    """
    parked = _parked_vlans(host)
    before = _without(host, parked)
    host.agent.stop(signal.SIGKILL)
    for bridge in _BRIDGES:
        host.switch.run("ovs-ofctl", "-O", "OpenFlow13", "del-flows", bridge)
    host.start(kind)
    ports = host.api.get(f"ports?binding:host_id={host.name}&status=ACTIVE&limit=1")
    host.wait_for_sweep(*(port["id"] for port in ports))
    # An agent that waits for the server's answers is at rest too.
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: _without(host, parked) == before, "them", 45, 1)
    host.agent.settle()
    fresh = _without(host, parked)
    return sorted(before - fresh), sorted(fresh - before)


def _parked_vlans(host):
    """The local VLANs that no open row has, but that a closed one holds."""
    switch = host.switch
    notes = switch.vsctl("--bare", "--columns=other_config", "list", "Port")
    parked = set(re.findall(r"ovs_fix_vlan=(\d+)", notes))
    # A new row lacks that note if it is disabled, or has lost its device unwired.
    ids = switch.vsctl("--bare", "--columns=external_ids", "list", "Interface")
    ways_in = "\n".join(switch.flows())
    for port_id in re.findall(r"iface-id=(\S+)", ids):
        for port in host.api.get(f"ports?id={port_id}"):
            network = host.api.get(f"networks/{port['network_id']}")
            segment = network["provider:segmentation_id"] or 0
            way_in = rf"tun_id={segment:#x} .*set_field:(\d+)->vlan_vid"
            parked.update(str(int(n) - 4096) for n in re.findall(way_in, ways_in))
    tags = switch.vsctl("--bare", "--columns=tag", "list", "Port").split()
    return parked.difference(tags)


def _without(host, vlans):
    words = [w for v in vlans for w in (f"dl_vlan={v}", f"set_field:{int(v) + 4096}")]
    return {
        flow
        for flow in comparable_flows(host.switch)
        if not any(re.search(rf"\b{word}\b", flow) for word in words)
    }
