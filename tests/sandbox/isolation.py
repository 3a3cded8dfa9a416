"""Run a command in namespaces of its own: python -m tests.sandbox.isolation CMD...

The command gets a private network, process table and /run. So default ports are
free, the host's OVS is out of reach, and the kernel ends every daemon with the run.
"""

import os
import shutil
import signal
import subprocess
import sys

from tests.sandbox.processes import STATE, run

#: A program that the sandbox runs, and the Debian package that has it.
PROGRAMS = {
    "/usr/lib/rabbitmq/bin/rabbitmq-server": "rabbitmq-server",
    "conntrack": "conntrack",
    "ip": "iproute2",
    "ipset": "ipset",
    "iptables": "iptables",
    "mariadbd": "mariadb-server",
    "ovs-vswitchd": "openvswitch-switch",
    "ping": "iputils-ping",
    "ps": "procps",
    "unshare": "util-linux",
}


def lacks():
    """What this machine lacks to run the sandbox, one sentence each."""
    found = [
        f"{program} is missing: install the package {package}"
        for program, package in PROGRAMS.items()
        if not shutil.which(program)
    ]
    if os.geteuid():
        found.append("root is needed, to create namespaces and run OVS: use sudo")
    return found


def require():
    """Refuse to go on outside the sandbox, where the host's OVS is in reach."""
    if not STATE.is_dir():
        raise RuntimeError(
            "not in the sandbox: prefix the command with "
            "'python -m tests.sandbox.isolation', or use tox"
        )


def _enter(command):
    problems = lacks()
    if problems:
        sys.exit("\n".join(problems))
    # The two death signals chain: however this process ends, the sandbox does too.
    unshare = subprocess.Popen(
        [
            *("setpriv", "--pdeathsig", "KILL"),
            *("unshare", "--net", "--mount", "--pid", "--ipc", "--uts"),
            *("--fork", "--mount-proc", "--kill-child"),
            *(sys.executable, "-m", "tests.sandbox.isolation", "--init", *command),
        ]
    )
    try:
        return unshare.wait()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _init(command):
    """Be process 1: prepare the namespaces, run the command, reap orphans."""
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("ip", "link", "set", "lo", "up")
    run("hostname", "localhost")
    (STATE / "tmp").mkdir(parents=True)
    env = {
        name: value
        for name, value in os.environ.items()
        # These would point clients at the user's own cloud, switch or proxy.
        if not name.upper().startswith(("OS_", "OVS_", "RABBITMQ_", "HTTP_PROXY"))
    }
    child = subprocess.Popen(command, env={**env, "TMPDIR": str(STATE / "tmp")})
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            if os.WIFSIGNALED(status):
                return 128 + os.WTERMSIG(status)
            return os.WEXITSTATUS(status)


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if sys.argv[1:2] == ["--init"] and os.getpid() == 1:
        sys.exit(_init(sys.argv[2:]))
    sys.exit(_enter(sys.argv[1:]) if sys.argv[1:] else __doc__)
