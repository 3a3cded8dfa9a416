"""Delete, alter and add flows, and change tags, as a careless operator might."""

import re

_BRIDGES = ("br-int", "br-tun", "br-phys")


def tamper(host, random):
    switch = host.switch
    for bridge in _BRIDGES:
        flows = [
            line.strip().replace("reset_counts ", "")  # A delete cannot have it.
            for line in switch.dump(bridge)
            # Without its canary the agent would replay all flows, and heal none.
            if "table=23," not in line and "hard_timeout" not in line
        ]
        chosen = random.sample(flows, min(len(flows), 24))
        lines = [_delete(flow) for flow in chosen[::3]]
        lines += [_alter(flow) for flow in chosen[1::3]]
        lines += [_copy(flow) for flow in chosen[2::3]]
        command = (
            "ovs-ofctl",
            "-O",
            "OpenFlow13",
            "--bundle",
            "add-flows",
            bridge,
            "-",
        )
        switch.run(*command, input="\n".join(lines))
    rows = [
        name for name in switch.vsctl("list-ports", "br-int").split() if "tap" in name
    ]
    for name, tag in zip(random.sample(rows, 3), ("4095", "4000", "[]")):
        switch.vsctl("set", "Port", name, f"tag={tag}")


def _delete(flow):
    return "delete_strict " + re.sub(
        r"cookie=\w+, ?", "", flow.partition("actions=")[0]
    )


def _alter(flow):
    return f"add {flow.partition('actions=')[0]} actions=NORMAL"


def _copy(flow):
    """The same flow, cookie and all, at a priority that Neutron never uses."""
    return "add " + re.sub(r"priority=\d+", "priority=321", flow)
