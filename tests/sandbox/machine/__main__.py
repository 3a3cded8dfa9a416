"""Run a command in a virtual machine: python -m tests.sandbox.machine CMD...

With --systemd before it, systemd is process 1, and runs the command as its one service.
It must itself run in the sandbox, whose loopback is all that the machine can reach.
Only what the command writes to the logs' folder outlives it.
"""

import os
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path

from rpyc import ClassicService, ThreadedServer

from tests.sandbox import isolation
from tests.sandbox.machine import kernel, outside
from tests.sandbox.processes import STATE, log_dir

#: How much longer every wait may take when QEMU has to emulate the processor.
EMULATED_SLOWNESS = 5
MEGABYTES = 6144
#: A kernel that distrusts the TSC asks an emulated device whenever it reads the time.
_FOR_SPEED = "tsc=reliable mitigations=off norandmaps init_on_alloc=0"
_BOOT = """
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
set -e
mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm /lib/modules
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
mount --bind {modules} /lib/modules
mount -t 9p -o trans=virtio,msize=512000 logs {logs}
modprobe -a virtio_net virtio_rng openvswitch vport-vxlan tun veth br_netfilter \\
    nf_conntrack_netlink
ip link set eth0 up
ip address add {address}/24 dev eth0
"""
_UNDER_SYSTEMD = """
cp {script} /sandbox.sh
cat > /etc/systemd/system/sandbox.service << END
[Unit]
Wants=dbus.service
[Service]
ExecStartPre=mkdir -p {state}/tmp
ExecStart=bash /sandbox.sh
END
echo ForwardToConsole=yes >> /etc/systemd/journald.conf
exec /lib/systemd/systemd --unit=sandbox.service
"""
_RUN = """
cd {directory}
status=0
env {environment} {command} \\
    < /dev/null >> {logs}/machine-output.log 2>&1 || status=$?
echo $status > {logs}/machine-status
busybox poweroff -f
"""


def has_kvm():
    """Some virtual machines have the device, but no processor that could use it."""
    flags = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(flags) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def write_script(command):
    settings = {**os.environ, "SANDBOX_MACHINE": "1", "SANDBOX_LOGS": log_dir()}
    settings.setdefault("SANDBOX_SLOWNESS", 1 if has_kvm() else EMULATED_SLOWNESS)
    script, service = STATE / "machine.sh", STATE / "service.sh"
    logs = shlex.quote(str(log_dir()))

    def running(*words):
        return _RUN.format(
            logs=logs,
            directory=shlex.quote(os.getcwd()),
            environment=shlex.join(f"{k}={v}" for k, v in settings.items()),
            command=shlex.join(words),
        )

    if command[0] == "--systemd":
        service.write_text(running(*command[1:]))
        rest = _UNDER_SYSTEMD.format(script=service, state=STATE)
    else:
        rest = running(
            *("unshare", "--pid", "--fork", "--mount-proc"),
            *(sys.executable, "-m", isolation.__name__, "--init", *command),
        )
    modules = shlex.quote(str(kernel.MODULES))
    script.write_text(
        _BOOT.format(modules=modules, logs=logs, address=outside.ADDRESS) + rest
    )
    return script


def qemu_command(script):
    def share(tag, path):
        escaped = str(path).replace(",", ",,")
        return f"local,path={escaped},mount_tag={tag},security_model=none"

    # Emulated, these features are slower than the code that does without them.
    processor = ("kvm", "host") if has_kvm() else ("tcg", "max,-avx,-avx2,-erms,-la57")
    return [
        *("qemu-system-x86_64", "-accel", processor[0], "-cpu", processor[1]),
        *("-smp", str(min(os.cpu_count(), 4)), "-m", str(MEGABYTES)),
        *("-nodefaults", "-display", "none", "-no-reboot"),
        *("-kernel", kernel.IMAGE, "-initrd", kernel.INITRD, "-append"),
        f"console=ttyS0 quiet panic=-1 apparmor=0 {_FOR_SPEED} script={script}",
        *("-serial", f"file:{log_dir()}/machine-console.log"),
        *("-virtfs", share("root", "/") + ",readonly=on,multidevs=remap"),
        *("-virtfs", share("logs", log_dir())),
        *("-nic", f"user,model=virtio-net-pci,net={outside.ADDRESS}/24,ipv6=off"),
        *("-device", "virtio-rng-pci"),
    ]


def main(command):
    isolation.require()
    if not kernel.INITRD.exists():
        sys.exit(f"there is no kernel to boot: run 'python -m {kernel.__name__}'")
    control = ThreadedServer(
        ClassicService,
        "127.0.0.1",
        port=outside.CONTROL_PORT,
        protocol_config=outside.PATIENT,
    )
    threading.Thread(target=control.start, daemon=True).start()
    output, status = log_dir() / "machine-output.log", log_dir() / "machine-status"
    output.write_text("")
    status.unlink(missing_ok=True)
    qemu = subprocess.Popen(qemu_command(write_script(command)))
    tail = subprocess.Popen(["tail", "-n+1", "-f", f"--pid={qemu.pid}", output])
    qemu.wait()
    tail.wait()
    if not status.exists():
        sys.exit(f"the machine ended early: see {log_dir()}/machine-console.log")
    return int(status.read_text())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
