"""The seconds until a packet shows each lost change, at the default settings."""

from tests.sandbox.lost_pushes import L2POP, Stage

CONFIG = {"agent": {**L2POP, "polling_interval": 2, "report_interval": 30}}


def _staged(cloud, lose):
    hosts = cloud.host(CONFIG), cloud.host(CONFIG)
    for host in hosts:
        host.agent.start("fix")
    stage = Stage(*(host.wait_until_ready() for host in hosts))
    # Just after a comparison, the next is furthest away.
    stage.near.agent.wait_for_line("Compared with the server", stage.near.agent.mark())
    seconds = lose(stage, timeout=300)
    for host in hosts:
        host.stop()
    return seconds


def measure(cloud):
    broker = _staged(cloud, Stage.lose_with_the_broker)
    silent = _staged(cloud, Stage.lose_silently)
    print("| Change | After the broker's return | With no sign |\n|---|---|---|")
    for name in sorted(broker):
        print(f"| {name} | {broker[name]:.1f} | {silent[name]:.1f} |", flush=True)
