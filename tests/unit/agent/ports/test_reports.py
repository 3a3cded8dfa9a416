"""The queue of statuses."""

import pytest

from neutron_ovs_fix.agent.ports.reports import ReportQueue


@pytest.fixture
def queue():
    return ReportQueue(interval=2)


def drain(queue, now=0):
    """The batches that a server which refuses nothing gets."""
    batches = []
    while batch := queue.take(20, now):
        batches.append([(report.port_id, report.status.name) for report in batch])
        queue.settle(batch, set(), now)
    return batches


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        ("up up", "UP"),
        ("up down", "DOWN"),
        ("down down", "DOWN"),
        ("down up", "DOWN UP"),
        ("down up down", "DOWN"),
        ("up down up down up", "DOWN UP"),
    ],
)
def test_what_waits_is_the_last_word_and_a_replugs_down(queue, words, sent):
    for word in words.split():
        getattr(queue, word)("a")
    assert drain(queue) == [[("a", status)] for status in sent.split()]


def test_a_down_that_has_been_sent_is_repeated_only_on_demand(queue):
    queue.down("a")
    drain(queue)
    queue.down("a")
    assert drain(queue) == []
    queue.down("a", again=True)
    assert drain(queue) == [[("a", "DOWN")]]


def test_ports_go_in_the_order_in_which_they_began_to_wait(queue):
    for port_id in "cab":
        queue.up(port_id)
    assert [report.port_id for report in queue.take(2, 0)] == ["c", "a"]


def test_a_word_given_while_an_earlier_one_is_under_way_follows_it(queue):
    queue.up("a")
    batch = queue.take(20, 0)
    queue.down("a")
    queue.settle(batch, set(), 0)
    assert drain(queue) == [[("a", "DOWN")]]


def test_a_refused_report_waits_its_turn_and_holds_up_no_other(queue):
    queue.up("a", refresh=True)
    assert queue.is_refreshing()
    queue.settle(queue.take(20, 0), {"a"}, 0)
    queue.up("b")
    assert not queue.is_refreshing()
    assert drain(queue, now=1) == [[("b", "UP")]]
    assert [(r.port_id, r.refresh) for r in queue.take(20, 2)] == [("a", True)]


def test_a_request_for_entries_survives_a_newer_up(queue):
    queue.up("a", refresh=True)
    queue.up("a")
    assert [report.refresh for report in queue.take(20, 0)] == [True]


def test_a_forgotten_port_gets_its_last_report_and_leaves_no_trace(queue):
    queue.down("a")
    queue.forget("a")
    assert drain(queue) == [[("a", "DOWN")]]
    assert vars(queue) == vars(ReportQueue(interval=2))
