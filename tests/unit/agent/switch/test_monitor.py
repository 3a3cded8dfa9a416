import io
from types import SimpleNamespace
from unittest import mock

import pytest

from neutron_ovs_fix.agent import jobs
from neutron_ovs_fix.agent.switch.monitor import Monitor

#: As Open vSwitch 3.1 prints them.
EVENTS = b"""NXST_FLOW_MONITOR reply (xid=0x0):
 event=ADDED table=3 cookie=0x1 ip,nw_proto=2 actions=resubmit(,4)
 event=ADDED table=5 hard_timeout=1 cookie=0
 event=ADDED table=10 cookie=0x1 actions=learn(table=20,hard_timeout=300),output:1
 event=DELETED reason=delete table=6 cookie=0 ip
"""
PROBE = b"OFPT_ECHO_REQUEST (xid=0x0): 0 bytes of payload\n"


def test_a_flood_of_changes_is_counted_in_few_reads_of_a_pipe_without_a_buffer(
    monkeypatch,
):
    monkeypatch.setattr(jobs, "start", lambda function: function())
    pipe = SimpleNamespace(read=mock.Mock(wraps=io.BytesIO(EVENTS * 10_000).read))
    process = mock.MagicMock(stdout=io.BytesIO(EVENTS), stderr=pipe)
    process.__enter__.return_value = process
    monitor = Monitor("br-int", lambda _command: process)
    assert (monitor.changes, monitor.is_listening, monitor.ended) == (
        30_000,
        True,
        True,
    )
    assert pipe.read.call_count < 100


@pytest.mark.parametrize(("printed", "lines"), [(PROBE, 0), (PROBE + EVENTS, 5)])
def test_the_switchs_probe_is_no_reason_to_dump_the_flows(monkeypatch, printed, lines):
    monkeypatch.setattr(jobs, "start", lambda function: function())
    process = mock.MagicMock(stdout=io.BytesIO(EVENTS), stderr=io.BytesIO(printed))
    process.__enter__.return_value = process
    assert Monitor("br-int", lambda _command: process).heard == lines
