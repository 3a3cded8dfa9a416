"""A second region in Keystone's catalog."""

from pathlib import Path

import pytest

from tests.sandbox.compute import settings

DUMP = str(Path(__file__).parents[3] / "unit/commands/audit/dumps/healthy-openvswitch")


@pytest.fixture(scope="module", autouse=True)
def two_regions(cloud):
    """Two has a Nova, and no Neutron of its own."""
    nova = cloud.listed("compute", "One", settings.url("nova") + "/v2.1")
    neutron = cloud.listed("network", "One", settings.url("neutron"))
    with nova, neutron, cloud.listed("compute", "Two"):
        yield


@pytest.mark.usefixtures("each_sdk")
def test_one_must_be_chosen(admin, tenant, add_leaks, command):
    (leak,) = add_leaks(1)
    (foreign,) = add_leaks(1, device_id=settings.IMAGE, device_owner="compute:nova")
    delete = ("--project", tenant.project_id, "--delete")
    run = command(admin, *delete)
    assert (run.code, run.out, command.writes) == (2, "", [])
    assert "Choose One or Two with --os-region-name" in run.err

    run = command(admin, *delete, "--os-region-name", "One")
    assert run.column("Result") == {leak: "deleted", foreign: ""}
    assert run.rows[foreign]["Needs"] == ""

    run = command.restore(admin, "--port", leak, "--apply")
    assert (run.code, command.writes) == (2, [])
    assert "several regions" in run.err


@pytest.mark.parametrize("name", [["audit", DUMP], ["diagnose", "192.0.2.1", DUMP]])
def test_so_for_the_commands_that_ask_only_neutron(name, admin, command):
    run = command(admin, name=name)
    assert "several regions" in run.err + run.out
    assert (run.code, command.neutron.seen) == (2, [])
