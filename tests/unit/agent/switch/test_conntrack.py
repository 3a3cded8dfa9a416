"""What is sent to flush connections. That they then go is tested on a real table."""

from os_ken.app.ofctl import exception

from neutron_ovs_fix.agent.switch import conntrack


def test_an_ovs_without_the_flush_by_address_is_asked_once():
    sent = []

    def send(_vendor, kind, _body):
        sent.append(kind)
        if kind == conntrack.NXT_CT_FLUSH:
            try:
                raise exception.OFError(result="bad subtype")
            except exception.OFError:
                raise RuntimeError("ofctl request error")  # noqa: B904 as in Neutron

    flusher = conntrack.UserspaceConntrack(send)
    for address in ("198.18.0.1", "198.18.0.2"):
        flusher.flush_address(7, address)
    flusher.flush_zone(7)
    assert sent == [conntrack.NXT_CT_FLUSH, conntrack.NXT_CT_FLUSH_ZONE]
