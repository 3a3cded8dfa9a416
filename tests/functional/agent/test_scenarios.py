"""However a port leaves, nothing stays behind and no other port is harmed."""

import pytest

from tests.sandbox.scenarios import CLEAN, SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(bench, name):
    outcome = bench.run(SCENARIOS[name])
    assert outcome == CLEAN, str(outcome)
