"""The contexts in the user's own kubeconfig: the hub's, and those of tenants."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hangar._api import names
from hangar._kube import kubeconfig
from hangar._kube.model import Resource
from hangar._kube.objects import Object, dig
from hangar._support import yamltext
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import make_private_directory, write_private

_SECTIONS = ("clusters", "users", "contexts")
_PATHS = {"certificate-authority", "client-certificate", "client-key", "tokenFile", "command"}
_USERS_OWN = (("context", "namespace"), ("cluster", "proxy-url"))
_EXTENSION = "kubehangar.io"
_LOCK_SECONDS = 10
CLIENT_CONTEXT = "hangar.client"
"""That of a program under test. No tenant's context is named like this."""


def context_name(key: str) -> str:
    return "hangar-" + names.short(key).replace("/", ".")


def tenant_config(tenant: Resource, access: kubeconfig.Access) -> Object:
    name = context_name(tenant.key)
    return kubeconfig.build(access, cluster=name, user=name, context=name)


def client_config(access: kubeconfig.Access) -> Object:
    name = CLIENT_CONTEXT
    return kubeconfig.build(access, cluster=name, user=name, context=name)


def combined(configs: Sequence[Object]) -> Object:
    """The first one's context is current."""
    return configs[0] | {s: [entry for c in configs for entry in c[s]] for s in _SECTIONS}


def _entry(config: Object, kind: str, name: object) -> Object:
    entries = config.get(f"{kind}s") or []
    return next((dig(entry, kind, {}) for entry in entries if entry.get("name") == name), {})


def current(path: Path) -> str:
    return str(_read(path).get("current-context") or "") if path.is_file() else ""


def of_hub(path: Path) -> str:
    """The context of the file's one cluster. Which context is current never chooses a cluster."""
    if not path.is_file():
        return ""  # A pipe can be read only once.
    config = _read(path)
    origins = _origins(config)
    clusters = {
        name: _entry(config, "cluster", dig(_entry(config, "context", name), "cluster"))
        for name in origins
    }
    servers = {name: str(dig(found, "server")).rstrip("/") for name, found in clusters.items()}
    # A tenant whose own hub is in the file got there through `create`.
    meant = [
        name
        for name, origin in origins.items()
        if origin.get("hub") not in set(servers.values()) - {servers[name]}
    ]
    places = {
        (servers[name], dig(clusters[name], "tls-server-name"), dig(clusters[name], "proxy-url"))
        for name in meant
    }
    if len(meant) <= 1:
        return next(iter(meant), "")
    if len(places) == 1 and config.get("current-context") in meant:
        return str(config["current-context"])
    raise BadInput(
        f"{path} has several contexts that could be the hub: {', '.join(map(str, meant))}. "
        "Choose one with --hub-context or HANGAR_HUB_CONTEXT."
    )


def extract(path: Path, name: str = "", namespace: str = "") -> Object:
    """A kubeconfig with that context alone, or the current one, to be saved elsewhere."""
    kubeconfig.load(path, name)  # It says what is missing.
    whole = _read(path)
    name = name or whole["current-context"]
    context = _entry(whole, "context", name) | ({"namespace": namespace} if namespace else {})
    config: Object = {"apiVersion": "v1", "kind": "Config", "current-context": name}
    config["contexts"] = [{"name": name, "context": context}]
    parts = []
    for kind in ("cluster", "user"):
        parts.append(part := _entry(whole, kind, context[kind]))
        config[f"{kind}s"] = [{"name": context[kind], kind: part}]
    for part in [*parts, *(p["exec"] for p in parts if "/" in dig(p, "exec.command", ""))]:
        for field in filter(part.get, _PATHS):
            part[field] = str(path.absolute().parent / part[field])
    return config


