"""When the switch is made to forget the MACs at a closed row.

tests/functional/agent/test_learnt_macs.py shows that it does, and why it must.
"""

import pytest

from tests.unit.agent.steps import assert_sound, running, update

KEY = "qinq-ethtype"


@pytest.fixture
def removals(host, monkeypatch):
    """When the key was removed from a row, and the VLANs that the row had then."""
    seen, write = [], host.ovsdb.update_port

    def write_and_look(row, **columns):
        had_it = KEY in row.column("other_config")
        write(row, **columns)
        if had_it and KEY not in row.column("other_config"):
            vlans = [row.column(name) for name in ("tag", "vlan_mode", "trunks")]
            seen.append((host.clock.now, vlans))

    monkeypatch.setattr(host.ovsdb, "update_port", write_and_look)
    return seen


def test_at_once_and_again_after_revalidation(host, removals):
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle(60)
    (first, before), (second, after) = removals
    assert before == after
    assert after in ([4095, "trunk", 4095], [[], [], 4095])
    assert 5 <= second - first <= 7
    assert KEY not in row.column("other_config")


def test_a_prompt_plug_pays_nothing_for_it(host, removals):
    row = running(host, 5)
    host.settle()
    assert not removals
    assert KEY not in row.column("other_config")


def test_a_row_that_has_opened_again_is_left_alone(host, removals):
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle(2)
    update(host, row, admin_state_up=True)
    host.settle()
    assert len(removals) == 1


def test_it_waits_until_ovsdb_is_back(host, removals):
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle(2)
    host.ovsdb.connected = False
    host.settle()
    assert len(removals) == 1
    host.ovsdb.connected = True
    host.settle()
    assert len(removals) == 2


def test_a_key_that_an_outage_has_left_goes_when_the_row_opens(host):
    row = running(host, 5)
    update(host, row, admin_state_up=False)
    host.settle()
    config = {**row.column("other_config"), KEY: "802.1q"}
    host.ovsdb.update_port(row, other_config=config)
    update(host, row, admin_state_up=True)
    host.settle()
    assert_sound(host)
    assert KEY not in row.column("other_config")
