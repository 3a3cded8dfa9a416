"""The `local_ip` extension, judged by pings to the local IP."""

from types import SimpleNamespace

from tests.functional.extensions.steps import left_by, lost_in


def test_a_local_ip_lasts_as_long_as_its_guest(bench):
    host, api = bench.host, bench.host.api
    guest = host.boot(bench.network)
    local_ip = api.create("local_ips", "local_ip", network_id=bench.network)
    path = f"local_ips/{local_ip['id']}/port_associations"
    api.create(path, "port_association", fixed_port_id=guest.id)
    target = SimpleNamespace(address=local_ip["local_ip_address"])

    def answers():
        bench.witnesses[0].ip("neighbour flush dev eth0")
        return bench.witnesses[0].reaches(target)

    lost = lost_in(bench, guest, answers)
    if host.agent.kind == "stock":
        # The extension writes an association's flows once in each run of the agent.
        assert lost == ["restart_of_the_switch"]
        guest.discard()
    else:
        assert (lost, left_by(bench, guest, target.address)) == ([], [])
