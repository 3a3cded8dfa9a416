"""The socket, in a process of its own, with threads and under eventlet."""

import json
import socket
import stat
import subprocess
import sys

import pytest

from neutron_ovs_fix.agent import options
from neutron_ovs_fix.cmd import cli
from neutron_ovs_fix.commands.agent import client
from neutron_ovs_fix.commands.output.status import Failure

AGENT = """
import signal, sys
signal.alarm(300)  # It must not outlive a test run that is killed.
if sys.argv[2] == "eventlet":
    import eventlet
    eventlet.monkey_patch()
import time
from neutron_ovs_fix.agent.control.server import Answer, Server

turns, is_stuck = 0, False

def resync(port):
    global is_stuck
    is_stuck = port == "stick"
    yield "Once."
    while port == "never":
        yield "It waits for ever."
    return Answer(["Port"], [[port]], 1)

questions = {
    "status": lambda port: Answer(["Turns"], [[turns]]),
    "port": lambda port: Answer(["Flow"], [["x" * 100]] * 20000),
    "history": lambda port: 1 / 0,
}
Server(sys.argv[1], questions, {"resync": resync}).open()
print("listening", flush=True)
while not is_stuck:
    turns += 1
    time.sleep(0.001)
print("stuck", flush=True)
while True:
    pass
"""


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "ovs-fix.sock"


@pytest.fixture
def start(path):
    processes = []

    def start_agent(mode="threads"):
        command = [sys.executable, "-W", "ignore", "-c", AGENT, str(path), mode]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start_agent
    for process in processes:
        with process:
            process.kill()


def ask(path, command, port=None, timeout=60):
    return client.ask(str(path), command, port, timeout)


def connect(path, text):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    connection.sendall(text)
    return connection


@pytest.mark.parametrize("mode", ["threads", "eventlet"])
def test_no_client_holds_the_loop_up_and_a_stuck_loop_holds_no_question_up(
    path, start, mode
):
    agent = start(mode)
    assert agent.stdout.readline() == "listening\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert ask(path, "resync", "a") == {
        "columns": ["Port"],
        "rows": [["a"]],
        "status": 1,
    }
    for command, complaint in ("history", "ZeroDivision"), ("later", "does not know"):
        with pytest.raises(Failure, match=complaint):
            ask(path, command)
    for text in b"\xff", b"[]", b'{"command": "resync"}':
        with connect(path, text) as connection:
            assert "error" in json.loads(connection.recv(4096))
    with pytest.raises(Failure, match=r"after 1 s\. It waits for ever"):
        ask(path, "resync", "never", timeout=1)

    # This client never reads its large answer.
    ((before,),) = ask(path, "status")["rows"]
    with connect(path, b'{"command": "port"}'):
        assert ask(path, "status")["rows"][0][0] > before + 10

    with connect(path, b'{"command": "resync", "port": "stick", "timeout": 1}'):
        assert agent.stdout.readline() == "stuck\n"
    assert ask(path, "status") == ask(path, "status")


def test_a_dead_agents_socket_is_taken_over_but_not_a_live_ones(path, start, capsys):
    first = start()
    first.stdout.readline()
    assert "Address already in use" in start().communicate()[0]
    first.kill()
    first.wait()
    with pytest.raises(Failure, match="No agent listens"):
        ask(path, "status")
    assert start().stdout.readline() == "listening\n"

    config = path.with_name("neutron.conf")
    config.write_text(f"[DEFAULT]\nstate_path = {path.parent}\n")
    words = ["--os-cloud", "any", "agent", "resync", "FA-16-3E-00-00-0A", "-f", "value"]
    assert cli.main([*words, f"--config-file={config}"]) == 1
    assert capsys.readouterr().out == "fa:16:3e:00:00:0a\n"
    assert cli.main([*words, f"--config-file={config}", "--host=another"]) == 2


def test_a_file_in_its_place_is_kept(path, start):
    path.write_text("somebody's")
    assert "Address already in use" in start().communicate()[0]
    assert path.read_text() == "somebody's"


def test_the_command_has_the_agents_default(tmp_path):
    (config := tmp_path / "empty.conf").touch()
    (default,) = (o.default for o in options.OPTIONS if o.name == "control_socket")
    found = client.socket_path([f"--config-file={config}"])
    assert found == default.replace("$state_path", "/var/lib/neutron")
