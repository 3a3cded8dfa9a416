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
    cfg.IntOpt(
        "heal_interval",
        default=60,
        min=0,
        help="Flows that something else has deleted, altered or added under the "
        "agent's cookie are put right as soon as the switch tells of a change, and at "
        "the latest by a comparison after this many seconds. That comparison is left "
        "out, for up to 15 minutes, while the switch tells of no change at all. 0 "
        "turns both off.",
    ),
    cfg.IntOpt(
        "sync_interval",
        default=60,
        min=0,
        help="Make up for lost pushes by comparing what the agent knows with the "
        "server, about every this many seconds, and at once after a new connection to "
        "the broker. 0 turns both off.",
    ),
    cfg.StrOpt(
        "control_socket",
        default="$state_path/ovs-fix.sock",
        help="The socket through which `neutron-ovs-fix agent` asks the agent. Only "
        "root and the agent's user can open it. If this is empty, there is none.",
    ),
    cfg.StrOpt(
        "metrics_file",
        help="Write the agent's metrics to this file, for the textfile collector of "
        "Prometheus's node exporter. Its name must end in .prom, and the agent must "
        "be allowed to create files in its directory.",
    ),
]


def unknown_keys(conf: cfg.ConfigOpts) -> list[str]:
    """oslo.config passes over a misspelt key, and has no public way to list keys."""
    known = {(GROUP.name, option.name) for option in OPTIONS}
    files = getattr(getattr(conf, "_namespace", None), "_normalized", ())
    found = {
        f"[{section}] {key}"
        for file in files
        for section, keys in file.items()
        for key in keys
        if section.replace("-", "_") == GROUP.name and (section, key) not in known
    }
    return sorted(found)


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    return [(GROUP, list(OPTIONS))]
