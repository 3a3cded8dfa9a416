"""Questions and orders for the simulated host's agent, without the socket."""

from tests.unit.agent.steps import id_of


def control(host):
    return host.agent._loop.control


def order(host, name, row=None, iterations=40):
    """Iterate until it is finished. Returns its answer, or what it still waits for."""
    progress = getattr(control(host), name)(row and id_of(row))
    try:
        for _ in range(iterations):
            awaited = next(progress)
            host.iterate()
    except StopIteration as end:
        return end.value
    progress.close()
    return awaited


def wrong(host):
    answer = control(host).status()
    found = {item: state for item, state, _ in answer.rows if state != "ok"}
    for item in "version", "neutron", "pending", "quarantined":
        found.pop(item, None)
    assert answer.status == bool(found)
    return found


def listed(host, item):
    rows = control(host).status().rows
    return {state: detail for name, state, detail in rows if name == item}


def events(host, row):
    return [entry[1:] for entry in control(host).past(id_of(row)).rows]
