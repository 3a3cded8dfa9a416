"""Compare l2population's entries with the cached ports, which other checks confirm."""

from __future__ import annotations

import functools
from typing import Any, Iterable

from neutron_ovs_fix.agent.sync import lacking
from neutron_ovs_fix.agent.sync.briefs import Brief, brief
from neutron_ovs_fix.agent.sync.members import SAMPLE
from neutron_ovs_fix.agent.sync.resources import BUSY
from neutron_ovs_fix.agent.sync.survey import Check, Difference, Survey
from neutron_ovs_fix.agent.wiring.l2population import Entries, Heard

#: One comparison asks about the ports of so many networks at most.
_NETWORKS = 5


def entries(book: Entries, survey: Survey) -> Check:
    ledger, cache = survey.parts.ledger, survey.cache
    if not survey.parts.agent.l2_pop:
        return
    # l2population has sent a network's entries by the time that a port is ACTIVE here.
    own = {
        port.network_id: port
        for port in survey.own
        if survey.before["Port"][port.id].status == "ACTIVE"
        and getattr(ledger.ports.get(port.id), "wired", False)
    }
    ids = own.keys() & survey.tunnelled
    heard = {id_: book.of(survey.tunnelled[id_]) for id_ in ids}
    earlier = {id_: heard[id_].copy() for id_ in ids}
    before = _by_mac(survey.before["Port"].values(), ids)
    unknown = {id_: earlier[id_].entries.keys() - before[id_] for id_ in ids}
    for id_ in ids:
        if heard[id_].must_list is None:
            # The first list may have been lost. A large one shows that by itself.
            size = len(unknown[id_]) + len(before[id_])
            heard[id_].must_list = size <= BUSY or None
    open_ = (id_ for id_ in ids if heard[id_].must_list or unknown[id_])
    chosen = sorted(open_, key=lambda id_: (len(unknown[id_]), id_))[:_NETWORKS]
    answers = {i: _ask(survey, own[i], unknown[i], heard[i].must_list) for i in chosen}
    yield None

    for found, _absent in answers.values():
        yield from survey.apply("Port", found)
    for id_, ports in _by_mac(cache.ports(), ids).items():
        now, mapping = heard[id_], survey.tunnelled[id_]
        settled = {mac: port for mac, port in ports.items() if survey.is_settled(port)}
        gone = {mac for mac, port in before[id_].items() if port.id in survey.taken}
        gone.update(answers[id_][1] if id_ in answers else ())
        now.were_active &= ports.keys()
        stale = _stale(earlier[id_], now, settled, gone - ports.keys())
        if stale.entries or stale.addresses:
            pushes = survey.parts.tunnels
            survey.on_loop(functools.partial(book.withdraw, mapping, stale, pushes))
        old = earlier[id_].entries
        quiet = {m: p for m, p in settled.items() if now.entries.get(m) is old.get(m)}
        added = lacking.add(survey, now, mapping, quiet)
        if now.must_list is None or id_ in answers:
            now.must_list = now.must_list is None and bool(added)
        for mac in sorted({*stale.entries, *stale.addresses.values(), *added}):
            yield Difference("lost_l2population_entry", f"MAC {mac} of network {id_}")


def _ask(
    survey: Survey, own: Brief, unknown: set[str], whole: bool | None
) -> tuple[dict[str, Any], set[str]]:
    """Ports of the network, and the MACs that none has unless it is among those."""
    macs = unknown if whole else survey.in_turn(unknown, SAMPLE)
    # With a port of our own in it, the answer is never empty.
    some = {} if whole else {"mac_address": {*macs, own.mac}}
    found = survey.cache.pull("Port", network_id=[own.network_id], **some)
    return found, macs if found else set()


def _stale(earlier: Heard, now: Heard, ports: dict[str, Any], gone: set[str]) -> Heard:
    """What no port stands behind, and no push has touched during the comparison."""
    # A port gets its entry before it is ACTIVE, and must keep it meanwhile.
    down = {m for m, p in ports.items() if p.status == "DOWN" and m in now.were_active}
    return Heard(
        {
            mac: entry
            for mac, entry in earlier.entries.items()
            if (mac in gone or mac in down) and now.entries.get(mac) is entry
        },
        {
            address: mac
            for address, mac in earlier.addresses.items()
            if mac in ports and address not in lacking.addresses(ports[mac])
            if now.addresses.get(address) == mac
        },
    )


def _by_mac(ports: Iterable[Any], networks: set[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {id_: {} for id_ in networks}
    for port in ports:
        if (each := brief(port)).network_id in found:
            found[each.network_id][each.mac] = port
    return found
