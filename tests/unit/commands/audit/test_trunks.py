"""A trunk's patch ports, with and without a guest behind them."""

import dataclasses

import pytest

from neutron_ovs_fix.commands.audit.faults import trunks
from neutron_ovs_fix.commands.audit.model.snapshot import Interface, Placement, Snapshot


def row(name, bridge, kind="", peer="", ofport=1):
    return Interface(name, ofport, kind, None, None, Placement(bridge), peer=peer)


NEAR = [row(f"{k}pi-1", "br-int", "patch", f"{k}pt-1") for k in "ts"]
FAR = [row(f"{k}pt-1", "tbr-1", "patch", f"{k}pi-1") for k in "ts"]
BRIDGE = [row("tbr-1", "tbr-1", "internal"), *FAR]


def host(*rows):
    return Snapshot("br-int", [], [*NEAR, *rows], [])


@pytest.mark.parametrize("ofport", [2, -1], ids=["running", "stopped"])
def test_a_trunk_with_a_guest_is_no_finding(ofport):
    guest = row("tap1", "tbr-1", ofport=ofport)
    assert list(trunks.problems(host(*BRIDGE, guest))) == []


def test_a_trunk_without_a_guest_goes_with_its_bridge():
    assert [problem.cure for problem in trunks.problems(host(*BRIDGE))] == [
        "ovs-vsctl del-port tpi-1 -- --if-exists del-br tbr-1",
        "ovs-vsctl del-port spi-1 -- --if-exists del-br tbr-1",
    ]


def test_patch_ports_that_have_outlived_the_bridge():
    assert [problem.subject for problem in trunks.problems(host())] == [
        "tpi-1",
        "spi-1",
    ]


def test_nothing_follows_from_rows_that_are_missing_or_on_unknown_bridges():
    partial = dataclasses.replace(host(), has_all_ports=False)
    unplaced = host(*(each._replace(place=Placement()) for each in BRIDGE))
    assert [*trunks.problems(partial), *trunks.problems(unplaced)] == []
