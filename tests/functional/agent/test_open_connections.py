"""An open connection ends with the rule or the membership that has admitted it."""

import os
import socket

import pytest

from tests.sandbox.namespaces import socket_in
from tests.sandbox.processes import wait_for

PORT = 5000


def passes(sender, receiver):
    word = os.urandom(8)
    sender.send(word)
    try:
        while receiver.recv(8) != word:
            pass
    except socket.timeout:
        return False
    return True


def end_of(guest, peer):
    end = socket_in(guest.namespace, socket.AF_INET, socket.SOCK_DGRAM)
    end.settimeout(0.5)
    end.bind(("", PORT))
    end.connect((peer.address, PORT))
    return end


@pytest.mark.parametrize("what_goes", ["rule", "member"])
def test_both_directions_stop(bench, what_goes):
    host, api = bench.host, bench.host.api
    network = api.network()
    servers, admitted, clients = (api.closed_group() for _ in range(3))
    rule = api.add_rule(servers, protocol="udp", remote_group_id=admitted)
    server = host.boot(network, security_groups=[servers])
    client = host.boot(network, security_groups=[clients, admitted])
    with end_of(client, server) as asking, end_of(server, client) as answering:
        wait_for(lambda: passes(asking, answering), "the first datagram")
        wait_for(lambda: passes(answering, asking), "the answer")
        if what_goes == "rule":
            api.call("DELETE", f"security-group-rules/{rule}")
        else:
            api.update_port(client.id, security_groups=[clients])

        def is_marked():
            passes(asking, answering)
            ours = (c for c in host.switch.connections() if client.address in c)
            return any("mark=1" in connection for connection in ours)

        wait_for(is_marked, "the connection to be refused")
        assert not passes(asking, answering)
        assert not passes(answering, asking)
    for guest in server, client:
        guest.discard()
        api.call("DELETE", f"ports/{guest.id}")
