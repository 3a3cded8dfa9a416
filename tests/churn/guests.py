"""A pool of guests, and the random steps that happen to them."""

from tests.sandbox.agent import COMPLETED

OUT, LIVE, LOST = "unplugged", "live", "without a device"

#: A step, its weight, and the states of the guests that it can happen to.
SWITCH_STEPS = {
    "plug": (6, [OUT]),
    "plug_on_a_vacated_ofport": (4, [OUT]),
    "plug_row_first": (1, [OUT]),
    "unplug": (3, [LIVE]),
    "detach": (3, [LIVE]),
    "hard_reboot": (2, [LIVE]),
    "lose_device": (4, [LIVE]),
    "regain_device": (3, [LOST]),
    "delete_row_late": (3, [LOST]),
}
#: These need the server and the agent.
OTHER_STEPS = {
    "api_update": (2, [OUT, LIVE, LOST]),
    "api_delete": (1, [OUT, LIVE, LOST]),
    "let_an_iteration_end": (2, [LIVE]),
}


class Pool:
    """Eight guests beside the bench's own, and three each on two other networks.

    The other networks' local VLANs come and go. Every fourth guest has QoS.
    """

    def __init__(self, bench, random):
        self._host, self._api, self._random = bench.host, bench.host.api, random
        self._policy = self._api.qos_policy()
        self._vacated = None
        networks = [bench.network] * 8 + [self._api.network() for _ in range(2)] * 3
        self.guests = [self._new(slot, net) for slot, net in enumerate(networks)]
        #: Every guest that there has been, and its state.
        self.states = dict.fromkeys(self.guests, OUT)

    def _new(self, slot, network):
        fields = {} if slot % 4 else {"qos_policy_id": self._policy}
        return self._host.guest(network, **fields)

    def having(self, *states):
        return [guest for guest in self.guests if self.states[guest] in states]

    def choose(self, switch_only):
        """The next step's name, and its guest."""
        steps = SWITCH_STEPS if switch_only else {**SWITCH_STEPS, **OTHER_STEPS}
        names = [name for name in steps if self.having(*steps[name][1])]
        (name,) = self._random.choices(names, [steps[name][0] for name in names])
        return name, self._random.choice(self.having(*steps[name][1]))

    def remove(self, guest):
        if self.states[guest] == LIVE:
            self.detach(guest)
        elif self.states[guest] == LOST:
            self.delete_row_late(guest)

    def plug(self, guest, ofport=None):
        guest.plug(ofport)
        self.states[guest] = LIVE

    def plug_on_a_vacated_ofport(self, guest):
        self.plug(guest, self._vacated)
        self._vacated = None
        # Requests that collide make OVS renumber even the patch ports at its restart,
        # and the flow tables could not be compared with those at the start.
        self._host.switch.vsctl("clear", "Interface", guest.name, "ofport_request")

    def plug_row_first(self, guest):
        guest.add_row()
        self.states[guest] = LOST

    def unplug(self, guest):
        self._vacated = guest.ofport
        guest.unplug()
        self.states[guest] = OUT

    def detach(self, guest):
        self.lose_device(guest)
        self.delete_row_late(guest)

    def hard_reboot(self, guest):
        self.detach(guest)
        self.plug(guest)

    def lose_device(self, guest):
        self._vacated = guest.ofport
        guest.lose_device()
        self.states[guest] = LOST

    def regain_device(self, guest):
        guest.regain_device()
        self.states[guest] = LIVE

    def delete_row_late(self, guest):
        guest.delete_row()
        self.states[guest] = OUT

    def api_update(self, guest):
        self._api.update_port(guest.id, name=str(self._random.random()))

    def api_delete(self, guest):
        """Nova follows with the detach. A new port takes this one's place."""
        self._api.call("DELETE", f"ports/{guest.id}")
        self.remove(guest)
        slot = self.guests.index(guest)
        self.guests[slot] = self._new(slot, guest.network)
        self.states[self.guests[slot]] = OUT

    def let_an_iteration_end(self, _guest):
        agent = self._host.agent
        agent.wait_for_line(COMPLETED, agent.mark(), timeout=400, interval=0.02)
