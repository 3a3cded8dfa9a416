"""The `dhcp` extension, judged by a real client's lease."""

from tests.functional.extensions.steps import left_by, lost_in
from tests.functional.routers.test_routers import gets_a_lease


def test_a_guest_gets_leases_throughout_its_life_and_leaves_nothing(bench):
    guest = bench.host.boot(bench.host.api.network(dhcp=True))
    assert lost_in(bench, guest, lambda: gets_a_lease(guest)) == []
    assert left_by(bench, guest, guest.mac) == []
