"""The suite's images under their upstream names, from its source and from Debian's packages.

Each has what the tests use of the real one. So httpd is Debian's, whatever its tag says.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from hangar._binaries.cache import Cache
from hangar._binaries.catalog import CURRENT_ETCD
from hangar._binaries.images import libraries_of
from hangar._binaries.releases import architecture
from hangar._helper.needs import PATH
from hangar._support.files import locked

from harness import require
from harness.conformance import busybox
from harness.conformance.programs import source

_PAGE = b"<html><body><h1>It works!</h1></body></html>\n"
_MODULES = Path("/usr/lib/apache2/modules")
_HTTPD = """
ServerName localhost
Listen 80
PidFile /tmp/httpd.pid
DefaultRuntimeDir /tmp
ErrorLog /dev/stderr
DocumentRoot /usr/local/apache2/htdocs
User nobody
Group nobody
"""
_NGINX = b"""
daemon off; user nobody nobody; pid /tmp/nginx.pid; error_log stderr;
events {}
http { access_log /dev/stdout; server { listen 80; root /usr/share/nginx/html; } }
"""


def _program(name):
    require(found := shutil.which(name, path=PATH), name)
    return Path(found)


def _with_libraries(files):
    libraries = libraries_of([path for path in files.values() if isinstance(path, Path)])
    return {os.path.normpath(path): path for path in libraries} | files


def _write_layer(path, files):
    """A value is a file of this machine, content, a link's target, or a directory's mode."""
    with tarfile.open(path, "w") as layer:
        for name, value in files.items():
            entry, content = tarfile.TarInfo(name.lstrip("/")), None
            entry.mode = 0o4755 if name.endswith("/nnp") else 0o755
            if isinstance(value, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, value
            elif isinstance(value, int):
                entry.type, entry.mode = tarfile.DIRTYPE, value
            else:
                content = io.BytesIO(value if isinstance(value, bytes) else value.read_bytes())
                entry.size = len(content.getvalue())
            layer.addfile(entry, content)


def _busybox(scratch):
    program = busybox.build(scratch / "busybox")
    applets = subprocess.check_output([program, "--list"], text=True).split()
    files = {f"/bin/{name}": "/bin/busybox" for name in applets}
    return files | {
        **_with_libraries({"/bin/busybox": program, "/bin/bash": _program("bash")}),
        "/etc/passwd": b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "/etc/group": b"root:x:0:\nnobody:x:65534:\n",
        "/root": 0o700,
        "/tmp": 0o1777,
        "/var/run": 0o755,
        "/home": 0o755,
    }


def _tools():
    names = {"curl": "curl", "dig": "dig", "ip": "ip", "nc": "nc.openbsd"}
    names |= {name: name for name in ("getent", "host", "nslookup", "ss")}
    files = {f"/usr/local/bin/{name}": _program(program) for name, program in names.items()}
    return _with_libraries(files)


def _httpd():
    modules = {name: _MODULES / f"mod_{name}.so" for name in ("mpm_prefork", "authz_core", "dir")}
    loading = "".join(f"LoadModule {name}_module {path}\n" for name, path in modules.items())
    files = {"/usr/local/bin/httpd": _program("apache2")} | {str(p): p for p in modules.values()}
    return _with_libraries(files) | {
        "/etc/apache2/apache2.conf": (loading + _HTTPD).encode(),
        "/usr/local/apache2/htdocs/index.html": _PAGE,
    }


def _nginx(scratch):
    """Installing its package would start a server on this machine."""
    subprocess.run(["apt-get", "download", "-qq", "nginx"], cwd=scratch, check=True)
    subprocess.run(["dpkg-deb", "--extract", *scratch.glob("nginx_*.deb"), scratch], check=True)
    return _with_libraries({"/usr/sbin/nginx": scratch / "usr/sbin/nginx"}) | {
        "/etc/nginx/nginx.conf": _NGINX,
        "/usr/share/nginx/html/index.html": _PAGE,
        "/var/lib/nginx": 0o777,
    }


def _layers(built, scratch):
    origin = source() / "test/images"
    certificates = {f"/{path.name}": path for path in origin.glob("agnhost/porter/localhost.*")}
    etcd = Cache.from_environment().path("etcd", CURRENT_ETCD)
    return {
        "busybox": _busybox(scratch),
        "tools": _tools(),
        "agnhost": {"/agnhost": built / "agnhost", "/agnhost-2": "agnhost", "/uploads": 0o755}
        | certificates,
        "httpd": _httpd(),
        "nginx": _nginx(scratch),
        **{
            name: {f"/{path.name}": path for path in origin.glob(f"{name}/html/*")}
            for name in ("kitten", "nautilus")
        },
        "nnp": {"/usr/local/bin/nnp": built / "nnp"},
        "pause": {"/pause": built / "pause"},
        "etcd": _with_libraries({"/usr/local/bin/etcd": etcd}),
        "sample-apiserver": {"/sample-apiserver": built / "sample-apiserver"},
    }


_AGNHOST = ("busybox", "tools", "agnhost")
_WEB_SERVER = {"Entrypoint": ["/agnhost"], "Cmd": ["test-webserver"]}
_IMAGES = {
    "agnhost": (_AGNHOST, {"Entrypoint": ["/agnhost"], "Cmd": ["pause"]}),
    "busybox": (("busybox",), {"Cmd": ["sh"]}),
    "etcd": (("busybox", "etcd"), {}),
    "httpd": (("busybox", "httpd"), {"Cmd": ["httpd", "-DFOREGROUND"]}),
    "jessie-dnsutils": (("busybox", "tools"), {"Cmd": ["bash"]}),
    "kitten": ((*_AGNHOST, "kitten"), _WEB_SERVER),
    "nautilus": ((*_AGNHOST, "nautilus"), _WEB_SERVER),
    "nginx": (("busybox", "nginx"), {"Cmd": ["nginx"]}),
    "nonewprivs": (("busybox", "nnp"), {"Cmd": ["nnp"]}),
    "pause": (("pause",), {"Entrypoint": ["/pause"], "User": "65535:65535"}),
    "sample-apiserver": (("busybox", "sample-apiserver"), {"Entrypoint": ["/sample-apiserver"]}),
}
"""By the last part of a name: the layers, and the settings."""


def _write_archive(built, scratch, target):
    digests, manifest = {}, []
    for name, files in _layers(built, scratch).items():
        _write_layer(path := scratch / f"{name}.tar", files)
        digests[name] = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    for image in subprocess.check_output([built / "e2e.test", "--list-images"], text=True).split():
        name = image.rpartition("/")[2].partition(":")[0]
        if image.startswith("registry.k8s.io/") and name in _IMAGES:
            layers, settings = _IMAGES[name]
            config = {
                "architecture": architecture(),
                "os": "linux",
                "config": settings | {"Env": [f"PATH={PATH}"], "Labels": {"name": image}},
                "rootfs": {"type": "layers", "diff_ids": [digests[one] for one in layers]},
            }
            (scratch / (file := f"{len(manifest)}.json")).write_text(json.dumps(config))
            tars = [f"{one}.tar" for one in layers]
            manifest.append({"Config": file, "RepoTags": [image], "Layers": tars})
    (scratch / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(target, "w") as archive:
        for path in [*scratch.glob("*.json"), *scratch.glob("*.tar")]:
            archive.add(path, path.name)


def archive(built):
    """With all of them."""
    code = Path(__file__).read_bytes() + Path(busybox.__file__).read_bytes()
    recipe = hashlib.sha256(code).hexdigest()[:12]
    with locked(built / "lock"), tempfile.TemporaryDirectory(dir=built) as scratch:
        if not (path := built / f"images-{recipe}.tar").exists():
            _write_archive(built, Path(scratch), draft := built / "draft")
            for former in built.glob("images-*.tar"):
                former.unlink()
            draft.replace(path)
    return path
