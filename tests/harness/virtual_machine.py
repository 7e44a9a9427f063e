"""Debian's kernel in QEMU, with cgroup v2, no network, and a copy of this machine's files."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from hangar._binaries.cache import Cache
from hangar._binaries.releases import architecture

from harness import require

_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
exec >/dev/console 2>&1
for module in virtio_pci 9pnet_virtio 9p overlay; do modprobe $module; done
mkdir /host /scratch /new
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new
cd /new
mkdir -p lib/modules var/lib/hangar
ln -s {modules} lib/modules/$(uname -r)
for name in tmp run var/lib/hangar; do mount -t tmpfs $name $name; done
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
mount --move /dev dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
cp /bin/busybox run/modprobe
echo /run/modprobe >proc/sys/kernel/modprobe
echo 'nameserver 127.0.0.53' >run/resolv.conf
rm -f etc/resolv.conf && cp run/resolv.conf etc
ip link set lo up
exec switch_root /new /bin/sh -c {script}
"""


def _kernel():
    """Unpacked in the cache, as installing it would change how this machine boots."""
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    package = re.search(r"linux-image-(\d\S+)", depends)
    root = Cache.from_environment().directory / "test-kernel" / package[1]
    if not (done := root / "unpacked").exists():
        root.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package[0]], cwd=root, check=True)
        (archive,) = root.glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
        subprocess.run(["busybox", "depmod", "-b", root, package[1]], check=True)
        archive.unlink()
        done.touch()
    return root / f"boot/vmlinuz-{package[1]}", root / "lib/modules" / package[1]


def _initramfs(directory, modules, script):
    (own := (root := directory / "initramfs") / "lib/modules" / modules.name).mkdir(parents=True)
    for part in ("drivers/virtio", "fs/9p", "fs/fscache", "fs/netfs", "fs/overlayfs", "net/9p"):
        shutil.copytree(modules / "kernel" / part, own / "kernel" / part)
    shutil.copy(modules / "modules.dep", own)
    for name in ("bin", "dev"):
        (root / name).mkdir()
    shutil.copy(shutil.which("busybox"), root / "bin")
    (root / "init").write_text(_INIT.format(modules=modules, script=shlex.quote(script)))
    (root / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(root)}\n" for path in root.rglob("*")).encode()
    packed = subprocess.check_output(
        ["busybox", "cpio", "-o", "-H", "newc"], input=names, cwd=root
    )
    (path := directory / "initramfs.cpio").write_bytes(packed)
    return path


def run(directory, command, env):
    """In this working directory. Returns the exit status, and what the console showed."""
    require(architecture() == "amd64" and shutil.which("qemu-system-x86_64"), "QEMU on x86")
    kernel, modules = _kernel()
    line = shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *command])
    script = f"cd {shlex.quote(str(Path.cwd()))}; {line}; echo status=$?; busybox poweroff -f"
    shared = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
    machine = [
        "-accel",
        "tcg,thread=multi",
        "-cpu",
        "Nehalem",
        "-smp",
        "2",
        "-m",
        "8G",
        "-nic",
        "none",
    ]
    boot = ["-kernel", kernel, "-initrd", _initramfs(directory, modules, script), "-no-reboot"]
    boot += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    with (console := directory / "console.log").open("w") as log:
        qemu = ["qemu-system-x86_64", "-nographic", *machine, *boot, "-virtfs", shared]
        subprocess.run(qemu, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)
    shown = console.read_text(errors="replace")
    return (found := re.search(r"^status=(\d+)", shown, re.M)) and int(found[1]), shown
