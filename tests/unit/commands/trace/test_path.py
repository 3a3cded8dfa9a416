"""Each flow of a trace is shown with its own actions."""

from types import SimpleNamespace

from neutron_ovs_fix.commands.trace.path import Path

#: As Open vSwitch 3.1 prints it, less the summaries.
TRACE = """
bridge("b")
-----------
 0. ip, priority 5
    ct(table=1,zone=1)
    drop
     -> A clone of the packet is forked to recirculate.
     -> Sets the packet to an untracked state, and clears all the conntrack fields.

bridge("b")
-----------
    thaw
        Resuming from table 1
 1. ip, priority 5
    ct(commit,zone=1)
    drop
     -> Sets the packet to an untracked state, and clears all the conntrack fields.
    LOCAL
    resubmit(,2)
     2. ip, priority 5
            ct(commit,zone=1,exec(load:0x1->NXM_NX_CT_MARK[]))
            load:0x1->NXM_NX_CT_MARK[]
             -> Sets the packet to an untracked state.
            resubmit(,3)
         3. priority 5
            drop
    load:0x3->NXM_NX_REG5[]
"""


def test_a_flow_gets_no_action_that_it_does_not_have():
    path = Path(TRACE, "", SimpleNamespace(integration_bridge="b"))
    assert [",".join(hop.actions) for hop in path.hops] == [
        "ct(table=1,zone=1)",
        "ct(commit,zone=1),LOCAL,resubmit(,2),load:0x3->NXM_NX_REG5[]",
        "ct(commit,zone=1,exec(load:0x1->NXM_NX_CT_MARK[])),resubmit(,3)",
        "drop",
    ]
