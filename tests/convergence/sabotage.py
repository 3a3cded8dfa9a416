"""Run histories with one mistake put into the agent, and print what the judge finds."""

import json
import logging
from unittest import mock

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.flows import messages
from neutron_ovs_fix.agent.switch.bridge import Bridge
from tests.convergence import runs

#: By name, words of the agent's translator and what it says instead.
MISTAKES = {
    "none": ("", ""),
    "pop_vlan": ("pop_vlan,", ""),
    "push_vlan": ("push_vlan:0x8100", "push_vlan:0x88a8"),
    "move": ("->arp_tpa[", "->arp_spa["),
}


def findings(right, wrong):
    translate = messages.actions_text
    with mock.patch.object(
        messages, "actions_text", lambda given: translate(given).replace(right, wrong)
    ):
        # After a restart of the switch, every flow is written in the agent's words.
        return runs.in_child(
            lambda: runs.Stage("switch_restarts", Agent).one().findings
        )


def findings_if_an_error_edits_what_is_desired():
    def forget(bridge, changes):
        bridge.table.forget(changes)

    history = ["plug_on_a_new_provider_network"]
    with mock.patch.object(Bridge, "_write_in_parts", forget):
        [(_name, outcome)] = runs.explore(history, Agent, 0, ["refused"], thorough=True)
    return {run.calls: run.findings for run in outcome.runs if run.findings}


if __name__ == "__main__":
    logging.disable()
    found = {name: findings(*words) for name, words in MISTAKES.items()}
    found["forgetting"] = findings_if_an_error_edits_what_is_desired()
    print(json.dumps(found))
