"""Reading and writing kubeconfigs that describe one cluster."""

import base64
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hangar._kube import proxies
from hangar._kube.objects import Object
from hangar._support import yamltext
from hangar._support.address import Address
from hangar._support.errors import BadInput

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Access(NamedTuple):
    """How to reach and log in to one API server."""

    server: str
    ca: bytes = b""
    certificate: bytes = b""
    key: bytes = b""
    token: str = ""
    token_file: Path | None = None
    plugin: Object | None = None
    """The `exec` section of a user."""
    server_name: str | None = None
    namespace: str = "default"
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers, of which some repeat."""
    proxy: str = ""
    skips_tls_verify: bool = False

    def __repr__(self) -> str:
        return f"Access({self.server!r})"


def _encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def cluster_entry(name: str, access: Access) -> Object:
    cluster = {"certificate-authority-data": _encode(access.ca), "server": access.server}
    named = {"tls-server-name": access.server_name} if access.server_name else {}
    return {"name": name, "cluster": cluster | named}


def build(access: Access, *, cluster: str, user: str, context: str) -> Object:
    credentials = {
        "client-certificate-data": _encode(access.certificate),
        "client-key-data": _encode(access.key),
    }
    credentials = {"token": access.token} if access.token else credentials
    place = {"cluster": cluster, "user": user}
    place |= {"namespace": access.namespace} if access.namespace != "default" else {}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [cluster_entry(cluster, access)],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": context, "context": place}],
        "current-context": context,
    }


def _impersonation(user: Object) -> tuple[tuple[str, str], ...]:
    headers = {
        "User": [user.get("as")],
        "Uid": [user.get("as-uid")],
        "Group": user.get("as-groups"),
    }
    for name, values in (user.get("as-user-extra") or {}).items():
        headers[f"Extra-{quote(name, safe='')}"] = values
    return tuple(
        (f"Impersonate-{name}", str(value))
        for name, values in headers.items()
        for value in values or []
        if value
    )


def parse(content: bytes, source: str, directory: Path | None = None, name: str = "") -> Access:
    """The context of that name, or else the current one.

    Only a user's own file, which has a `directory`, may refer to files, programs and proxies.
    """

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
        context = entry("context", name or config["current-context"])
        cluster, user = entry("cluster", context["cluster"]), entry("user", context["user"])
        access = Access(
            server=cluster["server"].rstrip("/"),
            ca=material(cluster, "certificate-authority"),
            certificate=material(user, "client-certificate"),
            key=material(user, "client-key"),
            token=user.get("token", "").strip(),
            server_name=cluster.get("tls-server-name"),
            namespace=context.get("namespace") or "default",
            impersonation=_impersonation(user),
        )
        if directory:
            proxy = cluster.get("proxy-url")
            access = access._replace(
                proxy=proxies.checked(proxy, f"The proxy-url in {source}")
                if proxy
                else proxies.from_environment(access.server),
                skips_tls_verify=cluster.get("insecure-skip-tls-verify") is True,
            )
        if directory and user.get("tokenFile"):
            access = access._replace(token_file=directory / user["tokenFile"])
        if directory and (plugin := user.get("exec")):
            command = plugin["command"]
            located = {"command": str(directory / command) if "/" in command else command}
            access = access._replace(plugin=plugin | located)
    except (AttributeError, KeyError, StopIteration, TypeError, ValueError) as error:
        wanted = f"context {name}" if name else "current context"
        raise BadInput(
            f"{source} is not a kubeconfig with a complete {wanted}. "
            "Check it with `kubectl config view --minify`."
        ) from error
    credentials = access.certificate or access.token or access.token_file or access.plugin
    if not (access.server.startswith("https://") and credentials):
        raise BadInput(
            f"{source} has no https server with a client certificate, a token or a credential "
            "plugin. Use a context that has."
        )
    if access.skips_tls_verify and access.ca:
        raise BadInput(
            f"{source} has both a certificate authority and insecure-skip-tls-verify, which "
            "kubectl refuses too. Remove one."
        )
    return access


def in_pod() -> Access | None:
    """That of this pod's ServiceAccount, if we are in a pod."""
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        return None
    ca = (_SERVICE_ACCOUNT / "ca.crt").read_bytes()
    return Access(Address(host, int(port)).url, ca, token_file=_SERVICE_ACCOUNT / "token")


def load(path: Path, context: str = "") -> Access:
    try:
        return parse(path.read_bytes(), str(path), path.parent, context)
    except OSError as error:
        raise BadInput(
            f"Cannot read {error.filename}: {error.strerror}. Check the path."
        ) from error
