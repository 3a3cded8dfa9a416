from neutron_ovs_fix.agent.ports.retry import Backoff


def fight(backoff, until):
    """The times of the repairs, if the damage is seen again after each period."""
    times = []
    for now in range(0, until, 10):
        if backoff.allows_at("row") <= now:
            backoff.repaired("row", now)
            times.append(now)
    return times


def test_pauses_double_up_to_a_limit_and_never_end_the_repairs():
    assert fight(Backoff(10), 330) == [0, 10, 20, 40, 80, 160, 240, 320]


def test_a_repair_that_lasts_is_forgotten():
    backoff = Backoff(10)
    fight(backoff, 100)
    assert backoff.repaired("row", 1000) == 0


def test_one_subject_does_not_delay_another():
    backoff = Backoff(10)
    fight(backoff, 100)
    assert backoff.allows_at("row") > 100
    assert backoff.allows_at("another row") <= 100
