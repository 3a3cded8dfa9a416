"""A guest that is disabled while its device is away reaches nobody when it returns."""

from tests.sandbox.processes import run, wait_for


def pings_that_arrive(sender, target):
    """Counted at the target, so that a leak in one direction shows too."""

    def received():
        counters = run("ip", "netns", "exec", target.namespace, "cat", "/proc/net/snmp")
        names, values = (c.split() for c in counters.splitlines() if c[:5] == "Icmp:")
        return int(values[names.index("InEchos")])

    run(
        *("ip", "-n", sender.namespace, "neighbour", "replace", target.address),
        *("lladdr", target.mac, "dev", "eth0"),
    )
    before = received()
    run(*sender.ping(target, "-c10", "-i0.05", "-W1"), check=False)
    return received() - before


def test_it_reaches_no_guest_on_its_old_local_vlan(bench):
    host, neighbour = bench.host, bench.witnesses[0]
    guest = host.boot(bench.network)
    wait_for(lambda: pings_that_arrive(guest, neighbour), "the enabled guest's pings")
    guest.lose_device()
    guest.wait_for_status("DOWN")
    host.api.update_port(guest.id, admin_state_up=False)
    host.agent.settle()
    guest.regain_device()
    host.agent.settle()
    assert pings_that_arrive(guest, neighbour) == 0
    assert pings_that_arrive(neighbour, guest) == 0
