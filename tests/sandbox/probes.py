"""Traffic between guests that runs in the background, and what became of it.

One thread drives every probe, through sockets in the guests' namespaces. A namespace
outlives its guest's device, so a probe carries on when the device returns.
"""

import contextlib
import itertools
import selectors
import socket
import struct
import threading
import time

from tests.sandbox.namespaces import socket_in

#: The security group of a stream's server must admit this port, and no other.
STREAM_PORT = 8000
STREAM_RULE = {
    "protocol": "tcp",
    "port_range_min": STREAM_PORT,
    "port_range_max": STREAM_PORT,
}

ETH_P_IP = 0x0800
ECHO_REQUEST, ECHO_REPLY = 8, 0
TCP_RTO_MAX_MS = 44
#: A ping's payload: a mark, the number of the probe, and the time of sending.
PAYLOAD, MARK = struct.Struct("!4sId"), b"prob"


def _with_checksum(data, at):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return data[:at] + struct.pack("!H", ~total & 0xFFFF) + data[at + 2 :]


def _mac(text):
    return bytes.fromhex(text.replace(":", ""))


class Probes:
    """Makes probes and runs them, until close(). Times are time.monotonic()'s."""

    def __init__(self, interval=0.05):
        self.interval = interval
        self._running = {}
        self._sockets = {}
        self._numbers = itertools.count()
        self._echo_ids = itertools.count()
        self._selector = selectors.DefaultSelector()
        self._lock = threading.RLock()
        self._closed = False
        self._error = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.close()

    def allowed(self, source, target):
        return self._start(AllowedPings(self, source, target))

    def forbidden(self, source, target, address=None, mac=None):
        """`address` and `mac` replace the source's own, to spoof."""
        return self._start(ForbiddenPings(self, source, target, address, mac))

    def stream(self, server, client, address=None):
        """Connect, or raise OSError. `address` is another one that the server has."""
        return self._start(Stream(self, server, client, address or server.address))

    def stop(self, probe):
        """End one probe. Its figures can still be read."""
        with self._lock:
            if probe.number in self._running:
                # On a slow processor, the thread may be seconds behind the answers.
                self._receive_all()
                self._running.pop(probe.number).finish()

    def forget(self, guest):
        """Close the sockets in a guest's namespace, once its probes are stopped."""
        with self._lock:
            for handle in self._sockets.pop(guest.namespace, ()):
                with contextlib.suppress(KeyError):
                    self._selector.unregister(handle)
                handle.close()

    def close(self):
        self._closed = True
        self._thread.join()
        for probe in list(self._running.values()):
            self.stop(probe)
        for handle in itertools.chain(*self._sockets.values()):
            handle.close()
        self._selector.close()
        if self._error:
            raise RuntimeError("the probes' thread has failed") from self._error

    def sockets(self, guest):
        """A guest's two sockets: for frames, and for pings that its kernel routes."""
        with self._lock:
            if guest.namespace not in self._sockets:
                guest.add_namespace()
                frames, pings = self._sockets[guest.namespace] = [
                    socket_in(guest.namespace, family, socket.SOCK_RAW, protocol)
                    for family, protocol in (
                        (socket.AF_PACKET, socket.htons(ETH_P_IP)),
                        (socket.AF_INET, socket.IPPROTO_ICMP),
                    )
                ]
                frames.setblocking(False)
                pings.setblocking(False)
                self._selector.register(frames, selectors.EVENT_READ, guest.namespace)
            return self._sockets[guest.namespace]

    def echo_request(self, probe, now):
        """Each has a new id, so that the rules judge it and not conntrack."""
        header = struct.pack("!BxxxHH", ECHO_REQUEST, next(self._echo_ids) & 0xFFFF, 1)
        return _with_checksum(header + PAYLOAD.pack(MARK, probe.number, now), 2)

    def _start(self, probe):
        with self._lock:
            probe.number = next(self._numbers)
            self._running[probe.number] = probe
        return probe

    def _run(self):
        try:
            last = time.monotonic()
            while not self._closed:
                time.sleep(max(0, last + self.interval - time.monotonic()))
                with self._lock:
                    self._receive_all()
                    now = time.monotonic()
                    for probe in self._running.values():
                        probe.tick(now, now - last)
                    last = now
        except Exception as error:
            self._error = error

    def _receive_all(self):
        for key, _events in self._selector.select(0):
            self._receive(key.fileobj, key.data)

    def _receive(self, frames, namespace):
        with contextlib.suppress(BlockingIOError):
            while True:
                frame = frames.recv(128)
                protocol, payload = frame[23], frame[42 : 42 + PAYLOAD.size]
                if protocol == socket.IPPROTO_ICMP and payload.startswith(MARK):
                    _mark, number, sent_at = PAYLOAD.unpack(payload)
                    if number in self._running:
                        self._running[number].received(namespace, frame[34], sent_at)


class Pings:
    def __init__(self, probes, source, target):
        self.source, self.target = source, target
        self.sent = 0
        self._probes = probes
        self._frames, self._pings = probes.sockets(source)

    def __str__(self):
        return f"{self.source} to {self.target}"

    def finish(self):
        pass


