"""A short churn run, with each fault once."""

from tests.churn.faults import FAULTS
from tests.churn.findings import Result
from tests.churn.run import churn


def test_churn(cloud, kind):
    with churn(cloud, kind, seed=1992109) as run:
        result = run.run(24 * len(FAULTS), round_length=24, rounds_per_fault=1)
        assert result == Result()
