"""The port that an ID, an interface's name, a MAC or an address stands for."""

from __future__ import annotations

import contextlib
import ipaddress
import re
from typing import NamedTuple

from neutron_ovs_fix.commands.audit.faults.survey import Survey
from neutron_ovs_fix.commands.audit.model import addresses
from neutron_ovs_fix.commands.audit.model.snapshot import Interface, start_of_id
from neutron_ovs_fix.commands.audit.read.cloud import Cloud, CloudPort
from neutron_ovs_fix.commands.audit.read.text.cells import UUID
from neutron_ovs_fix.commands.output.status import Failure

#: Each spelling that Neutron takes has hex digits and one kind of separator.
_MAYBE_A_MAC = re.compile(r"[0-9a-f]{1,6}(?:[:.-][0-9a-f]{1,6}){1,5}|[0-9a-f]{12}")
_START_OF_AN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f-]{0,27})?")


class Target(NamedTuple):
    #: Its rows on this host, the one that an agent wires first.
    rows: list[Interface]
    #: What the cloud says of it.
    port: CloudPort | None
    #: The cloud was asked, and has no such port.
    is_unknown: bool = False


class Query:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        word = self.text.lower()
        # A guest's tap has no row of its own behind a Linux bridge.
        self._id = word if _START_OF_AN_ID.fullmatch(word) else start_of_id(word)
        self.address = None
        with contextlib.suppress(ValueError):
            self.address = str(ipaddress.ip_interface(word).ip)
        is_a_mac = not self.address and _MAYBE_A_MAC.fullmatch(word)
        self._mac = addresses.mac(word.replace("-", ":")) if is_a_mac else None

    def find(self, survey: Survey, cloud: Cloud | None) -> Target:
        """Raises Failure if several ports fit."""
        answer = survey.answer
        of_rows = answer.of_rows if answer else {}
        everyone = survey.snapshot.interfaces
        macs = self._macs(survey)
        rows = [row for row in everyone if row.name == self.text] or [
            row
            for row in everyone
            if self._fits_row(row, macs, survey) or self._fits(of_rows.get(row.name))
        ]
        # Only then, since a port may have another's address as an address pair.
        rows = rows or _with_a_pair(macs, survey)
        ports = {port for row in rows for port in [of_rows.get(row.name)] if port}
        if answer and cloud and not rows:
            ports = set(filter(self._fits, answer.bound)) or set(self._ask(cloud))
        ids = {_identity(row): row.port_id or row.name for row in rows}
        names = sorted(ids.values() if rows else (port.id for port in ports))
        if len(names) > 1:
            raise Failure(f"{self.text} fits several ports: {', '.join(names[:10])}.")
        rows = [row for row in everyone if _identity(row) in ids]
        wired = survey.wiring.wired
        rows.sort(key=lambda r: (wired.get(r.ofport or -1) != r, not r.is_open))
        is_asked = any(row.name in of_rows for row in rows) if rows else bool(answer)
        return Target(rows, next(iter(ports), None), is_asked and not ports)

    def _macs(self, survey: Survey) -> set[str | None]:
        if not self.address:
            return {self._mac} - {None}
        claims = (claim for _b, _f, made in survey.wiring.claimed for claim in made)
        permits = {(claim.address, claim.mac) for claim in claims if claim.address}
        return {mac for ip, mac in permits if addresses.ip(ip) == self.address} - {None}

    def _fits_row(self, row: Interface, macs: set[str | None], survey: Survey) -> bool:
        if self._id:
            own = row.id_or_start or ""
            return bool(own) and (own.startswith(self._id) or self._id.startswith(own))
        if row.has_ids:
            return row.mac in macs
        is_wired = survey.wiring.wired.get(row.ofport or -1) == row
        return is_wired and not macs.isdisjoint(survey.wiring.flows_at(row).by_mac)

    def _fits(self, port: CloudPort | None) -> bool:
        if not port:
            return False
        has_the_id = self._id and port.id.startswith(self._id)
        return bool(
            has_the_id or self._mac == port.mac or self.address in port.addresses
        )

    def _ask(self, cloud: Cloud) -> list[CloudPort]:
        if self._mac:
            return list(cloud.ports("mac_address", [self._mac]))
        if self.address:
            return list(cloud.ports("fixed_ips", [f"ip_address={self.address}"]))
        if not self._id:
            return []
        ids = [self._id] if UUID.fullmatch(self._id) else cloud.ids_from(self._id)
        return list(cloud.ports("id", ids))

    def has_left_flows(self, survey: Survey) -> bool:
        """Then it is no slip of the keyboard, although no row has it."""
        macs = self._macs(survey)
        return any(stale.claim.mac in macs for stale in survey.leftovers.flows)


def _with_a_pair(macs: set[str | None], survey: Survey) -> list[Interface]:
    wiring = survey.wiring
    macs = macs - {stale.claim.mac for stale in survey.leftovers.flows}
    return [
        row for row in wiring.wired.values() if macs & wiring.flows_at(row).permitted
    ]


def _identity(row: Interface) -> str:
    """The same for all rows of one port. Some have only the start of its ID."""
    return (row.id_or_start or "")[:10] or row.name
