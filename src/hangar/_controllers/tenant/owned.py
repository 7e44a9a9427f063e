"""The Secrets and the ConfigMap that a tenant has in the hub."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hangar._api import names
from hangar._controllers.context import Context
from hangar._controllers.tenant.placement import Placement
from hangar._kube.informer import Informer
from hangar._kube.objects import (
    SECRET,
    Object,
    annotations_of,
    dig,
    encode_data,
    includes,
    key_of,
    owners_of,
    secret_data,
)
from hangar._kube.verbs import ApiError
from hangar._pki import lineage
from hangar._plan import credentials, rotation
from hangar._plan.control_plane import EGRESS_CONFIG_MAP
from hangar._plan.credentials import Data, Leaves
from hangar._plan.tenant import Tenant, owned_metadata
from hangar._support.errors import Stalled
from hangar._support.tasks import together
from hangar._workload import Exposure

KUBEADM_CONFIG = "kubeadmconfig"
_KAMAJIS_FINALIZER = f"{names.TENANT_FINALIZER}/datastore-secret"


class Owned:
    def __init__(self, context: Context, resource: Object) -> None:
        self.secrets: dict[str, Data] = {}
        """What each Secret holds, once it has been ensured."""
        self._leaves: dict[str, Object] = {}
        """The Secrets from which they were planned."""
        self._roots: dict[str, Object] = {}
        self._context = context
        self._resource = resource
        self._key = key_of(resource)
        self._uid = resource["metadata"]["uid"]

    @property
    def unrotated_roots(self) -> list[str]:
        secrets = [self._cached(part) for part in credentials.ROOTS]
        return [f"Secret {key_of(secret)}" for secret in secrets if rotation.is_asked_for(secret)]

    async def ensure_roots(self, tenant: Tenant) -> None:
        await together(self._ensure_root(tenant, part) for part in credentials.ROOTS)

    def users_own(self, *parts: str) -> list[str]:
        return [f"{self._key}-{p}" for p in parts if not self._owner_uids(self._cached(p))]

    async def replace_root(self, part: str, data: Data) -> None:
        seen = self._roots[part]
        changes = {
            "metadata": {"resourceVersion": seen["metadata"]["resourceVersion"]},
            "data": dict.fromkeys(lineage.KEYS) | encode_data(data),
        }
        self._roots[part] = await self._context.hub.patch(SECRET, key_of(seen), changes)
        self._context.secrets.remember(self._roots[part])
        self.secrets[part] = data

    async def read_roots(self) -> None:
        """For a tenant that must have them already."""
        for part in credentials.ROOTS:
            secret = await self._context.hub.get(SECRET, f"{self._key}-{part}")
            self.secrets[part] = self._complete(part, secret_data(secret))

    async def plan_leaves(
        self, tenant: Tenant, exposure: Exposure, placement: Placement
    ) -> Leaves:
        cached = self._leaves = {
            part: self._cached(part)
            for part in (*credentials.LEAVES, credentials.DATASTORE_CONFIG)
        }
        current = {
            part: secret_data(s) for part, s in cached.items() if not rotation.is_asked_for(s)
        }
        paused = [part for part, secret in cached.items() if names.is_paused(secret)]
        leaves = Leaves(tenant, current, self._context.policy.renew_within, paused)
        # In a thread, as RSA keys take long enough to hold up other tenants.
        await asyncio.to_thread(
            credentials.plan_leaves,
            leaves,
            exposure,
            self.secrets,
            placement.driver.authority,
            placement.account.user,
        )
        if placement.copied_tls:
            leaves.wanted[credentials.DATASTORE_CERTIFICATE] = placement.copied_tls
        config = credentials.DATASTORE_CONFIG
        leaves.wanted[config] = placement.config(current.get(config, {}))
        return leaves

    async def write_leaves(self, leaves: Leaves) -> None:
        cached = self._leaves
        rotating = [
            p
            for p in credentials.LEAVES
            if p in leaves.wanted and rotation.is_asked_for(cached[p])
        ]
        await together(
            self._write_secret(part, cached[part], data) for part, data in leaves.wanted.items()
        )
        for part, why in (leaves.reissued | dict.fromkeys(rotating, "it was asked for")).items():
            message = f"Issued the certificate in Secret {self._key}-{part} again: {why}."
            await self._context.event(self._resource, "CertificateIssued", message, warning=False)

    async def ensure_config_map(self, part: str, data: Mapping[str, str]) -> str:
        informer = self._context.config_maps
        wanted = self._new(informer, part, data=data)
        await self._write(informer, informer.get(key_of(wanted)), wanted)
        return str(wanted["metadata"]["name"])

    async def delete_all(self) -> None:
        """The garbage collector would, but later: a tenant of the same name could come first."""
        secrets = self._context.secrets
        if config := self._cached(credentials.DATASTORE_CONFIG):
            await self._context.set_finalizer(secrets, config, _KAMAJIS_FINALIZER, present=False)
        parts = (*credentials.ROOTS, *credentials.LEAVES, credentials.DATASTORE_CONFIG)
        for secret in map(self._cached, credentials.ROOTS):
            if names.PROTECTED_ANNOTATION in annotations_of(secret):
                changes = {"metadata": {"annotations": {names.PROTECTED_ANNOTATION: None}}}
                secrets.remember(await self._context.hub.patch(SECRET, key_of(secret), changes))
        await self._delete(secrets, parts)
        await self._delete(self._context.config_maps, [KUBEADM_CONFIG, EGRESS_CONFIG_MAP])

    async def delete_konnectivitys(self) -> None:
        await self._delete(self._context.secrets, credentials.KONNECTIVITY_LEAVES)
        await self._delete(self._context.config_maps, [EGRESS_CONFIG_MAP])

    async def delete_unused_datastore_certificate(self) -> None:
        """As after a migration to a DataStore without TLS."""
        if credentials.DATASTORE_CERTIFICATE not in self.secrets:
            await self._delete(self._context.secrets, [credentials.DATASTORE_CERTIFICATE])

    async def _delete(self, informer: Informer, parts: Sequence[str]) -> None:
        await together(
            self._context.hub.delete(informer.kind, key_of(found), found["metadata"]["uid"])
            for part in parts
            if self._uid in self._owner_uids(found := informer.get(f"{self._key}-{part}"))
        )

    def _cached(self, part: str) -> Object:
        secret = self._context.secrets.get(f"{self._key}-{part}")
        return {} if self._is_a_namesakes(secret) else secret

    def _is_a_namesakes(self, secret: Object) -> bool:
        """Whether an earlier tenant of this name left it behind."""
        owners = self._owner_uids(secret)
        return bool(owners) and self._uid not in owners

    def _owner_uids(self, resource: Object) -> list[str]:
        """Of tenants with this name. A copy of another tenant's Secret is the user's own."""
        ours = (names.TENANT.name, self._resource["metadata"]["name"])
        references = owners_of(resource)
        return [owner["uid"] for owner in references if (owner["kind"], owner["name"]) == ours]

    def _new(self, informer: Informer, part: str, **fields: object) -> Object:
        metadata = owned_metadata(self._resource, part)
        if part in credentials.LEAVES:
            form = "kubeconfig" if "kubeconfig" in part else "x509"
            metadata["labels"][names.LIFECYCLE_LABEL] = form
        if part == credentials.KONNECTIVITY_CERTIFICATE:
            fields["type"] = "kubernetes.io/tls"
        return informer.kind.new(f"{self._key}-{part}", metadata, **fields)

    async def _write(self, informer: Informer, seen: Object, wanted: Object) -> None:
        """`wanted` was planned from `seen`, and must not overwrite a change made since."""
        if not includes(seen, wanted):
            if seen:
                wanted["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"]
            informer.remember(await self._context.hub.apply(informer.kind, wanted))

    async def _write_secret(self, part: str, seen: Object, data: Data) -> None:
        wanted = self._new(self._context.secrets, part, data=encode_data(data))
        wanted["metadata"] |= rotation.stamp(seen)
        await self._write(self._context.secrets, seen, wanted)
        self.secrets[part] = data

    async def _ensure_root(self, tenant: Tenant, part: str) -> None:
        hub, key = self._context.hub, f"{self._key}-{part}"
        secret = self._cached(part)
        if not secret and "status" not in self._resource:
            with suppress(ApiError):  # Few new tenants bring their own, so this saves a look.
                secret = await self._create_root(tenant, part)
        # One that the user supplies has no label yet, so it is not in the cache.
        secret = secret or await hub.get(SECRET, key)
        if self._is_a_namesakes(secret):
            await hub.delete(SECRET, key, secret["metadata"]["uid"])
            secret = {}
        secret = secret or await self._create_root(tenant, part)
        held = secret_data(secret)
        self.secrets[part] = data = await asyncio.to_thread(self._complete, part, held)
        wanted = self._new(self._context.secrets, part, data=encode_data(data))
        if not self._owner_uids(secret):
            # It stays the user's: deleting the tenant spares it, and no key of it changes.
            del wanted["metadata"]["ownerReferences"]
            supplied_as_tls = part == credentials.CA and "ca.key" not in held
            untouchable = supplied_as_tls or secret.get("immutable")
            wanted["data"] = encode_data(held if untouchable else data | held)
        mark = names.PROTECTED_ANNOTATION
        protected = names.is_switched_on(self._resource, mark)
        if protected != (mark in annotations_of(secret)) or not includes(secret, wanted):
            wanted["metadata"]["annotations"] = {mark: "true" if protected else None}
            wanted["metadata"]["resourceVersion"] = secret["metadata"]["resourceVersion"]
            secret = self._context.secrets.remember(await hub.patch(SECRET, key, wanted))
        self._roots[part] = secret

    def _complete(self, part: str, held: Data) -> Data:
        root = credentials.ROOTS[part]
        try:
            return root.complete(held)
        except ValueError as error:
            remedy = "correct it, or delete it to have a new one made" if held else "restore it"
            raise Stalled(
                "InvalidSecret",
                f"Secret {self._key}-{part} is unusable: {error}. It needs {root.needs}. Hangar "
                f"never overwrites it: {remedy}.",
                retry_after=2,
            ) from error

    async def _create_root(self, tenant: Tenant, part: str) -> Object:
        root, secrets = credentials.ROOTS[part], self._context.secrets
        data = root.complete(await asyncio.to_thread(root.create, tenant.key_algorithm))
        # Create, not apply: if somebody else was quicker, theirs must stay.
        secret = await self._context.hub.create(
            SECRET, self._new(secrets, part, data=encode_data(data))
        )
        if dig(self._resource, "status.certificates"):
            message = (
                f"Secret {key_of(secret)} was missing, and has a new key. "
                "Whatever trusted the old one needs new credentials."
            )
            await self._context.event(self._resource, "KeyReplaced", message, warning=True)
        return secrets.remember(secret)
