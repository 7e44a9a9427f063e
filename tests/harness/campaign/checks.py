"""What must hold after every round. Each function but the first returns what does not."""

import asyncio
import itertools
import json
import random
from collections import Counter
from contextlib import suppress

import psutil

from hangar._features.backup import archive
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, SECRET, dig, is_deleting, key_of, labels_of
from hangar._kube.verbs import ApiError, Request
from hangar._storage.stores import Directory

from harness import names
from harness.home import manager
from harness.objects import condition_of, is_true, secret_data

_OLDER_ONES_READ = 20
_SPARES_ACCOUNT = "kubehangar.io/v1/tenants/spare"


def archive_has(path, states):
    async def keys():
        reader = archive.Reader(path.name, Directory(path.parent).read(path.name), None)
        await reader.open()
        return [record.key.decode() async for page in reader.pages() for record in page]

    held = {k.rpartition("/")[2] for k in asyncio.run(keys()) if k.startswith("secrets/default/")}
    wrong = [
        secret
        for secret in held | states.keys()
        if (secret in held) not in map(bool, states.get(secret, {None}))
    ]
    assert not wrong, f"{path.name} is wrong about {wrong}"


def _tenants(world):
    return {t["metadata"]["name"]: t for t in world.hangar.hub.items(names.TENANT)}


def unwell(world):
    """Of what commands need: the hub, the manager, the datastores, and tenants that serve."""
    try:
        found = ["the manager is not ready"] * (manager(world.hangar, "/readyz") != "ok\n")
    except OSError as error:
        return [f"the manager does not answer: {error}"]
    for store in world.hangar.hub.items(names.DATASTORE):
        found += [f"DataStore {key_of(store)} is not Ready"] * (not is_true(store, "Ready"))
    for name in world.loads:
        world.hangar.client(name).send(Request("GET", "/readyz"))
    return found


def unconverged(world):
    hub, tenants = world.hangar.hub, _tenants(world)
    found = [f"tenant {name} is not as expected" for name in tenants.keys() ^ world.loads.keys()]
    others = [*hub.items(names.DATASTORE), *hub.items(names.ENCRYPTION)]
    for resource in [*tenants.values(), *others]:
        if is_deleting(resource) or not is_true(resource, "Ready"):
            ready = condition_of(resource, "Ready")
            found.append(f"{resource['kind']} {key_of(resource)} is not Ready: {ready}")
    servers = Counter(
        role.partition("/")[0] for role in world.hangar.processes() if "kube-apiserver" in role
    )
    for name, tenant in tenants.items():
        replicas = dig(tenant, "spec.controlPlane.deployment.replicas")
        wanted = [
            dig(tenant, "spec.dataStore"),
            dig(tenant, "spec.kubernetes.version"),
            0 if names.is_asleep(tenant) else replicas,
        ]
        actual = [
            dig(tenant, "status.storage.dataStoreName"),
            dig(tenant, "status.kubernetesResources.version.version"),
            servers[f"tenant.default.{name}"],
        ]
        if wanted != actual or names.is_migrating(tenant):
            found.append(f"tenant {name} has {actual}, and should have {wanted}")
    return found


def suspended(world, name=""):
    """Of that tenant, or of any."""
    found = []
    for role, (pid, *_) in world.hangar.processes().items():
        with suppress(psutil.NoSuchProcess):
            is_meant = role.startswith(f"tenant.default.{name}/" if name else "tenant.")
            if is_meant and psutil.Process(pid).status() == psutil.STATUS_STOPPED:
                found.append(f"{role} is suspended")
    return found


def wrong_secrets(world):
    """A list can come from the API server's cache. A single read decrypts what is stored."""
    found = []
    for name, load in world.loads.items():
        with load.turn:
            client, states = world.hangar.client(name), load.states
            recent = {secret for secret, _ in load.attempts[load.checked_attempts :]}
            older = random.sample(sorted(states), min(len(states), _OLDER_ONES_READ))
            listed = dict.fromkeys(states)
            try:
                for secret in client.items(SECRET, "default"):
                    listed[secret["metadata"]["name"]] = secret_data(secret).get("is")
                read = {secret: load.read(secret) for secret in recent.union(older)}
            except ApiError as error:
                found.append(f"tenant {name} cannot read its Secrets: {error}")
                continue
            found += [
                f"in tenant {name}, {secret} is {value}, and not one of {states.get(secret)}"
                for secret, value in [*listed.items(), *read.items()]
                if value not in states.get(secret, ())
            ]
            load.checked_attempts = len(load.attempts)
    return found


