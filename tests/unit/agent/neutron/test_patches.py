"""The table of patches is whole, fits this Neutron, and is what the manual lists."""

import functools
import inspect
import sys
from pathlib import Path

import pytest

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import patches
from neutron_ovs_fix.agent.neutron.patch_table import TABLE
from neutron_ovs_fix.agent.neutron.releases import StockAgent
from tests.unit.agent.neutron import manual
from tests.unit.agent.steps import plug, running

OURS = "neutron_ovs_fix.agent"
THEIRS = ("neutron.", "neutron_lib.", "oslo_", "futurist.", "ovsdbapp.")


def test_this_release_fits():
    assert patches.mismatches() == []


def test_a_changed_signature_is_named(monkeypatch):
    monkeypatch.setattr(StockAgent, "treat_devices_removed", lambda self, ports, why: 0)
    assert patches.mismatches() == [
        "OVSNeutronAgent.treat_devices_removed takes (ports why), not (devices)"
    ]


def test_a_missing_attribute_is_a_refusal_before_any_port_is_touched(bare_host):
    row = plug(bare_host, 5)
    del bare_host.ovsdb.idl._last_seqno
    with pytest.raises(ValueError, match=r"agent\.ovs\.\S+\._last_seqno is missing"):
        bare_host.start_agent(Agent)
    assert row.port == {}


def listed(*labels):
    rows = map(TABLE.get, labels)
    return {n.rstrip("?") for row in rows for n in (*row.replaced, *row.overridden)}


def test_every_override_is_in_the_table(host):
    agent = host.agent
    for ours, labels in (
        (agent, ["class"]),
        (agent.int_br, ["br_int"]),
        (agent.tun_br, ["br_int", "br_tun"]),
        (agent.phys_brs["physnet"], ["br_int", "br_phys"]),
    ):
        classes = type(ours).__mro__
        theirs = next(cls for cls in classes if cls.__module__.startswith(THEIRS))
        overrides = {
            name
            for cls in classes[: classes.index(theirs)]
            for name in vars(cls)
            if callable(getattr(theirs, name, None)) and not name.startswith("__")
        }
        assert overrides
        assert overrides <= listed(*labels)


def is_ours(value):
    """Is it an object of the agent's, or a function that it has made?"""
    while isinstance(value, functools.partial) or inspect.ismethod(value):
        value = getattr(value, "func", None) or value.__func__
    if inspect.isfunction(value):
        return value.__globals__.get("__name__", "").startswith(OURS)
    return type(value).__module__.startswith(OURS)


def unlisted(host):
    """Where something of ours stands in Neutron's modules, classes or live objects."""
    modules = [m for name, m in list(sys.modules.items()) if name.startswith(THEIRS)]
    classes = [v for m in modules for v in vars(m).values() if inspect.isclass(v)]
    holders = {id(each): each for each in (*modules, *classes)}
    queue, seen = [host.agent], set()
    while queue:
        value = queue.pop()
        mro = type(value).__mro__
        is_theirs = any(cls.__module__.startswith(THEIRS) for cls in mro)
        if id(value) not in seen and (is_theirs or is_ours(value)):
            seen.add(id(value))
            queue += getattr(value, "__dict__", {}).values()
            # An object of our own subclass has attributes of ours by right.
            if is_theirs and not is_ours(value) and hasattr(value, "__dict__"):
                holders[id(value)] = value
    # Neutron itself hands the agent and its bridges round.
    found = {
        name
        for holder in holders.values()
        for name, value in list(vars(holder).items())
        if is_ours(value)
        and not isinstance(value, Agent)
        and not hasattr(type(value), "run_ofctl")
    }
    found |= {
        name
        for name, value in vars(host.agent).items()
        if is_ours(value) and hasattr(StockAgent, name)
    }
    return found - listed(*TABLE)


def test_nothing_is_patched_but_what_the_table_says(host):
    running(host, 5)
    assert unlisted(host) == set()


def test_a_patch_from_elsewhere_would_be_found(host):
    host.agent.sg_agent.prepare_devices_filter = host.agent._loop.parts.firewall.remove
    assert unlisted(host) == {"prepare_devices_filter"}


def test_the_manual_lists_the_table():
    page = Path(__file__).parents[4] / "docs/patches.md"
    assert page.read_text() == manual.page(), f"run python -m {manual.__name__}"
