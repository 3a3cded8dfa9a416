"""The steps that change a port's or a group's settings, through Neutron's API."""

import uuid

from tests.churn.model import ANYONE, MEMBERS, NOBODY, WHILE_RULE, objections
from tests.sandbox.probes import STREAM_RULE


class Settings:
    """Owns the security groups, and keeps each Port equal to what the API was told."""

    def __init__(self, host):
        self._api = api = host.api
        self._far_host = host.cloud.paper_host(like=host)
        self._base, self._members, for_members, for_the_rule = (
            api.closed_group() for _ in range(4)
        )
        api.add_rule(self._base, **STREAM_RULE)
        api.add_rule(for_members, protocol="icmp", remote_group_id=self._members)
        self._admitting = {
            ANYONE: [host.cloud.security_group],
            MEMBERS: [for_members],
            WHILE_RULE: [for_the_rule],
            NOBODY: [],
        }
        self._rule = None

    def groups(self, admits, member=False):
        return [self._base, *self._admitting[admits], *[self._members] * member]

    def objections(self, ping):
        return objections(ping, rule_present=self._rule is not None)

    def restore(self, ports):
        """Undo the changes that show in the flows of the guests that stay."""
        if self._rule:
            self.toggle_rule(None)
        for port in ports:
            if port.member:
                self.toggle_membership(port)

    def _send_filter(self, port):
        # A pair has the port's own MAC. Neutron leaves two flows behind when a pair
        # with another MAC is removed, and the agent does not clean those up.
        pairs = [{"ip_address": port.spare_address}] * port.has_pair
        groups = self.groups(port.admits, port.member)
        self._api.update_port(
            port.guest.id,
            port_security_enabled=port.secured,
            security_groups=groups if port.secured else [],
            allowed_address_pairs=pairs if port.secured else [],
        )

    def rename(self, port):
        self._api.update_port(port.guest.id, name=str(uuid.uuid4()))

    def disable(self, port):
        port.enabled = False
        self._api.update_port(port.guest.id, admin_state_up=False)

    def enable(self, port):
        port.enabled = True
        self._api.update_port(port.guest.id, admin_state_up=True)

    def unsecure(self, port):
        port.secured = False
        self._send_filter(port)

    def secure(self, port):
        port.secured = True
        self._send_filter(port)

    def toggle_membership(self, port):
        port.member = not port.member
        self._send_filter(port)

    def toggle_address_pair(self, port):
        port.has_pair = not port.has_pair
        self._send_filter(port)

    def toggle_rule(self, _port):
        if self._rule:
            self._api.call("DELETE", f"security-group-rules/{self._rule}")
            self._rule = None
        else:
            (group,) = self._admitting[WHILE_RULE]
            self._rule = self._api.add_rule(group, protocol="icmp")

    def toggle_inactive_binding(self, port):
        """What a live migration that fails leaves, and what cleans up after it."""
        bindings = f"ports/{port.guest.id}/bindings"
        if port.has_inactive_binding:
            self._api.call("DELETE", f"{bindings}/{self._far_host}")
        else:
            self._api.create(bindings, "binding", host=self._far_host)
        port.has_inactive_binding = not port.has_inactive_binding
