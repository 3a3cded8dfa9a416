"""Upstream has skipped these tests since it dropped eventlet. No assertion changes."""

import os
import unittest
from unittest import mock

from tests.sandbox.processes import log_dir
from tests.sandbox.switch import DATAPATH

_TESTS = "neutron.tests.functional.agent"
MODULES = (
    f"{_TESTS}.test_l2_ovs_agent",
    f"{_TESTS}.l2.extensions.test_ovs_agent_qos_extension",
    f"{_TESTS}.test_firewall",
)
NEED_THE_KERNEL = {f"test_datapath_type_{n}" for n in ("change", "system", "default")}
#: How upstream skips, under one firewall, a test that is for the other.
FOR_IPTABLES = "This test doesn't use openvswitch firewall"


def load():
    """Every test, once for each of its scenarios."""
    os.environ.update(
        OS_SUDO_TESTING="1",
        OS_TEST_TIMEOUT="0",
        OS_LOG_PATH=str(log_dir()),
        # The tests look for a child of the root helper.
        OS_ROOTWRAP_CMD="timeout --foreground 1h",
    )
    from neutron_ovs_fix.agent.neutron import stock

    stock.load_entry()  # This chooses between eventlet and threads.
    import testscenarios
    from neutron.common import config

    config.register_common_config_options()
    _unskip()
    _fit_to_the_sandbox()
    suite = unittest.defaultTestLoader.loadTestsFromNames(MODULES)
    return [
        test
        for test in testscenarios.generate_scenarios(suite)
        if DATAPATH == "system" or test._testMethodName not in NEED_THE_KERNEL
    ]


def _unskip():
    from neutron.tests.functional.agent import test_firewall
    from neutron.tests.functional.agent.l2 import base

    framework = base.OVSAgentTestFramework
    framework.setUp = getattr(framework.setUp, "__wrapped__", framework.setUp)
    for case in test_firewall.FirewallTestCase, test_firewall.FirewallTestCaseIPv6:
        case.scenarios = case.scenarios_ovs_fw_interfaces
        case.setUp = test_firewall.BaseFirewallTestCase.setUp
    # os-ken cannot be stopped any more, so the test's process is killed instead.
    base.OVSOFControllerHelper._kill_main = lambda _helper: None


def _fit_to_the_sandbox():
    from neutron import privileged
    from neutron.agent.common import ovs_lib
    from neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native import (
        ovs_oskenapp,
    )
    from oslo_privsep import priv_context

    ovs_oskenapp.signal = mock.Mock()  # The tests start os-ken off the main thread.
    for context in vars(privileged).values():
        if isinstance(context, priv_context.PrivContext):
            context.set_client_mode(False)
    if DATAPATH == "netdev":
        create = ovs_lib.OVSBridge.create

        def create_in_userspace(bridge, *args, **kwargs):
            bridge.datapath_type = DATAPATH
            return create(bridge, *args, **kwargs)

        ovs_lib.OVSBridge.create = create_in_userspace
