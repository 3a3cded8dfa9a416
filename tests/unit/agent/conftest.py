import json
import warnings
from pathlib import Path

import pytest

from neutron_ovs_fix import stock
from neutron_ovs_fix.extras.agent import FullAgent
from neutron_ovs_fix.simulation.host import Host

VERDICTS = Path(__file__).parents[2] / "recordings" / "stock.json"


@pytest.fixture
def host():
    """A simulated host with our agent, past its first sync and its sweep."""
    with Host(FullAgent) as host:
        host.settle()
        yield host


@pytest.fixture
def stock_verdict(request):
    """Holds what stock gets wrong in a case to what is on record for this release."""

    def check(case, problems):
        verdicts = json.loads(VERDICTS.read_text())
        cases = verdicts.setdefault(stock.release(), {})
        found = ", ".join(sorted(problems))
        if request.config.getoption("--record-stock"):
            cases[case] = found
            VERDICTS.write_text(json.dumps(verdicts, indent=1, sort_keys=True) + "\n")
        elif case in cases:
            assert found == cases[case]
        else:
            warnings.warn(
                f"stock {stock.release()} on {case}: {found or 'correct'}. "
                "Keep this verdict with --record-stock.",
                stacklevel=2,
            )

    return check
