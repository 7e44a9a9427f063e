"""A node's root: a directory of its own, with this machine's programs showing through."""

import os
import shutil
import stat
import uuid
from pathlib import Path

from hangar._helper import cgroups, linux, needs
from hangar._local_cluster import Boot, Mount

_BESIDE_USR = ("bin", "sbin", "lib", "lib32", "lib64")
_LENT = ("alternatives", "ca-certificates", "pki", "ssl/certs")
_COPIED = (
    *("ethertypes", "group", "ld.so.cache", "localtime", "nsswitch.conf", "os-release"),
    *("passwd", "protocols", "services"),
)
_CNI_PLUGINS = ("bandwidth", "bridge", "host-local", "loopback", "portmap", "ptp")

# The kubelet sets these unless they are so already, and they are the whole machine's.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}


def write(root: Path, path: str, content: str) -> None:
    """Whole or not at all, as containerd watches some of these."""
    target = root / path.lstrip("/")
    if not (target.exists() and target.read_text(errors="replace") == content):
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(".hangar-draft")
        draft.write_text(content)
        draft.replace(target)


def _furnish(root: Path) -> None:
    for name in ("etc/kubernetes/manifests", "opt/cni/bin", "root", "run", "usr", "var/log"):
        (root / name).mkdir(parents=True, exist_ok=True)
    shutil.rmtree(root / "etc/hangar", ignore_errors=True)
    links = {
        name: link.readlink() for name in _BESIDE_USR if (link := Path("/", name)).is_symlink()
    }
    for name, destination in (links | {"var/run": Path("../run")}).items():
        if not (root / name).is_symlink():
            (root / name).symlink_to(destination)
    for name in _COPIED:
        if Path("/etc", name).exists():
            shutil.copyfile(Path("/etc", name), root / "etc" / name)
    if not (root / "etc/machine-id").exists():
        write(root, "/etc/machine-id", uuid.uuid4().hex + "\n")
    plugins = needs.cni_plugins()
    for name in _CNI_PLUGINS:
        if plugins and (plugins / name).exists() and not (root / "opt/cni/bin" / name).exists():
            shutil.copy(plugins / name, root / "opt/cni/draft")
            (root / "opt/cni/draft").replace(root / "opt/cni/bin" / name)


def _mount_new(kind: str, target: str | Path, options: str = "", flags: int = 0) -> None:
    Path(target).mkdir(parents=True, exist_ok=True)
    linux.mount(kind, target, kind, flags, options)


def _attach(tree: int, mount: Mount) -> None:
    target = Path(mount.node_path)
    if stat.S_ISDIR(os.fstat(tree).st_mode):
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    linux.attach(tree, target)
    if mount.propagation != "Bidirectional":
        follows = linux.SLAVE if mount.propagation == "HostToContainer" else linux.PRIVATE
        linux.mount("", target, "", linux.RECURSIVE | follows)
    if mount.read_only:
        linux.mount("", target, "", linux.REMOUNT | linux.BIND | linux.READ_ONLY)


def _pretend(settings: dict[str, str]) -> None:
    for name, value in settings.items():
        if Path("/proc/sys", name).exists():
            write(Path("/run/hangar/kernel"), name, value + "\n")
            linux.mount(f"/run/hangar/kernel/{name}", f"/proc/sys/{name}", "", linux.BIND)


def enter(root: Path, boot: Boot, cgroup_places: dict[str, str], boot_id: str) -> None:
    """Make `root` this process's root, in a mount namespace of its own."""
    _furnish(root)
    unified = cgroups.is_unified()
    lent = [Path("/etc", name) for name in _LENT]
    lent += [path for name in _BESIDE_USR if not (path := Path("/", name)).is_symlink()]
    system = [
        Mount("/dev", "/dev"),
        *(Mount(str(path), str(path), read_only=True) for path in lent if path.is_dir()),
        *(Mount(path, f"/usr/local/bin/{name}", True) for name, path in boot.programs.items()),
        *(Mount(directory, point) for point, directory in cgroup_places.items()),
    ]
    linux.unshare(linux.NEW_MOUNTS)
    # Before the ties to the host's mounts are cut: some of these are to keep theirs.
    trees = {mount: linux.copy_mounts(mount.host_path) for mount in (*system, *boot.mounts)}
    linux.mount("", "/", "", linux.RECURSIVE | linux.PRIVATE)
    linux.mount(root, root, "", linux.BIND)
    os.chdir(root)
    _mount_new("tmpfs", "run", "mode=755")
    for name in ("upper", "work"):
        Path("run/hangar/usr", name).mkdir(parents=True)
    layers = (
        f"lowerdir=/usr,upperdir={root}/run/hangar/usr/upper,workdir={root}/run/hangar/usr/work"
    )
    _mount_new("overlay", "usr", layers)
    _mount_new("proc", "proc")
    _mount_new("sysfs", "sys", flags=linux.READ_ONLY)
    linux.change_root(root)

    _mount_new("tmpfs", "/tmp")
    if not unified:
        _mount_new("tmpfs", cgroups.ROOT, "mode=755")
        for point in map(Path, cgroup_places):
            for controller in set(point.name.split(",")) - {point.name}:
                point.with_name(controller).symlink_to(point.name)
    for mount in system:
        _attach(trees[mount], mount)
    _mount_new("tmpfs", "/dev/shm")
    _pretend(_KERNEL_SETTINGS | {"kernel/random/boot_id": boot_id})
    for name, content in boot.files.items():
        write(Path("/"), name, content)
    for mount in sorted(set(boot.mounts), key=lambda mount: mount.node_path):
        _attach(trees[mount], mount)
    linux.mount("", "/", "", linux.RECURSIVE | linux.SHARED)
