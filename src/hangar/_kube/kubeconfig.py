"""Reading and writing kubeconfigs that describe one cluster."""

import base64
from pathlib import Path
from typing import NamedTuple

from hangar._kube.objects import Object
from hangar._support import yamltext
from hangar._support.errors import BadInput


class Access(NamedTuple):
    """How to reach and log in to one API server."""

    server: str
    ca: bytes = b""
    certificate: bytes = b""
    key: bytes = b""
    token: str = ""

    def __repr__(self) -> str:
        return f"Access({self.server!r})"


def _encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def cluster_entry(name: str, access: Access) -> Object:
    cluster = {"certificate-authority-data": _encode(access.ca), "server": access.server}
    return {"name": name, "cluster": cluster}


def build(access: Access, *, cluster: str, user: str, context: str) -> Object:
    credentials = {
        "client-certificate-data": _encode(access.certificate),
        "client-key-data": _encode(access.key),
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [cluster_entry(cluster, access)],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
        "current-context": context,
    }


def parse(content: bytes, source: str, directory: Path | None = None) -> Access:
    """The current context. It may refer to files only if `directory` says where they start."""

    def entry(section: str, name: str) -> Object:
        return dict(next(item[section] for item in config[section + "s"] if item["name"] == name))

    def material(section: Object, field: str) -> bytes:
        if inline := section.get(field + "-data"):
            return base64.b64decode(inline)
        if directory and section.get(field):
            return Path(directory, section[field]).read_bytes()
        return b""

    try:
        (config,) = yamltext.load_all(content, source)
        context = entry("context", config["current-context"])
        cluster, user = entry("cluster", context["cluster"]), entry("user", context["user"])
        access = Access(
            server=cluster["server"].rstrip("/"),
            ca=material(cluster, "certificate-authority"),
            certificate=material(user, "client-certificate"),
            key=material(user, "client-key"),
            token=(user.get("token") or material(user, "tokenFile").decode()).strip(),
        )
    except (AttributeError, KeyError, StopIteration, TypeError, ValueError) as error:
        raise BadInput(
            f"{source} is not a kubeconfig with a complete current context. "
            "Check it with `kubectl config view --minify`."
        ) from error
    if not access.server.startswith("https://") or not (access.certificate or access.token):
        raise BadInput(
            f"{source} has no https server with a client certificate or token. "
            "Hangar runs no credential plugins: use a context with one of those."
        )
    return access


def load(path: Path) -> Access:
    try:
        return parse(path.read_bytes(), str(path), path.parent)
    except OSError as error:
        raise BadInput(
            f"Cannot read {error.filename}: {error.strerror}. Check the path."
        ) from error
