"""Fetch Debian's kernel without installing it: python -m tests.sandbox.machine.kernel

This needs the package archive, and so runs before the sandbox is entered.
"""

import fcntl
import re
import shutil
import sys
from pathlib import Path

from tests.sandbox.processes import run

#: Beside tox's environments, which share it.
HOME = Path(sys.prefix).parent / "kernel"
IMAGE, INITRD, MODULES = HOME / "vmlinuz", HOME / "initrd", HOME / "lib/modules"
_TO_MOUNT_THE_ROOT = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
_INIT = """#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
/busybox mkdir /lower /changes /new
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /lower
/busybox mount -t tmpfs tmpfs /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay overlay /new \\
    -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work
exec /busybox switch_root /new /bin/bash $script
"""


def _unpack():
    depends = run("apt-cache", "depends", "linux-image-amd64")
    package = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    run("apt-get", "download", package, cwd=HOME, timeout=1800)
    (archive,) = HOME.glob("*.deb")
    run("dpkg", "--extract", archive, HOME)
    archive.unlink()
    (image,) = HOME.glob("boot/vmlinuz-*")
    image.rename(IMAGE)
    version = image.name.partition("-")[2]
    run("/sbin/depmod", "--basedir", HOME, version)
    return version


def _build_initrd(version):
    root = HOME / "initrd.d"
    (root / "modules").mkdir(parents=True)
    steps = run(
        *("/sbin/modprobe", "--dirname", HOME, "--set-version", version),
        *("--show-depends", "--all", *_TO_MOUNT_THE_ROOT),
    )
    for number, module in enumerate(dict.fromkeys(re.findall(r"insmod (\S+)", steps))):
        shutil.copy(module, root / f"modules/{number:02}.ko")
    shutil.copy("/bin/busybox", root)
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    run("cpio", "--create", "--format=newc", "-O", "../draft", input=names, cwd=root)
    (HOME / "draft").rename(INITRD)


def fetch():
    with HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not INITRD.exists():
            shutil.rmtree(HOME, ignore_errors=True)
            HOME.mkdir()
            _build_initrd(_unpack())


if __name__ == "__main__":
    fetch()
