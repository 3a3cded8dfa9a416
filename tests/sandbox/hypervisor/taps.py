"""Make the userspace datapath treat libvirt's taps as the kernel's does.

Left alone it keeps the ofport of a tap that has gone, and never reads from a new tap of
that name. And a tap that it opens just as libvirt brings it up can end up down.
"""

import re
import subprocess
import threading

from tests.sandbox.processes import wait_for

_DELETED = re.compile(r"Deleted \d+: (tap[-\w]+):")
#: Only the switch makes a tap promiscuous.
_OPENED_BUT_DOWN = re.compile(r"\d+: (tap[-\w]+): <(?![^>]*\bUP\b)[^>]*PROMISC")


def watch(host):
    """The watch ends with the sandbox."""
    command = "ip", "-n", host.name, "-oneline", "monitor", "link"
    monitor = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def follow():
        for line in monitor.stdout:
            if match := _DELETED.match(line):
                _notice(host, match[1])
            elif match := _OPENED_BUT_DOWN.match(line):
                host.run("ip", "link", "set", match[1], "up", check=False)

    threading.Thread(target=follow, daemon=True).start()


def _notice(host, tap):
    """Nova does not wait for this. It may delete the row, or bring a new tap."""
    switch = host.switch
    remove = "ovs-appctl", "dpctl/del-if", "netdev@ovs-netdev", tap
    switch.run(*remove, check=False)

    def has_ofport():
        switch.rescan()
        return switch.vsctl("--if-exists", "get", "Interface", tap, "ofport").isdigit()

    def noticed():
        # Straight after it has lost the device, the switch can give it another ofport.
        is_lost = not (has_ofport() or has_ofport())
        if is_lost or host.run("ip", "link", "show", tap, check=False):
            return True
        switch.run(*remove, check=False)
        return False

    wait_for(noticed, f"the switch to miss {tap}")
