import queue
import threading

import futurist
import psutil
from futurist import _thread
from oslo_privsep import daemon

from neutron_ovs_fix.agent.agent import Agent
from neutron_ovs_fix.agent.neutron import tuning
from neutron_ovs_fix.commands.check.simulation.host import Host


def test_an_idle_worker_of_oslo_messaging_sleeps_longer_than_stocks(monkeypatch):
    monkeypatch.setattr(_thread.ThreadWorker, "MAX_IDLE_FOR", 1)
    timeouts, get = [], queue.Queue.get

    def watched_get(self, block=True, timeout=None):
        if isinstance(threading.current_thread(), _thread.ThreadWorker):
            timeouts.append(timeout)
            timeout = 0.01
        return get(self, block, timeout)

    with Host(Agent):
        pass
    monkeypatch.setattr(queue.Queue, "get", watched_get)
    with futurist.ThreadPoolExecutor(1) as pool:
        assert pool.submit(int, "7").result() == 7
    assert set(timeouts) == {tuning.WORKER_POLL}


def test_the_sweep_returns_memory_that_was_freed_between_live_blocks():
    with Host(Agent) as host:
        blocks = [b"x" * (4000 + n % 2) for n in range(25_000)]  # 100 MB
        blocks = blocks[::-100]
        before = psutil.Process().memory_info().rss
        host.settle()
        assert before - psutil.Process().memory_info().rss > 50e6


def test_privsep_does_not_log_whole_dumps(host, caplog):
    caplog.set_level("DEBUG", daemon.LOG.logger.name)
    daemon.LOG.debug("privsep: reply[%s]: %s", 1, "actions=drop\n" * 20_000)
    assert 0 < len(caplog.text) < 2000