def _opens_data(world, name, storage):
    """Whether the tenant's credentials for its own datastore open that storage."""
    hangar, schema = world.hangar, storage["setup"]["schema"]
    if storage["dataStoreName"] == "postgres":
        login = hangar.secret(f"{name}-datastore-config")
        user, password = (login[key].decode() for key in ("DB_USER", "DB_PASSWORD"))
        return world.postgres.opens(schema, user, password)
    read = "get", "--prefix", "--limit=1", f"/{schema}/"
    if storage["dataStoreName"] == "default":
        return hangar.etcdctl(*read, tenant=name).returncode == 0
    for ending in ("crt", "key"):
        content = hangar.secret(f"{name}-datastore-certificate")[f"server.{ending}"]
        (world.etcd.directory / f"tenant.{ending}").write_bytes(content)
    return world.etcd.ctl("--cert=tenant.crt", "--key=tenant.key", *read).returncode == 0


def _opens_api(world, name, other):
    ours, theirs = world.hangar.access(name), world.hangar.access(other)
    client = BlockingClient(theirs._replace(certificate=ours.certificate, key=ours.key), "test")
    try:
        return bool(client.list(SECRET, "default", limit=1))
    except ApiError as error:
        assert error.code in (401, 403), error
        return False


def breaches(world):
    """A tenant must open its own, or a refusal would prove nothing."""
    storages = {name: t["status"]["storage"] for name, t in _tenants(world).items()}
    found = []
    for name, other in itertools.product(storages, repeat=2):
        opens = {"API": _opens_api(world, name, other)}
        if storages[name]["dataStoreName"] == storages[other]["dataStoreName"]:
            opens["data"] = _opens_data(world, name, storages[other])
        found += [
            f"tenant {name} {'opens' if does else 'cannot open'} the {what} of {other}"
            for what, does in opens.items()
            if does != (name == other)
        ]
    return found


def _schemas_in(etcd):
    journals = "kubehangar.io/v1/journals"
    keys = *etcd.keys("/"), *etcd.keys(journals)
    return {key.removeprefix(journals).split("/")[1] for key in keys}


def leaks(world):
    hangar, tenants = world.hangar, _tenants(world)
    hangar.purge_retained()
    schemas = {
        "default": _schemas_in(hangar),
        "other": _schemas_in(world.etcd),
        "postgres": set(world.postgres.schemas())
        - {"postgres", "template0", "template1", "kubehangar"},
    }
    for storage in (tenant["status"]["storage"] for tenant in tenants.values()):
        schemas[storage["dataStoreName"]].discard(storage["setup"]["schema"])
    if spare := hangar.etcdctl("get", "--print-value-only", _SPARES_ACCOUNT).stdout.strip():
        schemas["default"].discard(json.loads(spare)["schema"])
    found = [f"schema {schema} in {name}" for name, left in schemas.items() for schema in left]
    for kind in (SECRET, CONFIG_MAP, names.ENCRYPTION):
        for resource in hangar.hub.items(kind, "default"):
            name = resource["metadata"]["name"]
            if labels_of(resource).get(names.NAME_LABEL, name.partition("-")[0]) not in tenants:
                found.append(f"{kind.name} {name}")
    for checkpoint in hangar.hub.items(names.CHECKPOINT):
        found += [f"Checkpoint {key_of(checkpoint)}"] * (
            checkpoint["spec"]["tenant"] not in tenants
        )
    for name, tenant in tenants.items():
        secret = hangar.hub.get(SECRET, f"default/{name}-datastore-certificate")
        if secret and tenant["status"]["storage"]["dataStoreName"] == "postgres":
            found.append(f"{name}'s certificate for an etcd")
    workloads = {role.partition("/")[0] for role in hangar.processes()}
    workloads |= {path.resolve().name for path in hangar.home.glob("workloads/*")}
    workloads -= set([name for name in workloads if name.startswith("spare.")][:1])
    found += [
        f"workload {workload}"
        for workload in workloads - {f"tenant.default.{name}" for name in tenants}
        if not workload.startswith(("system.", "supervisor"))
    ]
    drafts = [*world.disk.glob("backups/.*"), *hangar.home.glob("workloads/**/.*")]
    return found + [f"file {path.relative_to(world.disk)}" for path in drafts]


def crashes(world):
    """Of Hangar's own code."""
    logs = world.hangar.home.glob("logs/system.*/*.log")
    texts = (log.read_text(errors="replace") for log in logs)
    return [text[text.index("Traceback") :][:4000] for text in texts if "Traceback" in text]