def _chain() -> list[Path]:
    listed = [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    return listed or [Path.home() / ".kube" / "config"]


@contextmanager
def _locked_as_kubectl_does(path: Path) -> Iterator[None]:
    lock = make_private_directory(path.parent) / f"{path.name}.lock"
    give_up = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            lock.touch(exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() > give_up:
                raise HangarError(
                    f"{path} is locked. If no other program is writing it, delete {lock}."
                ) from None
            time.sleep(0.02)
    try:
        yield
    finally:
        lock.unlink()


def _read(path: Path) -> Object:
    documents = yamltext.load_all(path.read_bytes(), str(path)) if path.exists() else []
    config = documents[0] if documents else {"apiVersion": "v1", "kind": "Config"}
    well_formed = (
        len(documents) <= 1
        and isinstance(config, dict)
        and all(isinstance(config.get(section) or [], list) for section in _SECTIONS)
        and all(isinstance(item, dict) for s in _SECTIONS for item in config.get(s) or [])
    )
    if not well_formed:
        raise BadInput(f"{path} is not a kubeconfig, and was left alone. Repair it.")
    return dict(config)


def _without(config: Object, unwanted: set[str]) -> Object:
    for section in _SECTIONS:
        config[section] = [e for e in config.get(section) or [] if e.get("name") not in unwanted]
    if config.get("current-context") in unwanted:
        config["current-context"] = ""
    return config


def _write(path: Path, config: Object) -> None:
    write_private(path.resolve(), yamltext.dump(config).encode())


def target() -> Path:
    """As in kind: the first file that exists, or else the last. It must be readable."""
    chain = _chain()
    path = next((path for path in chain if path.exists()), chain[-1])
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a file. Change KUBECONFIG, or use --no-merge.")
    _read(path)
    return path


def merge(
    path: Path, tenant: Resource, access: kubeconfig.Access, hub: str, *, switch: bool = True
) -> bool:
    """Returns whether it replaced a context that came from somewhere else."""
    entries = tenant_config(tenant, access)
    # Another home may have a tenant of the same name, and must not remove this entry.
    origin = {"hub": hub, "uid": tenant.uid}
    entries["contexts"][0]["context"]["extensions"] = [{"name": _EXTENSION, "extension": origin}]
    with _locked_as_kubectl_does(path):
        config, name = _read(path), entries["current-context"]
        displaced = _origins(config).get(name, origin).get("hub") != hub
        chosen = {"current-context": name if switch else config.get("current-context", "")}
        for kind, field in () if displaced else _USERS_OWN:
            if value := dig(_entry(config, kind, name), field):
                _entry(entries, kind, name)[field] = value
        config = _without(config, {name})
        for section in _SECTIONS:
            config[section] += entries[section]
        _write(path, config | chosen)
    return bool(displaced)


def refresh(tenant: Resource, access: kubeconfig.Access, hub: str) -> None:
    """Wherever it has an entry, or an earlier tenant of its name has left one."""
    for path in _chain():
        origins = _origins(_read(path)) if path.is_file() else {}
        if _is_its(tenant, hub, origins.get(context_name(tenant.key), {})):
            merge(path, tenant, access, hub, switch=False)


def _is_its(tenant: Resource, hub: str, origin: Object) -> bool:
    """For the context that has the tenant's name."""
    return bool(origin.get("uid") == tenant.uid or origin.get("hub") == hub)


def forget(tenant: Resource, hub: str) -> None:
    remove(lambda origin: _is_its(tenant, hub, origin), context_name(tenant.key))


def _origins(config: Object) -> dict[str, Object]:
    """Each context's hub and tenant UID. Empty for a context that is not ours."""
    origins: dict[str, Object] = {}
    for entry in config.get("contexts") or []:
        extensions = dig(entry, "context.extensions", [])
        ours = [dig(e, "extension", {}) for e in extensions if dig(e, "name") == _EXTENSION]
        origins[entry.get("name")] = ours[0] if ours else {}
    return origins


def remove(is_gone: Callable[[Object], bool], only: str = "") -> None:
    """Drop the entries whose origin `is_gone`, or `only` the one of that name."""

    def gone(config: Object) -> set[str]:
        found = {name for name, origin in _origins(config).items() if origin and is_gone(origin)}
        return found & {only} if only else found

    for path in _chain():
        if path.is_file() and gone(_read(path)):
            with _locked_as_kubectl_does(path):
                config = _read(path)
                _write(path, _without(config, gone(config)))
