"""What the API and the switch have been told, and so what must and must not pass."""

import dataclasses

#: Where a guest is. A parked guest's row is at ofport -1, and its sockets live on.
OUT, LIVE, PARKED = "unplugged", "live", "parked"

#: Whose pings a guest's security groups admit. The passing rule admits anyone's, and
#: is added and deleted at random.
ANYONE = "anyone"
MEMBERS = "members"
WHILE_RULE = "by the passing rule"
NOBODY = "nobody"

#: The two reasons to stop a ping that hold even where a row has no filter.
OTHER_NETWORK, DISABLED = "another network", "a disabled port"


@dataclasses.dataclass(eq=False)
class Port:
    """One guest's port. The sandbox's Guest does things; this remembers them."""

    guest: object
    admits: str
    #: An address that is not the guest's, except while it is in an address pair.
    spare_address: str
    #: Never unplugged, so that its connections last and outages find it known.
    resident: bool = False
    place: str = OUT
    enabled: bool = True
    secured: bool = True
    member: bool = False
    has_pair: bool = False
    has_inactive_binding: bool = False
    #: The running agent has wired the port, and it has had a row ever since. Only
    #: then can the agent be expected to wire it without asking the server.
    known: bool = False

    def __repr__(self):
        flags = {
            "disabled": not self.enabled,
            "unsecured": not self.secured,
            "member": self.member,
            "pair": self.has_pair,
            "inactive binding": self.has_inactive_binding,
        }
        state = ", ".join(
            [self.place, f"admits {self.admits}", *filter(flags.get, flags)]
        )
        return f"{self.guest.name} ({state})"

    @property
    def network(self):
        return self.guest.network

    @property
    def up(self):
        return self.place == LIVE and self.enabled


@dataclasses.dataclass(frozen=True)
class Ping:
    sender: Port
    receiver: Port
    #: Sent from the sender's spare address.
    spare: bool = False

    def __repr__(self):
        source = " from its spare address" if self.spare else ""
        return f"{self.sender}{source} -> {self.receiver}"


def objections(ping, rule_present):
    """The reasons why a ping must not arrive. If there are none, it must."""
    sender, receiver = ping.sender, ping.receiver
    admits = receiver.admits if receiver.secured else ANYONE
    # A port without port security is in no group. A member's address pair is a member.
    from_member = (
        sender.member and sender.secured and (sender.has_pair or not ping.spare)
    )
    reasons = {
        OTHER_NETWORK: sender.network != receiver.network,
        DISABLED: not (sender.enabled and receiver.enabled),
        "a spoofed address": ping.spare and sender.secured and not sender.has_pair,
        "no rule": admits == NOBODY,
        "a revoked rule": admits == WHILE_RULE and not rule_present,
        "not a member": admits == MEMBERS and not from_member,
    }
    return {reason for reason, holds in reasons.items() if holds}
