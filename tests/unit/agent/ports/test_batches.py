import pytest

from neutron_ovs_fix.agent.ports.retry import isolate


def test_one_bad_item_among_many_costs_few_calls_and_fails_alone():
    calls, done = [], []

    def action(items):
        calls.append(items)
        if 300 in items:
            raise ValueError("bad")
        done.extend(items)

    assert list(isolate(range(1024), action)) == [300]
    assert sorted([*done, 300]) == list(range(1024))
    assert len(calls) == 21


def test_an_error_that_all_would_meet_ends_the_search():
    calls = []

    def action(items):
        calls.append(items)
        raise OSError("the switch is gone")

    def reraise(error):
        raise error

    with pytest.raises(OSError, match="gone"):
        isolate([1, 2, 3], action, reraise)
    assert len(calls) == 1
