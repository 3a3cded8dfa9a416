"""The agent's options. Apart from the agent, so that listing them needs no Neutron."""

from __future__ import annotations

from oslo_config import cfg

GROUP = cfg.OptGroup("ovs_fix", title="neutron-openvswitch-agent-fix")
OPTIONS = [
    cfg.BoolOpt(
        "wake_on_change",
        default=True,
        help="Start an iteration as soon as a port comes or goes. If false, sleep out "
        "[agent] polling_interval as the stock agent does.",
    ),
    cfg.BoolOpt(
        "flush_conntrack",
        default=True,
        help="With the openvswitch firewall, delete the connections of a port that "
        "has been deleted or unbound, and those of a local VLAN before another "
        "network gets it. Each flush walks the connection table.",
    ),
]


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    return [(GROUP, list(OPTIONS))]
