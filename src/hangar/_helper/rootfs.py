"""A node's root: a directory of its own, with this machine's programs showing through."""

import os
import shutil
import stat
import uuid
from pathlib import Path

from hangar._helper import cgroups, linux, needs
from hangar._local_cluster import Boot, Mount
from hangar._support.errors import HangarError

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


def within(root: Path, path: str) -> Path:
    """Pods can leave links in a node, and from out here an absolute one leads to the host."""
    target = root / path.lstrip("/")
    if not target.parent.resolve().is_relative_to(root.resolve()):
        raise HangarError(f"the way to {path} leads out of the node")
    return target


def _replace(target: Path, content: bytes, mode: int = 0o644) -> None:
    """Whole or not at all, as containerd watches some of these."""
    if target.is_symlink() or not (target.exists() and target.read_bytes() == content):
        target.parent.mkdir(parents=True, exist_ok=True)
        (draft := target.with_name(".hangar-draft")).unlink(missing_ok=True)
        draft.touch(mode)
        draft.write_bytes(content)
        draft.replace(target)


def write(root: Path, path: str, content: str, mode: int = 0o644) -> None:
    _replace(within(root, path), content.encode(), mode)


def _furnish(root: Path) -> None:
    for name in ("etc/kubernetes/manifests", "opt/cni/bin", "root", "run", "usr", "var/log"):
        within(root, name).mkdir(parents=True, exist_ok=True)
    shutil.rmtree(within(root, "etc/hangar"), ignore_errors=True)
    links = {
        name: link.readlink() for name in _BESIDE_USR if (link := Path("/", name)).is_symlink()
    }
    for name, destination in (links | {"var/run": Path("../run")}).items():
        if not (root / name).is_symlink():
            (root / name).symlink_to(destination)
    for name in _COPIED:
        # A link is somebody's choice, such as of a time zone.
        if Path("/etc", name).exists() and not (root / "etc" / name).is_symlink():
            _replace(within(root, f"etc/{name}"), Path("/etc", name).read_bytes())
    if not (root / "etc/machine-id").exists():
        write(root, "/etc/machine-id", uuid.uuid4().hex + "\n")
    plugins = needs.cni_plugins()
    for name in _CNI_PLUGINS:
        if plugins and (plugins / name).exists() and not (root / "opt/cni/bin" / name).exists():
            _replace(within(root, f"opt/cni/bin/{name}"), (plugins / name).read_bytes(), 0o755)


def _mount_new(kind: str, target: str | Path, options: str = "", flags: int = 0) -> None:
    Path(target).mkdir(parents=True, exist_ok=True)
    linux.mount(kind, target, kind, flags, options)


def _attach(tree: int, mount: Mount) -> None:
    target = Path(mount.node_path)
    is_directory = stat.S_ISDIR(os.fstat(tree).st_mode)
    # An earlier boot leaves one of the other sort, if the host's has changed since.
    if target.is_dir() and not is_directory:
        target.rmdir()
    elif target.is_file() and is_directory and not target.stat().st_size:
        target.unlink()
    if is_directory:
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
