"""networking-sfc's driver, which also writes groups, and deletes flows with them."""

import pytest

from tests.functional.extensions.steps import lost_in
from tests.sandbox import oracle
from tests.sandbox.cloud import UNDERLAY
from tests.sandbox.processes import wait_for


class Chains:
    """Each leads one UDP port of a guest's through the same service function."""

    def __init__(self, bench, functions_host):
        self.host, self._api = bench.host, bench.host.api
        unfiltered = {"network": bench.network, "port_security_enabled": False}
        self.source = self.host.boot(device_id="source", **unfiltered)
        self.function = self.host.guest(
            device_id="function", **{"binding:host_id": functions_host}, **unfiltered
        )
        if functions_host == self.host.name:
            self.function.plug().wait_for_status("ACTIVE")
        ends = {"ingress": self.function.id, "egress": self.function.id}
        pair = self._create("port_pair", **ends)
        self._group = self._create("port_pair_group", port_pairs=[pair])
        self._chains = []

    def _create(self, kind, **fields):
        return self._api.create(f"sfc/{kind}s", kind, **fields)["id"]

    def add(self, udp_port):
        classifier = self._create(
            "flow_classifier",
            logical_source_port=self.source.id,
            protocol="udp",
            source_ip_prefix=f"{self.source.address}/32",
            destination_port_range_min=udp_port,
            destination_port_range_max=udp_port,
        )
        parts = {"port_pair_groups": [self._group], "flow_classifiers": [classifier]}
        self._chains.append(self._create("port_chain", **parts))
        wait_for(lambda: self.steers(udp_port), "the chain to take packets", 30)

    def delete(self):
        while self._chains:
            self._api.call("DELETE", f"sfc/port_chains/{self._chains.pop()}")

    def steers(self, udp_port):
        packet = (
            f"in_port={self.source.ofport},udp,dl_src={self.source.mac},"
            f"nw_src={self.source.address},nw_dst=198.18.255.1,udp_dst={udp_port}"
        )
        trace = self.host.switch.run("ovs-appctl", "ofproto/trace", "br-int", packet)
        return "group:" in trace

    def groups(self):
        dump = self.host.switch.run(
            "ovs-ofctl", "-O", "OpenFlow13", "dump-groups", "br-int"
        )
        return dump.count("group_id=")


@pytest.fixture
def chains(cloud, bench, request):
    host = bench.host.name
    if getattr(request, "param", None) == "far":
        host = cloud.paper_host(bench.host)
        cloud.database.sql(
            "INSERT INTO neutron.ml2_vxlan_endpoints (ip_address, udp_port, host) "
            f"VALUES ('{UNDERLAY}.{host[len('host') :]}', 4789, '{host}')"
        )
    chains = Chains(bench, host)
    yield chains
    chains.delete()
    chains.source.discard()
    chains.function.discard()


# With the function elsewhere, the driver writes only flows that the agent can record.
@pytest.mark.parametrize("chains", ["far"], indirect=True)
def test_the_flows_of_a_deleted_chain_stay_deleted(chains):
    agent = chains.host.agent
    chains.add(1001)
    # The driver forgets the flow for the old ofport, so that goes only with the group.
    ofport = chains.source.ofport
    chains.source.detach()
    chains.source.plug(ofport + 1000)
    wait_for(lambda: chains.steers(1001), "the chain to follow its source", 30)
    chains.delete()
    wait_for(lambda: not chains.groups(), "the chain's group to go")
    chains.add(1002)
    if agent.kind == "fix":
        oracle.wait_for_comparison(agent)
    assert chains.host.switch.dump("br-int", "udp,tp_dst=1001") == []


def test_a_chain_is_deleted_while_its_guest_has_no_device(chains):
    """The driver then names ofport -1, which the switch refuses at every try."""
    chains.add(1004)
    agent = chains.host.agent
    began = agent.mark()
    chains.source.lose_device()
    chains.delete()
    wait_for(lambda: not chains.groups(), "the chain's group to go")
    chains.source.regain_device()
    chains.source.wait_for_status("ACTIVE")
    chains.add(1005)
    assert "in_port=-1" in agent.output(began)
    since = agent.mark()
    agent.settle(idle=12)  # What the switch refuses is tried in every fifth iteration.
    assert "in_port=-1" not in agent.output(since)


def test_a_chain_steers_throughout_its_guests_life(bench, chains):
    chains.add(1003)
    assert lost_in(bench, chains.source, lambda: chains.steers(1003)) == []
