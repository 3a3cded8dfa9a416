"""The command line, as far as it gets without a cloud."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import neutron_ovs_fix

#: With None in sys.modules, importing a module fails.
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from neutron_ovs_fix.cmd.cli import main
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "clouds.yaml").write_text("clouds: {}")

    def run(*arguments, without="neutron neutron_lib eventlet"):
        return subprocess.run(
            [sys.executable, "-c", PROGRAM, without, *arguments],
            cwd=tmp_path,
            env={
                "HOME": str(tmp_path),
                "PATH": os.environ["PATH"],
                "PYTHONPATH": str(Path(neutron_ovs_fix.__file__).parents[1]),
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.mark.parametrize(
    ("command", "own"), [("leaked-ports", "--delete"), ("restore-ports", "--apply")]
)
def test_help_needs_no_neutron(command, own, run):
    done = run(command, "--help")
    assert done.returncode == 0
    for option in (own, "--os-cloud", "--os-username", "--format"):
        assert option in done.stdout


def test_subcommands_load_lazily(run):
    done = run("--version", without="openstack neutron_ovs_fix.commands.leaked_ports")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "choose a command"),
        ("leaked-ports", "No credentials"),
        ("--os-cloud typo\x1b leaked-ports", "typo\\x1b was not found"),
        ("leaked-ports --log-file no/such/folder", "No such file"),
        ("leaked-ports --delete --detach", "not allowed with"),
        ("leaked-ports --port x", "need --delete or --detach"),
        ("leaked-ports --min-age=-1", "not a whole number from 0"),
        ("leaked-ports --delete --project=", "must not be empty"),
        ("leaked-ports --delete -c Typo", "No recognized column"),
        ("restore-ports --apply", "Choose what to restore"),
        ("restore-ports --since 31/01/2026", "is not a time such as"),
        ("restore-ports --since 2026-01-01", "Cannot read the journal"),
        ("restore-ports --journal /dev/zero --port x", "line of more than 64 MiB"),
        ("restore-ports --journal /dev/null --port x", "has no entry for port x"),
    ],
)
def test_errors_exit_2_and_name_the_cause(arguments, message, run):
    done = run(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "short"),
    [
        ("leaked-ports", "--del"),
        ("leaked-ports", "--deta"),
        ("leaked-ports --delete", "--include"),
        ("leaked-ports --delete", "--por=x"),
        ("restore-ports --port x", "--app"),
    ],
)
def test_an_option_that_changes_ports_takes_no_abbreviation(command, short, run):
    done = run(*command.split(), short)
    assert done.returncode == 2
    assert f"unrecognized arguments: {short}" in done.stderr


@pytest.mark.parametrize(
    ("command", "module", "package"),
    [
        ("leaked-ports", "netaddr", "netaddr"),
        ("restore-ports", "openstack", "openstacksdk"),
    ],
)
def test_a_missing_package_is_named(run, command, module, package):
    done = run(command, without=module)
    assert done.returncode == 2
    assert f"pip install {package}\n" in done.stderr
    assert "Traceback" not in done.stderr
