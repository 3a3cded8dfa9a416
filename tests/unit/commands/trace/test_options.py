"""Bad input is refused before the switch is asked. tests.tracing has real packets."""

from types import SimpleNamespace

import pytest

from neutron_ovs_fix.commands.audit import snapshots
from neutron_ovs_fix.commands.output.status import Failure
from neutron_ovs_fix.commands.trace.command import Trace


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["192.0.2.300"], "is not an address"),
        (["192.0.2.2:443"], "as --port"),
        (["192.0.2.0/24"], "is a prefix"),
        (["192.0.2.2", "--protocol=udp"], "Give the destination's --port"),
        (["192.0.2.2", "--protocol=gre", "--port=1"], "only with tcp"),
    ],
)
def test_it_says_what_is_wrong(words, cause, monkeypatch):
    monkeypatch.delattr(snapshots, "Snapshots")
    command = Trace(SimpleNamespace(), None)
    arguments = command.get_parser("trace").parse_args(["192.0.2.1", *words])
    with pytest.raises(Failure, match=cause):
        command.take_action(arguments)
