"""A short churn run, with each fault once."""

from tests.churn.faults import FAULTS
from tests.churn.run import Result, churn


def test_churn(cloud, kind):
    with churn(cloud, kind, seed=1992109) as run:
        result = run.run(15 * len(FAULTS), round_length=15, rounds_per_fault=1)
        assert result == Result()
