"""Things that tests do to a simulated host."""

import oslo_messaging


def id_of(row):
    return row.external_ids["iface-id"]


def on_call(host, name, action, times=1):
    """Run `action` as the agent makes its next calls of one kind to the server."""
    left = [times]

    def before_call(call):
        if call == name and left[0]:
            left[0] -= 1
            action()

    host.server.before_call = before_call


def time_out():
    raise oslo_messaging.MessagingTimeout("no reply")


def plug(host, ofport, port_id=None, **fields):
    row = host.new_row(port_id or host.new_port(), ofport, **fields)
    host.deliver(host.ovsdb.insert(row))
    return row


def update_by_api(host, row):
    host.agent.port_update(None, port={"id": id_of(row)})


def repairs(host):
    host.agent._report_state()
    counts = host.agent.agent_state["configurations"]["repairs"]
    return {reason: count for reason, count in counts.items() if count}
