"""A bridge of a real ovs-vswitchd, in the place of a simulated host's br-int."""

import itertools
import socket
import subprocess
from pathlib import Path
from unittest import mock

from neutron.agent.common import ovs_lib
from neutron.plugins.ml2.drivers.openvswitch.agent.openflow.native import ovs_bridge
from os_ken.ofproto import ofproto_parser, ofproto_v1_3

_VERBS = {"add-flows": "add", "del-flows": "delete", "mod-flows": "modify"}


class RealBridge:
    def __init__(self, path, gathers=False):
        """`path` is the bridge's OpenFlow socket.

        If it `gathers`, changes in text wait until something else is asked, and then
        go in order. That spares a fresh agent dozens of runs of ovs-ofctl.
        """
        self.path, self.name = path, Path(path).stem
        self._gathered = [] if gathers else None
        self._xids = itertools.count(1)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self._input = self._socket.makefile("rb")
        self._socket.sendall(bytes([ofproto_v1_3.OFP_VERSION, 0, 0, 8, 0, 0, 0, 0]))
        self._receive()

    def connect(self, host):
        """Call this before the host's agent starts."""
        for cls, name, real in (
            (ovs_lib.OVSBridge, "run_ofctl", self._run_ofctl),
            (ovs_bridge.OVSAgentBridge, "_send_msg", self._send),
        ):
            either = _for_br_int(real, getattr(cls, name))
            host.enter_context(mock.patch.object(cls, name, either))

    def dump(self):
        return self._ofctl("dump-flows", ["--no-stats", "--no-names"]).splitlines()

    def empty(self):
        self._ofctl("del-flows", [])

    def _run_ofctl(self, command, args, process_input=None):
        if self._gathered is None or command not in _VERBS or "-" not in args:
            return self._ofctl(command, args, process_input)
        verb = _VERBS[command] + "_strict" * ("--strict" in args)
        self._gathered += [f"{verb} {line}" for line in process_input.splitlines()]
        return ""

    def _flush(self):
        if self._gathered:
            lines, self._gathered = self._gathered, []
            self._ofctl("add-flows", ["--bundle", "-"], "\n".join(lines))

    def _ofctl(self, command, args, text=None):
        self._flush()
        words = ["ovs-ofctl", "-O", "OpenFlow13", command, f"unix:{self.path}", *args]
        done = subprocess.run(words, input=text, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{words}: {done.stderr}")
        return done.stdout

    def _send(self, message, reply_cls=None, reply_multi=False, active_bundle=None):
        self._flush()
        datapath, replies = message.datapath, []
        for each in message, datapath.ofproto_parser.OFPBarrierRequest(datapath):
            each.xid = next(self._xids)
            each.serialize()
            self._socket.sendall(each.buf)
        while True:
            _version, kind, _length, xid = header = self._receive()
            if kind == ofproto_v1_3.OFPT_BARRIER_REPLY:
                return replies if reply_multi else next(iter(replies), None)
            if xid == message.xid:
                replies.append(ofproto_parser.msg(datapath, *header, self._last))
            if kind == ofproto_v1_3.OFPT_ERROR:
                raise RuntimeError(f"{message} was answered with {replies}")

    def _receive(self):
        self._last = self._input.read(ofproto_v1_3.OFP_HEADER_SIZE)
        header = ofproto_parser.header(self._last)
        self._last += self._input.read(header[2] - len(self._last))
        return header


def _for_br_int(real, simulated):
    def method(bridge, *args, **options):
        # Ports are rows of the simulated OVSDB, so the real switch knows other names.
        if bridge.br_name == "br-int" and args[0] != "dump-ports-desc":
            return real(*args, **options)
        return simulated(bridge, *args, **options)

    return method
