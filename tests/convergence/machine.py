"""The simulated host with threads, systemd, and every call led through the seam.

This patches the whole Python process for good, so make one only in a child.
"""

import collections
import contextlib
import logging
import random
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import oslo_messaging
from neutron.agent.common import ovs_lib, polling
from neutron.agent.l2 import l2_agent_extensions_manager as extensions
from neutron.agent.linux import ip_conntrack
from neutron.plugins.ml2.drivers.openvswitch.agent import vlanmanager
from neutron_lib import exceptions
from oslo_config import cfg
from ovsdbapp import exceptions as ovsdb_exceptions

from neutron_ovs_fix.commands.check.simulation import openflow, patches, wording
from neutron_ovs_fix.commands.check.simulation.host import Host
from tests.convergence.cloud import Cloud
from tests.convergence.netfilter import Netfilter, Refused
from tests.convergence.seam import PATIENCE, Call, Failed, Seam
from tests.convergence.threads import Threads

LOG = logging.getLogger(__name__)

#: Seconds from an exit until systemd's new agent makes its first call.
RESTART = 3
_OVSDB_WRITES = ("add_", "del_", "set_", "db_set", "db_add", "db_clear", "db_remove")


def _patch(target, replacement):
    mock.patch(target, replacement, create=True).start()


