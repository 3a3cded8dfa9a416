"""TCP streams that must outlive suspends, replaced rows, restarts and outages."""

import time
from pathlib import Path

from tests.churn.findings import Finding, clock
from tests.churn.model import PARKED
from tests.sandbox.processes import log_dir, run

#: Before Linux 6.15 the probes cannot stop TCP from doubling its wait at each loss.
BACKS_OFF = not Path("/proc/sys/net/ipv4/tcp_rto_max_ms").exists()
LONGEST_BACKOFF = 120
#: A server without a device tries to send once a second, and its kernel closes the
#: socket after this many tries. The default is 15, and this is the most.
MOST_TRIES = 255


def _save_evidence(server, client):
    """Why a dial has failed shows only in state that soon expires."""
    switch = client.host.switch
    sections = [
        switch.run("ovs-appctl", *command)
        for command in (
            ("dpctl/dump-flows", "-m"),
            ("dpctl/dump-conntrack", "-s"),
            ("dpif/show",),
            ("fdb/show", "br-int"),
        )
    ]
    sections.append("\n".join(sorted(switch.flows())))
    for guest in (server, client):
        inside = ("ip", "netns", "exec", guest.namespace)
        sections.append(f"{guest} {guest.mac}")
        sections += [run(*inside, *c) for c in (("ip", "neigh"), ("ss", "-tano"))]
        sections.append(run(*inside, "nstat", "--ignore", "--noupdate"))
    log = log_dir() / f"dial-{client.name}-{time.monotonic():.0f}.log"
    log.write_text("\n\n".join(sections))
    return log


class Connections:
    def __init__(self, probes):
        self._probes = probes
        #: The streams, by their server and client.
        self._streams = {}

    def open(self, ports):
        """Give each port a stream from the first on its network, if it has none."""
        long_ago = time.monotonic() - MOST_TRIES / 2
        for (server, client), stream in list(self._streams.items()):
            if server.place == PARKED and not stream.advanced_since(long_ago):
                self._probes.stop(self._streams.pop((server, client)))
        for client in ports:
            server = next(port for port in ports if port.network == client.network)
            if server is client or any(client is c for _server, c in self._streams):
                continue
            setting = f"net.ipv4.tcp_retries2={MOST_TRIES}"
            run("ip", "netns", "exec", server.guest.namespace, "sysctl", setting)
            try:
                stream = self._probes.stream(server.guest, client.guest)
            except OSError as error:
                log = _save_evidence(server.guest, client.guest)
                detail = f"cannot dial {server}: {error}, see {log}"
                yield Finding("dark", str(client), detail)
            else:
                self._streams[server, client] = stream

    def close(self, concerned=lambda port: True):
        """Give up the streams that have an end at a concerned port."""
        for ends in [ends for ends in self._streams if any(map(concerned, ends))]:
            self._probes.stop(self._streams.pop(ends))

    def close_stalled(self, ports, since):
        """Give up those that have been counted as broken."""
        for ends in self._stalled(ports, since):
            self._probes.stop(self._streams.pop(ends))

    def _stalled(self, ports, since):
        return {
            ends: stream
            for ends, stream in self._streams.items()
            if set(ends) <= set(ports) and not stream.advanced_since(since)
        }

    def backoff(self, ports):
        """How long TCP itself may take to try the stalled streams again."""
        now = time.monotonic()
        stalls = [now - s.last_delivered for s in self._stalled(ports, now).values()]
        return min(max(stalls, default=0), LONGEST_BACKOFF) if BACKS_OFF else 0

    def broken(self, ports, since):
        """The streams among these ports that have delivered nothing sent since."""
        return [
            Finding(
                "broken_connections",
                f"{server} to {client}",
                f"stalled at {clock(stream.last_delivered)}",
            )
            for (server, client), stream in self._stalled(ports, since).items()
        ]
