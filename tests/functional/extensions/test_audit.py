"""`audit` and `trace` beside the flows of log, local_ip, dhcp and networking-sfc."""

from tests.functional.extensions.test_local_ip import answers, guest
from tests.functional.extensions.test_log import logs_a_ping, make_log
from tests.functional.extensions.test_sfc import chains
from tests.sandbox.audit import audit, trace
from tests.sandbox.processes import wait_for

__all__ = ["chains", "guest"]

OF_THE_FIREWALL = ("stale_rule", "missing_rule", "foreign_flow")


def differing(host):
    """Stock has left other things behind in earlier tests."""
    found = audit(host, "--long", "--wait", 2, cloud=True)
    print(found.stderr)
    assert found.status != 2
    return {row["Port ID"] for row in found.rows if row["Kind"] in OF_THE_FIREWALL}


def test_their_flows_are_no_finding_and_hide_none(bench, guest, chains):
    host, api = bench.host, bench.host.api
    group = api.security_group()
    api.add_rule(group, protocol="tcp", remote_group_id=group)
    make_log(api, group)
    logged = host.boot(bench.network, security_groups=[group])
    api.update_port(
        chains.source.id, port_security_enabled=True, security_groups=[group]
    )
    chains.add(1004)
    wait_for(lambda: answers(bench, guest), "the local IP to answer", 30)
    wait_for(lambda: logs_a_ping(bench, logged), "a ping to be logged", 20)
    assert differing(host) == set()
    for port, status in (([], 0), (["--port=22"], 1)):
        traced = trace(host, bench.witnesses[0].id, logged.id, *port)
        assert (traced.status, traced.rows["api"]["Result"]) == (status, "agrees")

    flow = f"table=82,priority=500,udp,reg5={logged.ofport}"
    host.switch.run(
        "ovs-ofctl",
        "add-flow",
        "br-int",
        f"cookie=0xbad,{flow},actions={logged.ofport}",
    )
    found = differing(host)
    host.switch.run("ovs-ofctl", "--strict", "del-flows", "br-int", flow)
    logged.discard()
    assert found == {logged.id}


def test_a_floating_ip_stands_for_its_port(bench):
    host, api, (guest, other) = bench.host, bench.host.api, bench.witnesses
    public = api.network("vlan", "203.0.113.0/24", **{"router:external": True})
    gateway = {"network_id": public}
    router = api.create("routers", "router", external_gateway_info=gateway)["id"]
    subnet = guest.port["fixed_ips"][0]["subnet_id"]
    api.call("PUT", f"routers/{router}/add_router_interface", {"subnet_id": subnet})
    address = api.create(
        "floatingips", "floatingip", floating_network_id=public, port_id=guest.id
    )["floating_ip_address"]
    for port, status in (([], 0), (["--port=443"], 1)):
        traced = trace(host, "192.0.2.200", address, *port)
        assert traced.status == status, traced
        assert f"to {guest.address} ({guest.name}" in traced.rows["packet"]["Detail"]
    traced = trace(host, other.id, address)
    assert "is a floating IP" in traced.rows["ingress"]["Detail"]
    api.call("DELETE", f"floatingips/{api.get('floatingips')[0]['id']}")
    api.call("PUT", f"routers/{router}/remove_router_interface", {"subnet_id": subnet})