class Machine(Host):
    server_class = Cloud

    def __init__(self, agent_class, firewall):
        super().__init__()
        self.threads = Threads(self.clock)
        self.seam = Seam(self.clock, self.threads)
        self.netfilter = Netfilter()
        self.is_hybrid = firewall == "iptables_hybrid"
        self.has_switch = True
        self.wants_agent = False
        self._agent_class = agent_class
        self._queues = {}
        for group, name, value in (
            ("SECURITYGROUP", "firewall_driver", firewall),
            ("AGENT", "arp_responder", True),
            ("agent", "extensions", ["qos"]),
            ("oslo_concurrency", "disable_process_locking", True),
        ):
            cfg.CONF.set_override(name, value, group)
        random.seed(0)
        _patch("secrets.SystemRandom", lambda: random)
        self._use_simulated_threads()
        self._lead_switch_through_seam()
        self._lead_programs_through_seam()
        self._lead_server_through_seam()
        self.threads.spawn("systemd", self._supervise, is_agents=False)

    # The agent's process

    def _supervise(self):
        while True:
            self.threads.wait(until=lambda: self.wants_agent)
            self._run_until_it_ends()
            if self.wants_agent:
                LOG.info("systemd starts the agent again")
                self.seam.disturb(RESTART)
                self.threads.wait(RESTART)

    def _run_until_it_ends(self):
        main = self.threads.spawn("loop", self._main)
        self.threads.wait(until=lambda: main.dead or not self.wants_agent)
        self.threads.kill_agent()
        self.threads.wait(until=lambda: not self.threads.has_agent())
        self._queues.clear()
        self.stop_agent()

    def _main(self):
        patches.isolate_callbacks(self._process)
        vlanmanager.LocalVlanManager().mapping.clear()
        ip_conntrack.CONTRACK_MGRS.clear()
        self.ovsdb.idl.new_bridges.clear()
        manager = extensions.L2AgentExtensionsManager(cfg.CONF)
        self.agent = self._agent_class(self._bridge_classes, manager)
        self.server.agent = self.agent
        self._polling = polling.InterfacePollingMinimizer()
        self._polling.start()
        self.agent.rpc_loop(self._polling)

    def between_iterations(self):
        self.threads.wait(0.001)
        return True

    def _use_simulated_threads(self):
        threads, local = self.threads, self.threads.local_class()

        def start(function, wait=0.0):
            thread = threads.spawn("worker", function)
            if wait:
                threads.wait(wait, lambda: thread.dead)

        self.clock.sleep = time.sleep = threads.wait
        time.time = time.monotonic = self.clock.time
        _patch("neutron_ovs_fix.agent.jobs.start", start)
        _patch("neutron_ovs_fix.agent.sync.agreement.time", time)
        stand_in = SimpleNamespace(
            Lock=threads.lock,
            RLock=threads.reentrant_lock,
            Event=threads.event,
            local=local,
        )
        for name, module in list(sys.modules.items()):
            if name.startswith("neutron_ovs_fix.agent"):
                _replace_threading(module, stand_in)
        locks = collections.defaultdict(threads.lock)
        lockutils = "oslo_concurrency.lockutils"
        _patch(f"{lockutils}.internal_lock", lambda name, *_, **__: locks[name])
        _patch(f"{lockutils}.ReaderWriterLock", threads.reentrant_lock)
        # To give memory back would take longer than all the rest of a run.
        _patch("neutron_ovs_fix.agent.neutron.tuning.return_free_memory", lambda: None)

    # ovs-vswitchd and ovsdb-server

    def _lead_switch_through_seam(self):
        run_ofctl = ovs_lib.OVSBridge.run_ofctl

        def ofctl(bridge, command, args, process_input=None):
            def run():
                # Neutron tries ten times to connect, a second apart.
                if self.threads.wait(10, lambda: self.has_switch):
                    return run_ofctl(bridge, command, args, process_input)
                return None

            name = f"ovs-ofctl {command} {bridge.br_name}"
            detail = process_input or " ".join(args)
            call = Call("program", name, detail, not command.startswith("dump"))
            with contextlib.suppress(Failed):
                return self.seam.call(call, run)
            return None

        def send(bridge, message, *_args, **_options):
            def run():
                # Neutron waits for the bridge to connect before it makes a message.
                self.threads.wait(until=lambda: self.has_switch)
                if _names_no_port(message):
                    # os-ken never answers a message that it cannot encode.
                    self.seam.hang(PATIENCE["openflow"])
                    raise Failed(timed_out=True)
                return self.tables[bridge.br_name].send(message)

            try:
                return self.seam.call(_describe(bridge.br_name, message), run)
            except Failed as failure:
                reason = "timed out" if failure.timed_out else "error"
                raise RuntimeError(f"ofctl request {reason}") from None

        for bridge in ("br-int", "br-tun", "br-phys"):
            self.tables[bridge].rejected.update(("=None", ":None"))
        database = Database(ovs_lib.BaseOVS().ovsdb, self)
        _patch("neutron.agent.common.ovs_lib.OVSBridge.run_ofctl", ofctl)
        _patch(f"{patches.BRIDGE}._send_msg", send)
        _patch(
            "neutron_ovs_fix.agent.switch.monitor.Monitor",
            lambda bridge, _spawn: MonitorRun(self, bridge),
        )
        _patch("neutron.agent.ovsdb.impl_idl.api_factory", lambda: database)

    # conntrack, iptables and ipset

    def _lead_programs_through_seam(self):
        def execute(command, process_input=None, check_exit_code=True, **_options):
            words = [str(word) for word in command]
            if words[0] == "sysctl":
                return "1"

            def run():
                if words[0] == "conntrack":
                    return self.commands.append(words)
                return self.netfilter.run(words, process_input)

            name = " ".join(words[: 1 + (words[0] == "ipset")])
            detail = process_input or " ".join(words[1:])
            call = Call("program", name, detail, not name.endswith("-save"))
            try:
                return self.seam.call(call, run) or ""
            except (Failed, Refused) as error:
                if not check_exit_code:
                    return ""
                code = 1 if isinstance(error, Refused) else -9
                raise exceptions.ProcessExecutionError(
                    f"Exit code: {code}; Cmd: {words}; Stderr: {error}", returncode=code
                ) from None

        _patch("neutron.agent.linux.utils.execute", execute)
        _patch("neutron.agent.common.utils.execute", execute)
        _patch("oslo_utils.netutils.is_ipv6_enabled", lambda: True)
        # The firewalls delete connections on a thread of their own, and only log
        # an error. No probe belongs to a connection, so that thread is left out.
        _patch(f"{ip_conntrack.__name__}.threading", mock.Mock())
        _patch(f"{ip_conntrack.__name__}.eventlet", mock.Mock())

    # neutron-server

    def _lead_server_through_seam(self):
        server, answer = self.server, self.server.call

        def call(context, method, **arguments):
            def run():
                reply = answer(context, method, **arguments)
                server.send_pushes()
                return reply

            name = f"{method} {arguments.get('resource_type', '')}".strip()
            shown = {k: v for k, v in arguments.items() if v and k != "agent_state"}
            writes = method.startswith("update_")
            try:
                return self.seam.call(Call("rpc", name, str(shown), writes), run)
            except Failed as failure:
                if failure.timed_out:
                    raise oslo_messaging.MessagingTimeout(f"No {method}") from None
                raise oslo_messaging.RemoteError("DBConnectionError") from None

        def bulk_pull(context, resource_type, filter_kwargs=None):
            query = {"resource_type": resource_type, "filter_kwargs": filter_kwargs}
            return call(context, "bulk_pull", **query)

        def pull(context, resource_type, resource_id):
            query = {"resource_type": resource_type, "resource_id": resource_id}
            return call(context, "pull", **query)

        server.call, server.cast = call, self._cast
        puller = SimpleNamespace(bulk_pull=bulk_pull, pull=pull, client=server)
        handlers = "neutron.api.rpc.handlers"
        _patch(f"{handlers}.resources_rpc.ResourcesPullRpcApi", lambda: puller)

    def _cast(self, queue, name, deliver):
        """Each push has a thread, and waits for the one before it in its queue."""
        if not self.threads.has_agent():
            return
        before = self._queues.get(queue)

        def receive():
            self.threads.wait(until=lambda: before is None or before.dead)
            self.seam.call(Call("push", name), deliver)

        self._queues[queue] = self.threads.spawn("push", receive)


