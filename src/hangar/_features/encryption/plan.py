"""The EncryptionConfiguration for a keyring, and the plugins that run beside an API server."""

import base64
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from hangar._api import names
from hangar._features.encryption.keyring import PLAIN, Key, Keyring
from hangar._features.encryption.resource import KEYRING_SECRET, KeyProvider
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan.pods import Sidecars, plan_pods
from hangar._kms.settings import PluginSettings, ThirdParty
from hangar._kube.objects import Object, pruned
from hangar._support import flags, yamltext
from hangar._support.address import Address
from hangar._workload import (
    BIND_ADDRESS,
    HANGAR,
    Component,
    File,
    OnCluster,
    Port,
    file_at,
    port_of,
)

CONFIG_FILE = "encryption/config.yaml"
_RELAY_CA, _RELAY_IDENTITY = "relay-ca.crt", "relay.pem"
_FIRST_PORT = 11000


def port_for(number: int) -> Port:
    """Its name is also that of the component that listens on it."""
    return Port(f"kms-{number}", _FIRST_PORT + number % 1000)


def _socket(number: int) -> str:
    # In the working directory, whose own path can be too long for a socket.
    return f"/proc/self/cwd/kms-{number}.sock"


def _provider(key: Key | None, resource: str) -> Object:
    if not key or resource not in key.resources:
        return {"identity": {}}
    name = f"{key.name}_{resource}"  # That of a KMS must be unique in the file.
    if not key.remote:
        secret = base64.b64encode(key.secret).decode()
        return {"secretbox": {"keys": [{"name": name, "secret": secret}]}}
    endpoint = f"unix://{_socket(key.number)}"
    return {"kms": {"apiVersion": "v2", "name": name, "endpoint": endpoint, "timeout": "10s"}}


def configuration(ring: Keyring) -> Object:
    entries = []
    for resource in sorted({resource for key in ring.keys for resource in key.resources}):
        every = [_provider(key, resource) for key in (*reversed(ring.keys), ring.key(PLAIN))]
        first = _provider(ring.key(ring.writer), resource)
        others = [one for at, one in enumerate(every) if one not in (first, *every[at + 1 :])]
        entries.append({"resources": [resource], "providers": [first, *others]})
    version = "apiserver.config.k8s.io/v1"
    return {"apiVersion": version, "kind": "EncryptionConfiguration", "resources": entries}


def plugin_for(
    number: int,
    settings: Object,
    credentials: Mapping[str, bytes],
    ring: Keyring,
    secret: str,
    hangar_image: str,
) -> Sidecars:
    """Its files are to be put in the Secret."""
    remote, port = KeyProvider.parse(settings).remote, port_for(number)
    assert remote
    directory = f"encryption/{number}"
    files = [
        File(f"encryption/{name}", content, (secret, name))
        for name, content in {
            _RELAY_CA: ring.relay_ca,
            _RELAY_IDENTITY: ring.relay_identity,
        }.items()
    ]
    # Only Hangar's own plugin is known to read them again.
    live = not isinstance(remote, ThirdParty)
    files += [
        File(f"{directory}/{name}", content, (secret, f"{number}.{name}"), live=live)
        for name, content in sorted(credentials.items())
    ]
    relay = flags.render(
        {
            "socket": _socket(number),
            "relay-host": BIND_ADDRESS,
            "relay-port": port_of(port.name),
            "relay-ca": file_at(f"encryption/{_RELAY_CA}"),
            "relay-identity": file_at(f"encryption/{_RELAY_IDENTITY}"),
        }
    )
    container = pruned(
        {"image": remote.image or hangar_image, "volumeMounts": remote.volume_mounts}
    )
    if isinstance(remote, ThirdParty):
        program, *args = (
            word.replace("{socket}", _socket(number)).replace("{files}", file_at(directory))
            for word in remote.command
        )
        name = f"{port.name}-plugin"
        return Sidecars(
            (
                Component(name, tuple(args), executable=program, env=remote.env),
                Component(port.name, ("task", "relay", *relay), HANGAR, ports=(port,)),
            ),
            {name: container | {"command": [program]}, port.name: {"image": hangar_image}},
            tuple(files),
        )
    shared = (*PluginSettings.__struct_fields__, "allow_expiring_token")
    own = {name: value for name, value in asdict(remote).items() if name not in shared}
    args = [
        *("kms-plugin", f"--provider={next(iter(settings))}", *relay),
        *flags.render({name.replace("_", "-"): value for name, value in pruned(own).items()}),
        *(f"--credential={name}={file_at(f'{directory}/{name}')}" for name in sorted(credentials)),
    ]
    component = Component(port.name, tuple(args), HANGAR, env=remote.env, ports=(port,))
    return Sidecars((component,), {port.name: container}, tuple(files))


def plan_sidecars(ring: Keyring | None, tenant_name: str, hangar_image: str = "") -> Sidecars:
    """All that a keyring adds to a replica. With local keys, that is only a file and a flag."""
    if not (ring and ring.keys):
        return Sidecars()
    secret = f"{tenant_name}-{KEYRING_SECRET}"
    plugins = [
        plugin_for(key.number, remote.provider, remote.credentials, ring, secret, hangar_image)
        for key in ring.keys
        if (remote := key.remote)
    ]
    # Each version has its own entry in the Secret, so a pod that starts late gets the right one.
    config = File(
        CONFIG_FILE, yamltext.dump(configuration(ring)).encode(), (secret, f"config-{ring.stamp}")
    )
    return Sidecars(
        tuple(component for plugin in plugins for component in plugin.components),
        {name: own for plugin in plugins for name, own in plugin.containers.items()},
        (config, *dict.fromkeys(file for plugin in plugins for file in plugin.files)),
        {"encryption-provider-config": file_at(CONFIG_FILE)},
    )


def destinations(provider: Object) -> Sequence[Address]:
    """What its plugin must reach. Of any but Vault, only the plugin knows."""
    if not (vault := KeyProvider.parse(provider).vault):
        return Address("", 443), Address("", 8200)
    url = urlsplit(vault.address)
    return [Address(str(url.hostname), url.port or (443 if url.scheme == "https" else 80))]


def plan_lone_pod(tenant: TenantConfig, name: str, plugin: Sidecars) -> OnCluster:
    """Like the tenant's pods, under a name that its Service does not select."""
    pods, selector = plan_pods(tenant, plugin.components, "", plugin), {names.NAME_LABEL: name}
    # Rules that keep replicas apart could leave it no node.
    affinity = pruned({"nodeAffinity": tenant.resource.deployment.affinity.get("nodeAffinity")})
    free = {"affinity": affinity, "topologySpreadConstraints": None}
    return replace(
        pods,
        selector=selector,
        metadata=pods.metadata | {"labels": pods.metadata["labels"] | selector},
        pod_metadata=pods.pod_metadata | {"labels": pods.pod_metadata["labels"] | selector},
        pod=pruned(pods.pod | free) | {"terminationGracePeriodSeconds": 2},
        containers={
            name: own | {"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}
            for name, own in pods.containers.items()
        },
    )
