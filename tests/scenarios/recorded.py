"""Stock's figures for the scenarios that CI runs, so that CI need not run stock.

To record them again: tools/tox -e scenarios-nNN -- --ci --agents stock --record
"""

import json
from pathlib import Path

from tests.scenarios.registry import RELEASE
from tests.scenarios.results import Result

PATH = Path(__file__).with_name("stock.json")


def stock(name):
    """Its result on the nearest recorded release, if that has this scenario."""
    releases = json.loads(PATH.read_text())
    nearest = min(releases, key=lambda release: abs(int(release) - RELEASE))
    figures = releases[nearest].get(name)
    return figures and Result(**figures)


def record(results):
    releases = json.loads(PATH.read_text())
    for name, pair in results.items():
        if (result := pair.get("stock")) and not result.error:
            figures = {"dark": result.dark, "forbidden": result.forbidden}
            releases.setdefault(str(RELEASE), {})[name] = figures
    PATH.write_text(json.dumps(releases, indent=1, sort_keys=True) + "\n")
