"""The report's race is really provoked: stock loses it every time."""

from importlib import metadata

from packaging.version import Version

from tests.sandbox.scenarios import CLEAN, SCENARIOS, Bench


def test_stock_and_the_report_race(new_host):
    release = Version(metadata.version("neutron"))
    has_upstream_fix = Version("22") <= release < Version("28.0.1")
    bench = Bench(new_host().start("stock"))
    for _attempt in range(2):
        outcome = bench.run(SCENARIOS["report_race"])
        if has_upstream_fix:
            assert outcome == CLEAN
        else:
            assert any(flow.startswith("br-tun") for flow in outcome.flows_left)