def _replace_threading(module, stand_in):
    for name, value in list(vars(module).items()):
        if name == "threading":
            module.threading = stand_in
        elif isinstance(value, type) and threading.local in value.__bases__:
            own = {key: v for key, v in vars(value).items() if key != "__dict__"}
            setattr(module, name, type(name, (stand_in.local,), own))


def _names_no_port(message):
    """Neutron takes None for the ofport of a row that it has failed to add."""
    parts = getattr(message, "instructions", ())
    actions = [action for part in parts for action in getattr(part, "actions", ())]
    in_port = message.match.get("in_port", 0) if hasattr(message, "match") else 0
    return None in (in_port, *(getattr(action, "port", 0) for action in actions))


def _describe(bridge, message):
    kind = type(message).__name__
    if kind != "OFPFlowMod":
        detail = f"table={getattr(message, 'table_id', '')}"
        return Call("openflow", f"{kind} {bridge}", detail, "Request" not in kind)
    verb = "add" if message.command == 0 else "delete"
    detail = f"table={message.table_id},{wording.match(message.match)}"
    return Call("openflow", f"{verb} {bridge}", detail)


class MonitorRun:
    """A run of `ovs-ofctl monitor`, which takes a moment to start, and may fail to."""

    def __init__(self, machine, bridge):
        self._state = SimpleNamespace(is_listening=False, ended=False, changes=0)
        call = Call("program", f"ovs-ofctl monitor {bridge}", writes=False)

        def listen():
            if not machine.has_switch:
                raise Failed(timed_out=False)
            self._state = openflow.Monitor(machine.tables[bridge])

        def run():
            try:
                machine.seam.call(call, listen)
            except Failed:
                self._state.ended = True

        machine.threads.spawn("worker", run)

    def __getattr__(self, name):
        return getattr(self._state, name)


class Database:
    """ovsdbapp's API. Reads come from the replica, so only transactions can fail."""

    def __init__(self, api, machine):
        self._api, self._machine = api, machine

    def __getattr__(self, name):
        found = getattr(self._api, name)
        if not name.startswith(_OVSDB_WRITES):
            return found
        return lambda *args, **options: Write(self, name, args, found(*args, **options))

    @contextlib.contextmanager
    def transaction(self, check_error=False, **_options):
        writes = []
        yield SimpleNamespace(add=writes.append, extend=writes.extend)
        if not writes:
            return
        machine = self._machine

        def commit():
            if not machine.threads.wait(10, lambda: machine.ovsdb.connected):
                raise Failed(timed_out=True)
            with self._api.transaction(check_error) as transaction:
                transaction.extend(write.command for write in writes)

        name = f"{writes[0].name} {writes[0].args[0]}"
        detail = "; ".join(f"{write.name}{write.args}" for write in writes)
        try:
            machine.seam.call(Call("ovsdb", name, detail), commit)
        except Failed as failure:
            if failure.timed_out:
                raise ovsdb_exceptions.TimeoutException(
                    commands=detail, timeout=10, cause="Result queue is empty"
                ) from None
            if check_error:
                raise RuntimeError("OVSDB Error: I/O error") from None


class Write:
    def __init__(self, database, name, args, command):
        self._database, self.name, self.args = database, name, args
        self.command = command

    def execute(self, check_error=False, **_options):
        try:
            with self._database.transaction(check_error) as transaction:
                transaction.add(self)
        except Exception:
            if check_error:
                raise
        return self.command.result
