"""Take stock, and then our agent, through two faults. Run by tools/demo."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from importlib import metadata

from tests.sandbox import audit, lossy
from tests.sandbox.bench import CLEAN, Bench
from tests.sandbox.cloud import Cloud
from tests.sandbox.processes import log_dir, wait_for
from tests.sandbox.server import BIN, Api
from tests.scenarios.departures import stop

STARTED = time.monotonic()
#: A short interval between two comparisons with neutron-server. The default is 60.
CONFIG = {"ovs_fix": {"sync_interval": 5}}
#: Seconds for which the demo waits for a revoked rule to stop admitting.
PATIENCE = 20
ROWS = {
    "Flows left": lambda outcome: len(outcome.flows_left),
    "Status of the port": lambda outcome: "ACTIVE" if outcome.still_active else "DOWN",
    "Flows of other ports lost": lambda outcome: len(outcome.flows_lost),
    "Other ports cut off": lambda outcome: len(outcome.dark),
}
EXPLORE = """
The cloud runs, with our agent, until you leave this shell. The manual's commands work
here, except those that need Nova or `openstack`. Leave out sudo and --config-file.
Two guests are {0} and {1}. Try:
  neutron-ovs-fix agent status
  neutron-ovs-fix audit --os-cloud admin
  neutron-ovs-fix trace {0} {1} --port 443 --os-cloud admin
  ovs-ofctl -O OpenFlow13 dump-flows br-int
  curl -s {url}ports
The package is installed already. No service manager runs here, so to rehearse the way
back and then a swap, kill each agent and start the other by hand:
  kill -9 {pid}
  {inside} neutron-openvswitch-agent --config-file {config} &> ~/log &
  kill -9 $!
  {inside} neutron-openvswitch-agent-fix --config-file {config} &> ~/log &
"""
CLOUDS = {"clouds": {"admin": {"auth_type": "none", "auth": {"endpoint": Api.URL}}}}


def progress(message):
    print(f"[{time.monotonic() - STARTED:3.0f} s] {message}", flush=True)


def lose_a_push(bench):
    """Revoke a rule unheard. The seconds until it no longer admits, or None."""
    host, sender = bench.host, bench.witnesses[0]
    group = host.api.closed_group()
    rule = host.api.add_rule(group, protocol="icmp")
    guest = host.boot(bench.network, security_groups=[group])
    wait_for(lambda: sender.reaches(guest), "the rule to admit pings")
    progress("Revoking a rule, while neutron-server's message about it is lost")
    with lossy.losing(1, only_fanouts=True):
        host.api.call("DELETE", f"security-group-rules/{rule}")
        revoked = time.monotonic()
        while time.monotonic() < revoked + PATIENCE:
            seconds = time.monotonic() - revoked
            if not sender.reaches(guest):
                break
            time.sleep(0.2)
        else:
            seconds = None
    trace(sender, guest)
    return seconds


def trace(source, destination):
    ends = source.address, destination.address
    progress(f"neutron-ovs-fix trace {' '.join(ends)}")
    table = "--format=table", "--max-width=100", "-cStep", "-cResult", "-cDetail"
    command = audit.command(source.host, *ends, *table, cloud=True, name="trace")
    done = subprocess.run(**command)
    print(done.stdout, done.stderr, sep="", flush=True)


def compare(host):
    """For stock and for ours: what a stopped guest and a lost push leave."""
    progress("Starting neutron-openvswitch-agent, and two guests that stay")
    bench = Bench(host.start("stock"))
    progress("Stopping a third guest as Nova does where libvirt has made its tap")
    yield bench.run(stop), lose_a_push(bench)

    progress("Swapping in neutron-openvswitch-agent-fix")
    host.agent.stop(signal.SIGKILL)
    host.start("fix")
    bench.swept()
    progress("Stopping another guest in the same way")
    yield bench.run(stop), lose_a_push(bench)


def explore(host):
    """Open a shell whose home has the agent's settings, and the cloud's."""
    home = host.home / "operator"
    for folder in (".neutron", ".config/openstack"):
        (home / folder).mkdir(parents=True)
    (home / ".config/openstack/clouds.yaml").write_text(json.dumps(CLOUDS))
    # The API listens outside the host's namespace, so reach OVSDB by its socket.
    socket = f"[ovs]\novsdb_connection = unix:{host.home}/db.sock\n"
    (home / ".neutron/neutron.conf").write_text(host.config.read_text() + socket)
    addresses = (
        port["fixed_ips"][0]["ip_address"]
        for port in host.api.get("ports?status=ACTIVE")
    )
    inside = f"ip netns exec {host.name}"
    agent = {"pid": host.agent.process.pid, "inside": inside, "config": host.config}
    print(EXPLORE.format(*addresses, url=Api.URL, **agent), flush=True)
    settings = {
        **host.switch.env,
        "HOME": home,
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PS1": "(cloud) # ",
    }
    signal.signal(signal.SIGINT, lambda *_: None)
    subprocess.run(
        ["bash", "--norc"],
        env={**os.environ, **{name: str(value) for name, value in settings.items()}},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true")
    keep = parser.parse_args().keep

    host = Cloud(progress, settings=lossy.SETTINGS).host(CONFIG)
    (stock, stocks_delay), (ours, our_delay) = compare(host)
    print(f"\n{'':28}{'stock ' + metadata.version('neutron'):>14}{'ours':>10}")
    for label, figure in ROWS.items():
        print(f"{label:28}{figure(stock):>14}{figure(ours):>10}")
    delays = (
        "still" if seconds is None else f"for {seconds:.0f} s"
        for seconds in (stocks_delay, our_delay)
    )
    print("{:28}{:>14}{:>10}".format("The revoked rule admits", *delays))
    interval = CONFIG["ovs_fix"]["sync_interval"]
    print(f"\nOur agent compared with neutron-server every {interval} s here, and not")
    print("every minute as it does by default.")
    print(f"\nLogs: {log_dir()}")
    if keep:
        explore(host)
    return int(ours != CLEAN or our_delay is None)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
