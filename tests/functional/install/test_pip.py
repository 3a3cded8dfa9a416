"""Installed as users install it, the agent runs.

pip needs the network, so these tests start outside the sandbox.
"""

import sys
from importlib import metadata
from pathlib import Path

import pytest

from tests.sandbox.processes import run

CHECKOUT = Path(__file__).parents[3]


def built_wheel(folder):
    """`build` makes the wheel from the unpacked sdist, where there is no git."""
    run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(_folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_installed_agent_wires_a_port(source, tmp_path):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", environment)
    # The release of the sandbox's server. All else must follow from our metadata.
    constraints = tmp_path / "constraints.txt"
    constraints.write_text(f"neutron=={metadata.version('neutron')}\n")
    run(
        *(environment / "bin" / "pip", "install", "--no-compile"),
        *("--constraint", constraints, source(tmp_path)),
        cwd=tmp_path,
        timeout=900,
    )
    assert "leaked-ports" in run(environment / "bin" / "neutron-ovs-fix", "--help")
    output = run(
        *(sys.executable, "-m", "tests.sandbox.isolation"),
        *(sys.executable, "-m", "tests.functional.install.wire"),
        environment / "bin" / "neutron-openvswitch-agent-fix",
        cwd=CHECKOUT,
        timeout=900,
    )
    assert output.split() == ["ACTIVE", "reachable"]
