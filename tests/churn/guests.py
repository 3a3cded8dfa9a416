"""A pool of guests, and the random steps that happen to them."""

import dataclasses
from typing import Callable

from tests.churn.exposure import NEW_ROW, USED_OFPORT
from tests.churn.model import (
    ANYONE,
    LIVE,
    MEMBERS,
    NOBODY,
    OUT,
    PARKED,
    WHILE_RULE,
    Port,
)
from tests.sandbox.agent import COMPLETED

#: For each network: whom its residents admit, and whom its other guests admit. The
#: first is the bench's network. The local VLANs of the last two come and go.
LAYOUT = [
    ([ANYONE, NOBODY], [ANYONE, ANYONE, NOBODY, MEMBERS, WHILE_RULE]),
    ([ANYONE, MEMBERS], []),
    ([], [ANYONE, WHILE_RULE, NOBODY]),
    ([], [ANYONE, MEMBERS]),
]


@dataclasses.dataclass
class Step:
    weight: float
    #: Whether the step can happen to a port.
    suits: Callable[[Port], bool] = lambda port: True
    #: The port's connections need not survive it.
    ends_connections: bool = False


def _at(place):
    return lambda port: port.place == place


def _leaving(weight, place):
    return Step(weight, lambda port: port.place == place and not port.resident, True)


SWITCH_STEPS = {
    "plug": Step(6, _at(OUT)),
    "plug_on_a_vacated_ofport": Step(4, _at(OUT)),
    "plug_row_first": Step(1, _at(OUT)),
    "unplug": _leaving(3, LIVE),
    "detach": _leaving(3, LIVE),
    "hard_reboot": _leaving(2, LIVE),
    "delete_row_late": _leaving(2, PARKED),
    "suspend": Step(5, _at(LIVE)),
    "resume": Step(6, _at(PARKED)),
    "replace_row": Step(3, _at(LIVE)),
    "replace_the_networks_rows": Step(1, _at(LIVE)),
}
#: These need the server or the agent, and take five times as long. Ports are enabled
#: and secured again sooner than the opposite, so that most guests have traffic and a
#: filter to check.
OTHER_STEPS = {
    "rename": Step(0.2),
    "delete_port": Step(0.3, lambda port: not port.resident, True),
    "disable": Step(0.5, lambda port: port.enabled, True),
    "enable": Step(1, lambda port: not port.enabled),
    # A port that admits nobody stays secured: its probes are forbidden in every state.
    "unsecure": Step(0.4, lambda port: port.secured and port.admits != NOBODY, True),
    "secure": Step(0.8, lambda port: not port.secured, True),
    "toggle_membership": Step(0.6, lambda port: port.secured),
    "toggle_address_pair": Step(0.5, lambda port: port.secured),
    "toggle_rule": Step(0.6),
    "toggle_inactive_binding": Step(0.4),
    "let_an_iteration_end": Step(0.5),
}
STEPS = {**SWITCH_STEPS, **OTHER_STEPS}


class Pool:
    """The guests that come and go. Every fourth has QoS."""

    def __init__(self, bench, settings, exposure, random):
        self._host, self._api = bench.host, bench.host.api
        self._settings, self._exposure, self._random = settings, exposure, random
        self._policy = self._api.qos_policy()
        self._vacated = None
        #: The names of the steps that are never chosen.
        self.left_out = set()
        self.ports = []
        #: Those that have been deleted through the API.
        self.deleted = []
        networks = [bench.network] + [self._api.network() for _ in LAYOUT[1:]]
        for network, kinds in zip(networks, LAYOUT):
            for resident, admissions in zip((True, False), kinds):
                for admits in admissions:
                    slot = len(self.ports)
                    self.ports.append(self._new(slot, network, admits, resident))

    def _new(self, slot, network, admits, resident=False):
        # A remote group is a list of addresses, so no two networks may share one.
        guest = self._host.guest(
            network,
            fixed_ips=[{"ip_address": f"198.18.200.{slot + 1}"}],
            security_groups=self._settings.groups(admits),
            **({} if slot % 4 else {"qos_policy_id": self._policy}),
        )
        guest.add_device()  # Probes need its namespace from the start.
        guest.delete_device()
        return Port(guest, admits, f"198.18.201.{slot + 1}", resident)

    def choose(self, switch_only):
        """The next step's name, and its port."""
        steps = SWITCH_STEPS if switch_only else STEPS
        suited = {name: list(filter(steps[name].suits, self.ports)) for name in steps}
        names = [name for name in steps if suited[name] and name not in self.left_out]
        (name,) = self._random.choices(names, [steps[name].weight for name in names])
        return name, self._random.choice(suited[name])

    def do(self, name, port):
        getattr(self if hasattr(self, name) else self._settings, name)(port)

    def remove(self, port):
        if port.place == LIVE:
            self.detach(port)
        elif port.place == PARKED:
            self.delete_row_late(port)

    def plug(self, port, ofport=None):
        self._exposure.opening(port, USED_OFPORT if ofport else NEW_ROW)
        port.guest.plug(ofport)
        port.place = LIVE

    def plug_on_a_vacated_ofport(self, port):
        self.plug(port, self._vacated)
        self._vacated = None
        # Requests that collide make OVS renumber even the patch ports at its restart,
        # and the flow tables could not be compared with those at the start.
        self._host.switch.vsctl("clear", "Interface", port.guest.name, "ofport_request")

    def plug_row_first(self, port):
        port.guest.add_row()
        self._exposure.parked(port)
        port.place = PARKED

    def unplug(self, port):
        self._vacated = port.guest.ofport
        port.guest.unplug()
        port.place, port.known = OUT, False

    def detach(self, port):
        self.suspend(port)
        self.delete_row_late(port)

    def hard_reboot(self, port):
        self.detach(port)
        self.plug(port)

    def delete_row_late(self, port):
        port.guest.delete_row()
        port.place, port.known = OUT, False

    def suspend(self, port):
        self._vacated = port.guest.ofport
        port.guest.lose_device()
        self._exposure.parked(port)
        port.place = PARKED

    def resume(self, port):
        self._exposure.returning(port)
        port.guest.regain_device()
        port.place = LIVE

    def replace_row(self, port):
        self._replace_rows([port])

    def replace_the_networks_rows(self, port):
        mates = [mate for mate in self.ports if mate.network == port.network]
        self._replace_rows([mate for mate in mates if mate.place == LIVE])

    def _replace_rows(self, ports):
        words = []
        for port in ports:
            self._exposure.opening(port, NEW_ROW)
            words += ["--", "del-port", port.guest.name, *port.guest.row()]
        self._host.switch.vsctl(*words)

    def delete_port(self, port):
        """Nova follows with the detach. A new port takes this one's address."""
        self._api.call("DELETE", f"ports/{port.guest.id}")
        self.remove(port)
        self.deleted.append(port)
        slot = self.ports.index(port)
        self.ports[slot] = self._new(slot, port.network, port.admits)

    def let_an_iteration_end(self, _port):
        agent = self._host.agent
        agent.wait_for_line(COMPLETED, agent.mark(), timeout=400, interval=0.02)
