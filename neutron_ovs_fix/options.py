"""The agent's options. Apart from the agent, so that listing them needs no Neutron."""

from __future__ import annotations

from oslo_config import cfg

GROUP = cfg.OptGroup("ovs_fix", title="neutron-openvswitch-agent-fix")
OPTIONS = [
    cfg.BoolOpt(
        "wake_on_change",
        default=True,
        help="Start an iteration as soon as a port comes or goes or the server pushes "
        "a change. If false, sleep out [agent] polling_interval as the stock agent "
        "does.",
    ),
    cfg.BoolOpt(
        "flush_conntrack",
        default=True,
        help="With the openvswitch firewall, delete the connections of a port that "
        "has gone. Each flush makes ovs-vswitchd walk the connection table.",
    ),
]


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    return [(GROUP, list(OPTIONS))]
