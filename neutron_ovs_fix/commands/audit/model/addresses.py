"""One spelling for each MAC and IP address. Neutron keeps the one that a user typed."""

from __future__ import annotations

import ipaddress
import re

from neutron_ovs_fix.commands.output.status import missing_package

_AS_IN_A_FLOW = re.compile(r"[0-9a-f]{2}(?::[0-9a-f]{2}){5}")


def mac(text: str) -> str:
    """As Open vSwitch prints it. Text that is no MAC stays as it is."""
    if _AS_IN_A_FLOW.fullmatch(text.lower()):
        return text.lower()
    # Neutron takes whatever netaddr does. Most dumps can be read without that package.
    try:
        import netaddr
    except ImportError as error:
        raise missing_package("netaddr", f"Reading the MAC {text}") from error
    if not netaddr.valid_mac(text):
        return text
    return str(netaddr.EUI(text, dialect=netaddr.mac_unix_expanded))


def ip(text: str) -> str:
    """Text that is no single address, such as a prefix, stays as it is."""
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return text