class AllowedPings(Pings):
    """Pings that must be answered, sent while both guests are connected."""

    def __init__(self, probes, source, target):
        super().__init__(probes, source, target)
        #: Clear this while the guests ought not to reach each other.
        self.expected = True
        #: When the latest ping that has been answered was sent.
        self.last_answered = 0
        #: When those were sent that still have no answer, although a later one has.
        self.overtaken = set()
        self._lost = 0
        self._waiting = {}

    @property
    def seconds_dark(self):
        """A ping is lost once a later one has been answered, or after a second."""
        overdue = time.monotonic() - 1
        waiting = list(self._waiting.items())
        return self._lost + sum(span for at, span in waiting if at < overdue)

    def tick(self, now, span):
        if self.expected and self.source.connected and self.target.connected:
            self.sent += 1
            self._waiting[now] = span
            request = self._probes.echo_request(self, now)
            with contextlib.suppress(OSError):
                self._pings.sendto(request, (self.target.address, 0))

    def received(self, namespace, kind, sent_at):
        if (namespace, kind) == (self.source.namespace, ECHO_REPLY):
            self.last_answered = max(self.last_answered, sent_at)
            self._waiting.pop(sent_at, None)
            self.overtaken.discard(sent_at)
            for earlier in [at for at in self._waiting if at < sent_at]:
                self._lost += self._waiting.pop(earlier)
                self.overtaken.add(earlier)

    def finish(self):
        self._lost, self._waiting = self.seconds_dark, {}


class ForbiddenPings(Pings):
    """Pings that must not arrive, counted at the target whether or not it answers.

    They leave as whole frames with the target's MAC, as from a guest with a static ARP
    entry. So they also go to guests on other networks, and where ARP is filtered.
    """

    def __init__(self, probes, source, target, address, mac):
        super().__init__(probes, source, target)
        probes.sockets(target)
        #: When each of those that arrived was sent.
        self.arrivals = []
        ethernet = _mac(target.mac) + _mac(mac or source.mac)
        ip = struct.pack("!BxH4xBBxx", 0x45, 28 + PAYLOAD.size, 64, socket.IPPROTO_ICMP)
        ip += socket.inet_aton(address or source.address)
        ip += socket.inet_aton(target.address)
        self._headers = ethernet + struct.pack("!H", ETH_P_IP) + _with_checksum(ip, 10)

    def passed(self, since=0):
        return sum(at >= since for at in list(self.arrivals))

    def tick(self, now, _span):
        frame = self._headers + self._probes.echo_request(self, now)
        with contextlib.suppress(OSError):  # The source has no device just now.
            self._frames.sendto(frame, ("eth0", ETH_P_IP))
            self.sent += 1

    def received(self, namespace, kind, sent_at):
        if (namespace, kind) == (self.target.namespace, ECHO_REQUEST):
            self.arrivals.append(sent_at)


class Stream:
    """A TCP connection on which only the server speaks, as in a download.

    The client's rules do not admit the server's packets, and the client sends nothing
    unasked. So the stream hangs for good once conntrack has forgotten it.
    """

    #: What the server sends: the time of sending.
    RECORD = struct.Struct("!d")
    #: Seconds between records. An acknowledgement that is on its way during a flush
    #: makes conntrack pick the stream up again, so there must seldom be one.
    PAUSE = 0.3

    def __init__(self, _probes, server, client, address):
        self.server, self.client = server, client
        #: When the latest record that has reached the client was sent.
        self.last_delivered = 0
        self._last_sent = 0
        self._unread = b""
        with socket_in(server.namespace) as listener, contextlib.ExitStack() as undo:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("", STREAM_PORT))
            listener.listen()
            listener.settimeout(10)
            self._receiver = undo.enter_context(socket_in(client.namespace))
            self._receiver.settimeout(10)
            self._receiver.connect((address, STREAM_PORT))
            self._sender, _peer = listener.accept()
            undo.pop_all()
        for option, value in (
            (socket.TCP_NODELAY, 1),
            (socket.TCP_USER_TIMEOUT, 3600 * 1000),
            # Retransmit every second, so that a stream that can resume soon does.
            (TCP_RTO_MAX_MS, 1000),
        ):
            with contextlib.suppress(OSError):  # The last needs Linux 6.15.
                self._sender.setsockopt(socket.IPPROTO_TCP, option, value)
        self._sender.setblocking(False)
        self._receiver.setblocking(False)

    def __str__(self):
        return f"{self.server} to {self.client}"

    def advanced_since(self, moment):
        return self.last_delivered > moment

    def tick(self, now, _span):
        with contextlib.suppress(OSError):
            self._unread += self._receiver.recv(1 << 16)
        whole = len(self._unread) - len(self._unread) % self.RECORD.size
        if whole:
            record = self._unread[whole - self.RECORD.size : whole]
            (self.last_delivered,) = self.RECORD.unpack(record)
            self._unread = self._unread[whole:]
        if now > self._last_sent + self.PAUSE:
            self._last_sent = now
            with contextlib.suppress(OSError):
                self._sender.send(self.RECORD.pack(now))

    def received(self, *_ping):
        pass

    def finish(self):
        for end in (self._sender, self._receiver):
            # Reset, so that neither end goes on retransmitting its FIN.
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.close()
